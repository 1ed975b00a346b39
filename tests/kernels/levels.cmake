# The tests of the levels of instructions, which only x86-64 has several of.

foreach(level avx2 avx512)
  add_test(NAME kernels_symbols_${level}
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLEVEL=${level}
            "-DOBJECTS=$<TARGET_OBJECTS:runnel_simd_${level}>"
            -P ${CMAKE_CURRENT_LIST_DIR}/check_symbols.cmake)
endforeach()

# The programs that test kernels run once more at each lower level.
set(kernel_tests ops_arrangement_test ops_convolution_test ops_ctc_test ops_elementwise_test
                 ops_extremes_test ops_matmul_test ops_reductions_test ops_sparse_test
                 training_optimizers_test)
foreach(name IN LISTS kernel_tests)
  foreach(level baseline avx2)
    add_test(NAME ${name}_${level} COMMAND ${name} --gtest_brief=1)
    set_tests_properties(${name}_${level} PROPERTIES ENVIRONMENT RUNNEL_SIMD=${level})
  endforeach()
endforeach()

# They also run on an emulated CPU that has no AVX, where any leaked instruction is illegal.
find_program(RUNNEL_QEMU qemu-x86_64)
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if(NOT RUNNEL_QEMU OR RUNNEL_ARCH OR
   "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES "-march|-fsanitize")
  message(STATUS "Runnel: not testing on an old CPU, which needs qemu-x86_64 and a portable build")
  return()
endif()
set(on_old_cpu ${RUNNEL_QEMU} -cpu qemu64)
foreach(name IN LISTS kernel_tests)
  add_test(NAME ${name}_old_cpu COMMAND ${on_old_cpu} $<TARGET_FILE:${name}> --gtest_brief=1)
endforeach()

# A build for a newer CPU says so there.
file(CONFIGURE OUTPUT empty_main.cc CONTENT "int main() {}\n")
add_executable(for_newer_cpu ${CMAKE_CURRENT_BINARY_DIR}/empty_main.cc
                             ${PROJECT_SOURCE_DIR}/platform/cpu_check.cc)
target_compile_features(for_newer_cpu PRIVATE cxx_std_20)
target_compile_options(for_newer_cpu PRIVATE -march=haswell)
target_include_directories(for_newer_cpu PRIVATE ${RUNNEL_INCLUDE_DIR})
add_test(NAME refuses_old_cpu COMMAND ${on_old_cpu} $<TARGET_FILE:for_newer_cpu>)
set_tests_properties(refuses_old_cpu PROPERTIES PASS_REGULAR_EXPRESSION "needs a CPU with ssse3")
