add_library(runnel_recurrence STATIC recurrence.cc)
target_include_directories(runnel_recurrence PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(runnel_recurrence PUBLIC runnel::runnel)

if(TARGET examples_common)
  add_executable(compare_reading compare_reading/main.cc compare_reading/plot.cc)
  target_link_libraries(compare_reading
    PRIVATE runnel_recurrence examples_common absl::str_format absl::strings)
endif()
if(TARGET compare_reading AND TARGET runnel_testing)
  add_test(NAME compare_reading
           COMMAND ${CMAKE_COMMAND} -DCOMPARE=$<TARGET_FILE:compare_reading>
                   -P ${PROJECT_SOURCE_DIR}/tests/bench/compare_reading_test.cmake)
endif()

add_executable(input_pipeline input/main.cc)
target_link_libraries(input_pipeline PRIVATE runnel::runnel)

if(TARGET runnel_io)
  add_executable(scaling scaling.cc)
  target_link_libraries(scaling PRIVATE runnel::io)
endif()

if(TARGET runnel_mpi)
  add_executable(mpi_costs mpi_costs.cc)
  target_link_libraries(mpi_costs PRIVATE runnel::mpi)
endif()

add_executable(peak_flops peak_flops.cc)
target_compile_options(peak_flops PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(peak_flops PRIVATE Threads::Threads)

find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(STATUS "Runnel: leaving out most benchmarks, as Google Benchmark was not found")
  return()
endif()
# Each NAME_bench.cc is a program of its own.
file(GLOB sources CONFIGURE_DEPENDS *_bench.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE runnel::runnel benchmark::benchmark_main)
endforeach()
target_link_libraries(reading_bench PRIVATE runnel_recurrence)
