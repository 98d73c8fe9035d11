# Finds what the C or C++ compiler targets, from the macros that it predefines
# under the flags of the current directory.

# Appends +feature or -feature for each PATTERN=feature, by whether the macros
# match the pattern.
macro(_qopt_add_features)
  foreach(pair ${ARGN})
    string(REGEX MATCH "(.*)=(.*)" pair "${pair}")
    set(feature ${CMAKE_MATCH_2})
    if(macros MATCHES "#define ${CMAKE_MATCH_1}[ \n]")
      list(APPEND features +${feature})
    else()
      list(APPEND features -${feature})
    endif()
  endforeach()
endmacro()

macro(_qopt_describe_arm)
  if(macros MATCHES "__ARM_ARCH_PROFILE (77|'M')" AND NOT cpu)
    # GCC has no macro for Armv8.1-M.
    if(macros MATCHES "__ARM_FEATURE_MVE|__ARM_ARCH_8_1M_MAIN__")
      set(cpu cortex-m55)
    elseif(macros MATCHES "__ARM_ARCH_8M_MAIN__")
      set(cpu cortex-m33)
    elseif(macros MATCHES "__ARM_ARCH_8M_BASE__")
      set(cpu cortex-m23)
    elseif(macros MATCHES "__ARM_ARCH_7EM__")
      set(cpu cortex-m4)
    elseif(macros MATCHES "__ARM_ARCH_7M__")
      set(cpu cortex-m3)
    else()
      set(cpu cortex-m0)
    endif()
  endif()
  # A part may lack what its core can have.
  foreach(pair "__ARM_FEATURE_DSP=dsp" "__ARM_FEATURE_MVE=mve"
               "__ARM_FEATURE_MVE 3=mve.fp" "__ARM_FP=vfp2sp"
               "__ARM_FP (12|14|0x[cCeE])=fp64" "__ARM_NEON=neon")
    _qopt_add_features("${pair}")
  endforeach()
  list(FILTER features INCLUDE REGEX "^-|neon")
  if(NOT macros MATCHES "__ARM_FEATURE_UNALIGNED")
    list(APPEND features +strict-align)
  endif()
  if(macros MATCHES "__ARM_PCS_VFP")
    set(abi hard)
  elseif(macros MATCHES "#define (__ARM_FP|__ARM_FEATURE_MVE) ")
    set(abi softfp)
  else()
    set(abi soft)
  endif()
endmacro()

macro(_qopt_describe_riscv)
  string(REGEX MATCH "__riscv_xlen ([0-9]+)" xlen "${macros}")
  set(xlen ${CMAKE_MATCH_1})
  # The triple of a GCC need not name the width that it compiles for.
  string(REGEX REPLACE "^riscv[0-9]*" riscv${xlen} triple ${triple})
  foreach(name m a f d c zba zbb zbs zve32x zve32f zve64x zve64d v)
    _qopt_add_features(__riscv_${name}=${name})
  endforeach()
  if(macros MATCHES "__riscv_v_min_vlen ([0-9]+)")
    list(APPEND features +zvl${CMAKE_MATCH_1}b)
  endif()
  if(NOT cpu)
    set(cpu generic-rv${xlen})
  endif()
  set(abi lp64)
  if(xlen EQUAL 32)
    set(abi ilp32)
  endif()
  if(macros MATCHES "__riscv_float_abi_double")
    string(APPEND abi d)
  elseif(macros MATCHES "__riscv_float_abi_single")
    string(APPEND abi f)
  elseif(macros MATCHES "__riscv_abi_rve")
    string(APPEND abi e)
  endif()
  if(macros MATCHES "#define __riscv_(32e|64e|e) ")
    list(APPEND features +e -i)
  endif()
endmacro()

# Sets the named variables to the values of qopt's --target, --cpu, --features
# and --abi. A build for this machine that names no core leaves them all empty.
function(_qopt_ask_compiler language triple_out cpu_out features_out abi_out)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  separate_arguments(flags NATIVE_COMMAND
    "${CMAKE_${language}_COMPILER_ARG1} ${CMAKE_${language}_FLAGS} ${CMAKE_${language}_FLAGS_${type}}")
  get_directory_property(options COMPILE_OPTIONS)
  list(FILTER options INCLUDE REGEX "^(-m|--target=)")
  list(APPEND flags ${options})
  if(CMAKE_${language}_COMPILER_TARGET AND CMAKE_${language}_COMPILER_ID MATCHES Clang)
    list(PREPEND flags --target=${CMAKE_${language}_COMPILER_TARGET})
  endif()

  foreach(variable triple cpu features abi)
    set(${variable} "")
    set(${${variable}_out} "" PARENT_SCOPE)
  endforeach()
  if(NOT CMAKE_CROSSCOMPILING AND NOT flags MATCHES "-m(arch|cpu)=")
    return()
  endif()

  set(empty ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/qopt-empty.c)
  file(WRITE ${empty} "")
  execute_process(
    COMMAND ${CMAKE_${language}_COMPILER} ${flags} -dumpmachine
    OUTPUT_VARIABLE triple OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  execute_process(
    COMMAND ${CMAKE_${language}_COMPILER} ${flags} -w -E -dM ${empty}
    OUTPUT_VARIABLE macros COMMAND_ERROR_IS_FATAL ANY)

  set(cpu_flag -mcpu)
  if(macros MATCHES "#define __(x86_64|i386)__ ")
    set(cpu_flag -march)
  endif()
  # GCC spells a pair of cores big.little, and a variant core.small-multiply.
  if(flags MATCHES ".*${cpu_flag}=([^;+.]+)")
    set(cpu ${CMAKE_MATCH_1})
  endif()

  if(macros MATCHES "#define __arm__ ")
    _qopt_describe_arm()
  elseif(macros MATCHES "#define __riscv ")
    _qopt_describe_riscv()
  elseif(macros MATCHES "#define __aarch64__ ")
    _qopt_add_features(__ARM_FEATURE_DOTPROD=dotprod
                       __ARM_FEATURE_MATMUL_INT8=i8mm __ARM_NEON=neon)
  endif()
  list(JOIN features , features)
  foreach(variable triple cpu features abi)
    set(${${variable}_out} "${${variable}}" PARENT_SCOPE)
  endforeach()
endfunction()
