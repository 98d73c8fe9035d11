add_qopt_library(QOptToTosa
  Elementwise.cpp
  Layers.cpp
  Movement.cpp
  ToTosa.cpp
  TosaBuilder.cpp
  LINK_LIBS QOptQOptToQInt QOptShapes)
