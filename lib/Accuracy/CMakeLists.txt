find_package(Eigen3 3.4 REQUIRED NO_MODULE)

# The report's page becomes a string literal.
file(READ Report.html page)
file(CONFIGURE OUTPUT Report.html.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Report.html)

add_qopt_library(QOptAccuracy
  Blocks.cpp
  Boundaries.cpp
  Channels.cpp
  Choose.cpp
  Clip.cpp
  Compare.cpp
  Costs.cpp
  Dynamic.cpp
  Equalize.cpp
  Experiment.cpp
  Families.cpp
  Fields.cpp
  Judge.cpp
  LayerFit.cpp
  LayerNoise.cpp
  Margins.cpp
  Metrics.cpp
  NoiseSources.cpp
  Offsets.cpp
  Outliers.cpp
  Passes.cpp
  Patches.cpp
  Print.cpp
  Probes.cpp
  Readout.cpp
  Recover.cpp
  Recurrent.cpp
  RecurrentOps.cpp
  Regions.cpp
  SmallWeights.cpp
  Smooth.cpp
  Standardize.cpp
  Tempering.cpp
  Trim.cpp
  Widen.cpp

  LINK_LIBS
  QOptCalibration
  QOptData)
target_include_directories(QOptAccuracy PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(QOptAccuracy SYSTEM PRIVATE ${EIGEN3_INCLUDE_DIRS})

# Eigen is many times slower unless it is fully inlined.
set_source_files_properties(LayerFit.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-DEIGEN_NO_DEBUG" SKIP_PRECOMPILE_HEADERS ON)
