add_library(QOptPlugin MODULE qopt-plugin.cpp)
qopt_configure_target(QOptPlugin)
target_link_libraries(QOptPlugin PRIVATE QOptRegistration)
target_compile_definitions(QOptPlugin PRIVATE QOPT_VERSION="${PROJECT_VERSION}")
qopt_export_only(QOptPlugin "mlirGet*PluginInfo")
set_target_properties(QOptPlugin PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set_property(GLOBAL APPEND PROPERTY QOPT_TOOLS QOptPlugin)
install(TARGETS QOptPlugin DESTINATION ${CMAKE_INSTALL_LIBDIR})
