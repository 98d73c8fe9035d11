add_qopt_library(QOptQuantizer
  Annotate.cpp
  Annotations.cpp
  Boundary.cpp
  Config.cpp
  Edit.cpp
  Fold.cpp
  Materialize.cpp
  Passes.cpp
  Pipeline.cpp
  Precisions.cpp
  Propagate.cpp
  Ranges.cpp
  Scheme.cpp
  Training.cpp
  Verify.cpp
  Weights.cpp
  LINK_LIBS QOptDialect QOptNumerics QOptSupport QOptTosaToQOpt)
