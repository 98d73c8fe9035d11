add_qopt_library(QOptShapes FixShapes.cpp RuntimeSlices.cpp LINK_LIBS QOptDialect)
