# Installs the headers and the CMake package. Targets install themselves.

include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ ${PROJECT_BINARY_DIR}/include/
  TYPE INCLUDE
  FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.inc PATTERN CMakeFiles EXCLUDE)

set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/qopt)
foreach(part CAPI Libraries Tools)
  install(EXPORT QOpt${part} NAMESPACE QOpt:: DESTINATION ${destination})
endforeach()

configure_package_config_file(
  ${CMAKE_CURRENT_LIST_DIR}/QOptConfig.cmake.in QOptConfig.cmake
  INSTALL_DESTINATION ${destination}
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
# A build for a 32-bit board still uses the host's tools.
write_basic_package_version_file(QOptConfigVersion.cmake
  COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES
  ${PROJECT_BINARY_DIR}/QOptConfig.cmake
  ${PROJECT_BINARY_DIR}/QOptConfigVersion.cmake
  ${CMAKE_CURRENT_LIST_DIR}/QOptAddModel.cmake
  ${CMAKE_CURRENT_LIST_DIR}/QOptCompilerTarget.cmake
  DESTINATION ${destination})
