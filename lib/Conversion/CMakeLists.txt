add_subdirectory(Utils)
add_subdirectory(QOptToQInt)
add_subdirectory(ToKernel)
add_subdirectory(QIntToArith)
