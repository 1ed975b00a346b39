add_library(runnel_testing STATIC testing.cc)
target_include_directories(runnel_testing PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(runnel_testing PUBLIC runnel::runnel GTest::gmock GTest::gtest_main)
# The tests' own code gains nothing from the optimiser, and compiles in half the time without it.
target_compile_options(runnel_testing PUBLIC -O0)
if(RUNNEL_PRECOMPILE_HEADERS)
  target_precompile_headers(runnel_testing PRIVATE
    <gmock/gmock.h> <cmath> <functional> <random> <span> <absl/status/statusor.h>)
endif()

# Each LAYER/NAME_test.cc, or LAYER/FOLDER/NAME_test.cc, is a program called LAYER_NAME_test.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
if(NOT TARGET runnel_io)
  list(FILTER sources EXCLUDE REGEX "^io/")
endif()
foreach(source IN LISTS sources)
  string(REGEX REPLACE "^([^/]*).*/(.*)\\.cc" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE runnel_testing)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  if(RUNNEL_PRECOMPILE_HEADERS)
    target_precompile_headers(${name} REUSE_FROM runnel_testing)
  endif()
  if(source MATCHES "^io/")
    target_link_libraries(${name} PRIVATE runnel::io absl::flat_hash_map protobuf::libprotobuf)
    target_include_directories(${name} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
    set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()

if(TARGET runnel_simd_avx2)
  include(kernels/levels.cmake)
endif()

find_package(Python3 QUIET COMPONENTS Interpreter)
if(TARGET runnel_command AND Python3_FOUND)
  add_test(NAME tools_command_test
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/tools/command_test.py)
  add_test(NAME decode_command_test
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/decode/decode_command_test.py)
  set_tests_properties(tools_command_test decode_command_test PROPERTIES
    ENVIRONMENT RUNNEL=$<TARGET_FILE:runnel_command>)
elseif(TARGET runnel_command)
  message(STATUS "Runnel: leaving out the command's tests, for want of Python")
endif()
if(TARGET runnel_serve)
  include(tools/serve.cmake)
endif()

add_subdirectory(compatibility)
if(TARGET runnel_mpi)
  add_subdirectory(mpi)
endif()
if(TARGET runnel_io)
  add_subdirectory(fuzz)
endif()

set(include_dirs $<TARGET_PROPERTY:runnel,INTERFACE_INCLUDE_DIRECTORIES>)
add_test(NAME dropped_write COMMAND_EXPAND_LISTS
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only "-I$<JOIN:${include_dirs},;-I>"
          ${CMAKE_CURRENT_SOURCE_DIR}/control_flow/dropped_write.cc)
set_tests_properties(dropped_write PROPERTIES
  PASS_REGULAR_EXPRESSION "dropped_write.cc:[0-9:]+ warning: ignoring return value")

add_test(NAME includes COMMAND ${CMAKE_COMMAND} -P ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)

# The C++ in the README and the docs is compiled and run.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
if(NOT TARGET runnel_mpi)
  list(FILTER pages EXCLUDE REGEX "/distributed\\.md$")
endif()
set(extractor ${PROJECT_SOURCE_DIR}/cmake/extract_snippets.cmake)
add_custom_command(OUTPUT snippets.cc
  COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -DOUTPUT=snippets.cc
          -DWITHOUT_IO=$<NOT:$<TARGET_EXISTS:runnel_io>> -P ${extractor}
  DEPENDS ${pages} ${extractor} VERBATIM)
add_executable(docs_test snippets.cc)
target_link_libraries(docs_test PRIVATE runnel::runnel $<TARGET_NAME_IF_EXISTS:runnel_io>
                                        $<TARGET_NAME_IF_EXISTS:runnel_mpi>)
target_compile_options(docs_test PRIVATE -O0 -Wno-unused)
add_test(NAME docs_test COMMAND docs_test)
if(Python3_FOUND)
  add_test(NAME docs_check COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docs_check.py)
endif()
