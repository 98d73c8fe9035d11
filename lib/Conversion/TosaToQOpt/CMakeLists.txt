add_qopt_library(QOptTosaToQOpt Layers.cpp TosaToQOpt.cpp LINK_LIBS QOptDialect)
