# Declared last, so that it links every other library.
get_property(libraries GLOBAL PROPERTY QOPT_LIBRARIES)
add_qopt_library(QOptRegistration Registration.cpp LINK_LIBS ${libraries})
