add_qopt_library(QOptShapes Feedback.cpp FixShapes.cpp RuntimeSlices.cpp LINK_LIBS QOptDialect)
