add_qopt_library(QOptShapes Feedback.cpp FixShapes.cpp Prefixes.cpp RuntimeSlices.cpp LINK_LIBS QOptDialect)
