add_qopt_tool(qopt
  Bench.cpp
  Command.cpp
  Compare.cpp
  Compile.cpp
  Inspect.cpp
  Quantize.cpp
  Run.cpp
  qopt.cpp

  LINK_LIBS
  QOptDriver
  QOptRegistration)
target_compile_definitions(qopt PRIVATE QOPT_VERSION="${PROJECT_VERSION}")
