file(GLOB sources CONFIGURE_DEPENDS pronounce/*.cc)
add_executable(pronounce ${sources})
target_link_libraries(pronounce PRIVATE runnel::runnel)

if(RUNNEL_BUILD_TESTS)
  enable_testing()
  add_test(NAME example_pronounce
           COMMAND ${CMAKE_COMMAND} -DPRONOUNCE=$<TARGET_FILE:pronounce>
                   -P ${PROJECT_SOURCE_DIR}/tests/examples/pronounce_test.cmake)
endif()

# Each NAME.cc is a program of its own, and a test that passes if it exits with 0.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE runnel::runnel)
  if(RUNNEL_BUILD_TESTS)
    add_test(NAME example_${name} COMMAND ${name})
  endif()
endforeach()
