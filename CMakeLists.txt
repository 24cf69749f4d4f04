cmake_minimum_required(VERSION 3.21...4.0)
project(pyworkq LANGUAGES C)

include(csrc/core.cmake)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Cython MODULE REQUIRED)
include(UseCython)

cython_transpile(pyworkq/_core/_engine.pyx
  LANGUAGE C
  CYTHON_ARGS --module-name pyworkq._engine -I ${CMAKE_CURRENT_SOURCE_DIR}/pyworkq/_core
              -I ${CMAKE_CURRENT_SOURCE_DIR}/pyworkq/include
  OUTPUT_VARIABLE engine_c)

python_add_library(_engine MODULE WITH_SOABI ${engine_c} pyworkq/_core/attached.c pyworkq/_core/gil.c)
target_include_directories(_engine PRIVATE pyworkq/_core pyworkq/include)
pwq_add_core(_engine)
target_sources(_engine PRIVATE csrc/function.c csrc/group.c csrc/loop.c)

# The hot path crosses files: let the compiler inline across them.
include(CheckIPOSupported)
check_ipo_supported(RESULT have_ipo)
set_target_properties(_engine PROPERTIES
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION_RELEASE ${have_ipo})

install(TARGETS _engine DESTINATION pyworkq)
