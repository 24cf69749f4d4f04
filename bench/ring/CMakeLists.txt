cmake_minimum_required(VERSION 3.21...4.0)
project(ring_bench LANGUAGES C CXX)

include(../../csrc/core.cmake)

add_executable(ring_bench main.cpp ours.c)
pwq_add_core(ring_bench)
target_compile_features(ring_bench PRIVATE cxx_std_20)

# The peers are header-only and inlined into the loop, so the ring is too.
set_target_properties(ring_bench PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)

find_package(TBB QUIET)
if(TBB_FOUND)
  target_link_libraries(ring_bench PRIVATE TBB::tbb)
  target_compile_definitions(ring_bench PRIVATE HAVE_TBB)
endif()
