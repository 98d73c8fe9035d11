add_qopt_library(QOptQIntTransforms PruneChannels.cpp
  LINK_LIBS QOptDialect QOptNumerics QOptQIntDialect)
