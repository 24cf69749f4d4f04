cmake_minimum_required(VERSION 3.21...4.0)
project(pyworkq_c_tests LANGUAGES C)
enable_testing()

get_filename_component(PWQ_CORE ../../csrc ABSOLUTE CACHE) # mutants.py names a copy instead
include(${PWQ_CORE}/core.cmake)

include_directories(.)
add_compile_options(-Wall -Wextra -Werror -fmacro-prefix-map=${PWQ_CORE}/=
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(malloc=test_malloc calloc=test_calloc free=test_free)

set(plain_flags -O2)
set(tsan_flags -O1 -g1 -fsanitize=thread)
set(asan_flags -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)

add_custom_target(stress)
foreach(parking futex portable)
  string(COMPARE EQUAL ${parking} portable PWQ_PORTABLE_PARKING)
  foreach(checker plain tsan asan)
    set(name stress-${checker}-${parking})
    add_executable(${name} owner.c stress/containers.c stress/main.c stress/memory.c stress/pool.c)
    pwq_add_core(${name})
    target_compile_options(${name} PRIVATE ${${checker}_flags})
    target_link_options(${name} PRIVATE ${${checker}_flags})
    # One back end keeps the real segment sizes; the other crosses between segments far more often.
    if(PWQ_PORTABLE_PARKING)
      target_compile_definitions(${name} PRIVATE PWQ_SEGMENT_MIN=4 PWQ_SEGMENT_MAX=64)
    endif()
    add_dependencies(stress ${name})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
  endforeach()
endforeach()

# The real core, less what the simulator stands in for. See explore/memory.c for the sanitizer flag.
add_library(explored OBJECT owner.c explore/fifo.c explore/hints.c explore/native.c explore/limiter.c
                            explore/fairness.c explore/options.c explore/pool.c explore/progress.c
                            explore/waiting.c)
pwq_add_core(explored)
get_target_property(sources explored SOURCES)
list(FILTER sources EXCLUDE REGEX "/(os/[a-z]+|histogram)\\.c$")
set_target_properties(explored PROPERTIES SOURCES "${sources}")
target_compile_options(explored PRIVATE -O1 -g -fsanitize=thread)
target_compile_definitions(explored PUBLIC PWQ_ATOMIC_HEADER="explore/atomics.h" PWQ_SEGMENT_MIN=1
                                           PWQ_SEGMENT_MAX=2)

add_executable(explore explore/linearizability.c explore/memory.c explore/orderings.c
                       explore/scheduler.c explore/search.c explore/stand_ins.c)
target_include_directories(explore PRIVATE ${PWQ_CORE})
target_compile_options(explore PRIVATE -O2 -g)
target_link_libraries(explore PRIVATE explored)
foreach(mode exhaustive seeded)
  add_test(NAME explore-${mode} COMMAND explore ${mode})
endforeach()
