if(RUNNEL_BUILD_TESTS)
  enable_testing()
endif()

# Adds the program in the folder `name`, which links the libraries that follow, and its test.
function(add_tested_example name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE runnel::io examples_common ${ARGN})
  find_package(Python3 QUIET COMPONENTS Interpreter)
  if(RUNNEL_BUILD_TESTS AND Python3_FOUND)
    string(TOUPPER ${name} variable)
    add_test(NAME example_${name}
             COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/tests/examples/${name}_test.py)
    set_tests_properties(example_${name} PROPERTIES ENVIRONMENT ${variable}=$<TARGET_FILE:${name}>)
  endif()
endfunction()

if(TARGET runnel::io AND TARGET examples_common)
  add_tested_example(word2vec runnel_found::icuuc)
  file(GLOB sources CONFIGURE_DEPENDS pronounce/*.cc)
  add_executable(pronounce ${sources})
  target_link_libraries(pronounce PRIVATE runnel::io examples_common absl::strings)
  if(TARGET runnel::mpi)
    target_link_libraries(pronounce PRIVATE runnel::mpi)
    target_compile_definitions(pronounce PRIVATE PRONOUNCE_HAS_MPI)
  endif()
  if(RUNNEL_BUILD_TESTS)
    add_test(NAME example_pronounce
             COMMAND ${CMAKE_COMMAND} -DPRONOUNCE=$<TARGET_FILE:pronounce>
                     -P ${PROJECT_SOURCE_DIR}/tests/examples/pronounce_test.cmake)
  endif()
else()
  message(STATUS "Runnel: leaving out pronounce and word2vec, which need runnel::io and CLI11")
endif()

find_package(ZLIB QUIET)
if(TARGET runnel::io AND TARGET examples_common AND ZLIB_FOUND)
  add_tested_example(classify ZLIB::ZLIB)
else()
  message(STATUS "Runnel: leaving out the classify example, which needs runnel::io, CLI11 and zlib")
endif()

if(TARGET runnel::io)
  add_executable(sparse_signature serving/sparse_signature.cc)
  target_link_libraries(sparse_signature PRIVATE runnel::io)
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
    "Tensor of unknown shape.*gather_in_loop.cc.*same gradient:.gather: +Tensor.*known: 0 warn.*unknown: 1 warn")
  set_tests_properties(example_queue_runners PROPERTIES PASS_REGULAR_EXPRESSION
    "Nothing fills RandomShuffleQueue.*queue_runners.cc.*cannot be a graph's value.*w = 2.00, b = 1.00")
  set_tests_properties(example_sparse_to_dense PROPERTIES PASS_REGULAR_EXPRESSION
    "Failed to convert elements of SparseTensor.*sparse_dense_matmul: .*\\[200\\]")
endif()
