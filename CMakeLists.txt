cmake_minimum_required(VERSION 3.21...4.0)
project(pyworkq LANGUAGES C)

include(csrc/core.cmake)

option(PWQ_LINK_TIME_OPTIMIZATION "Inline across files, if the compiler can" ON)
option(PWQ_UNCHECKED_PYTHON "Build for a Python that is newer than those checked" OFF)
option(PWQ_WARNINGS_AS_ERRORS "Fail the build at any warning from the C compiler" OFF)

if(CMAKE_CROSSCOMPILING AND NOT Python_EXECUTABLE)
  find_package(Python REQUIRED COMPONENTS Development.Module)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()

# The engine uses CPython's internals, which any minor version may change: see docs/architecture.md.
if(Python_VERSION VERSION_GREATER_EQUAL 3.16 AND NOT PWQ_UNCHECKED_PYTHON)
  message(FATAL_ERROR "pyworkq has not been checked against Python ${Python_VERSION}. To check it, "
                      "build with -Ccmake.define.PWQ_UNCHECKED_PYTHON=ON and run the tests.")
endif()

find_package(Cython MODULE REQUIRED)
include(UseCython)

set(parts ${CMAKE_CURRENT_SOURCE_DIR}/pyworkq/_engine)
set(api_header ${CMAKE_CURRENT_SOURCE_DIR}/pyworkq/include)
cython_transpile(pyworkq/_engine.pyx
  LANGUAGE C
  CYTHON_ARGS -I ${parts}/base -I ${parts}/api/native -I ${api_header}
  OUTPUT_VARIABLE engine_c)

python_add_library(_engine MODULE WITH_SOABI ${engine_c} ${parts}/base/gil.c
                   ${parts}/base/gil_control.c ${parts}/base/fair_gil.c
                   ${parts}/api/queues/attached.c)
target_include_directories(_engine PRIVATE ${parts}/base ${parts}/api ${parts}/api/queues
                           ${parts}/api/native ${api_header})
pwq_add_core(_engine)

# Cython 3.3's other way to construct drops uninitialized references when an allocation fails.
target_compile_definitions(_engine PRIVATE CYTHON_VECTORCALL_TPNEW=0)

set_target_properties(_engine PROPERTIES C_VISIBILITY_PRESET hidden)

# Both builds of CPython share their headers on Windows. CMake tells them apart only from 3.30.3.
if(WIN32 AND SKBUILD_SOABI MATCHES "^cp[0-9]+t")
  target_compile_definitions(_engine PRIVATE Py_GIL_DISABLED=1)
endif()

# The hot path crosses files: let the compiler inline across them.
if(PWQ_LINK_TIME_OPTIMIZATION)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT have_ipo)
  set_target_properties(_engine PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${have_ipo})
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_compile_options(_engine PRIVATE -fno-plt) # most of what a task does is call the interpreter
endif()

if(PWQ_WARNINGS_AS_ERRORS)
  target_compile_options(_engine PRIVATE "$<IF:$<BOOL:${MSVC}>,/W3;/WX,-Wall;-Werror>")
endif()

install(TARGETS _engine DESTINATION pyworkq)
