file(GLOB sources CONFIGURE_DEPENDS pronounce/*.cc)
add_executable(pronounce ${sources})
target_link_libraries(pronounce PRIVATE runnel::runnel)
if(TARGET runnel::io)
  target_link_libraries(pronounce PRIVATE runnel::io)
  target_compile_definitions(pronounce PRIVATE PRONOUNCE_HAS_IO)
endif()

if(RUNNEL_BUILD_TESTS)
  enable_testing()
  add_test(NAME example_pronounce
           COMMAND ${CMAKE_COMMAND} -DPRONOUNCE=$<TARGET_FILE:pronounce>
                   -DHAS_IO=$<TARGET_EXISTS:runnel::io>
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
if(RUNNEL_BUILD_TESTS)
  set_tests_properties(example_custom_cell PROPERTIES PASS_REGULAR_EXPRESSION
    "is from inside a control-flow construct.*custom_cell.cc.*-> \\(3, 20, 200\\)")
  set_tests_properties(example_gather_in_loop PROPERTIES PASS_REGULAR_EXPRESSION
    "Tensor of unknown shape.*gather_in_loop.cc.*same gradient:.gather: +Tensor")
  set_tests_properties(example_sparse_to_dense PROPERTIES PASS_REGULAR_EXPRESSION
    "Failed to convert elements of SparseTensor.*sparse_dense_matmul: .*\\[200\\]")
endif()
