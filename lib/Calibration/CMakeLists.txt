add_qopt_library(QOptCalibration
  Calibrate.cpp
  Statistics.cpp
  Stepper.cpp
  Workbench.cpp

  LINK_LIBS
  QOptCodegen
  QOptQuantizer
  QOptShapes)
