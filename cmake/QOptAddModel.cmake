include(${CMAKE_CURRENT_LIST_DIR}/QOptCompilerTarget.cmake)

# qopt_add_model(<library> MODEL <file> [NAME <prefix>] [CALIB <samples>]
#                [TARGET <triple>] [CPU <name>] [OPTIONS <flag>...])
#
# Compiles a model into a static library. Whatever links the library can include
# <prefix>.h. The prefix is by default the library's name. Without TARGET, the
# code is for what the compiler targets; CPU then changes only the core.
function(qopt_add_model library)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MODEL;NAME;CALIB;TARGET;CPU" "OPTIONS")
  if(NOT ARG_MODEL OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "qopt_add_model(${library}) needs MODEL, and takes only "
                        "NAME, CALIB, TARGET, CPU and OPTIONS besides")
  endif()
  if(NOT ARG_NAME)
    string(MAKE_C_IDENTIFIER ${library} ARG_NAME)
  endif()

  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()
  if(NOT ARG_TARGET)
    _qopt_ask_compiler(${language} ARG_TARGET cpu features abi)
    # What the caller gives comes later, and so wins.
    if(abi)
      list(PREPEND ARG_OPTIONS --abi=${abi})
    endif()
    if(NOT ARG_CPU AND NOT ARG_OPTIONS MATCHES "--cpu")
      set(ARG_CPU ${cpu})
      if(features)
        list(PREPEND ARG_OPTIONS --features=${features})
      endif()
    endif()
  endif()

  get_filename_component(model "${ARG_MODEL}" ABSOLUTE)
  set(inputs "${model}")
  if(ARG_CALIB)
    get_filename_component(ARG_CALIB "${ARG_CALIB}" ABSOLUTE)
    list(APPEND inputs "${ARG_CALIB}")
  endif()
  foreach(flag NAME CALIB TARGET CPU)
    if(ARG_${flag})
      string(TOLOWER ${flag} name)
      list(APPEND ARG_OPTIONS "--${name}=${ARG_${flag}}")
    endif()
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${library}.model)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${folder}/${ARG_NAME}.o ${folder}/${ARG_NAME}.h
    COMMAND $<TARGET_FILE:QOpt::qopt> compile "${model}" ${ARG_OPTIONS}
            -o ${folder}/${ARG_NAME}.o
    DEPENDS QOpt::qopt ${inputs}
    COMMENT "Compiling model ${ARG_MODEL}"
    VERBATIM)
  add_library(${library} STATIC ${folder}/${ARG_NAME}.o ${folder}/${ARG_NAME}.h)
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE ${language})
  target_include_directories(${library} INTERFACE ${folder})
endfunction()
