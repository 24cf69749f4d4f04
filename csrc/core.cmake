# pwq_add_core(target) compiles the C core into a target. The extension, the C tests and the C
# benchmarks all use it.
option(PWQ_PORTABLE_PARKING "Park on condition variables even where there is a futex" OFF)

function(pwq_add_core target)
  set(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${root} ${root}/containers/*.c ${root}/pool/*.c
       ${root}/native/*.c ${root}/os/spin.c)
  if(WIN32)
    list(APPEND sources os/windows.c)
    target_link_libraries(${target} PRIVATE synchronization)
  else()
    if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT PWQ_PORTABLE_PARKING)
      list(APPEND sources os/posix.c os/futex.c)
    else()
      list(APPEND sources os/posix.c os/condvar.c)
    endif()
    find_package(Threads REQUIRED)
    target_link_libraries(${target} PRIVATE Threads::Threads)
  endif()
  list(TRANSFORM sources PREPEND ${root}/)
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PRIVATE ${root})
  target_compile_features(${target} PRIVATE c_std_11)

  if(CMAKE_C_COMPILER_ID STREQUAL "MSVC") # and not clang-cl
    target_compile_options(${target} PRIVATE /experimental:c11atomics)
  elseif(NOT APPLE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(${target} PRIVATE -mcx16)
  endif()
endfunction()
