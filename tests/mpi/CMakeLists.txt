# mpi_ranks passes alone too. The script starts it, and pronounce, with mpirun.
add_executable(mpi_ranks ranks.cc)
target_link_libraries(mpi_ranks PRIVATE runnel_testing runnel::mpi MPI::MPI_CXX)
target_compile_definitions(mpi_ranks PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
if(RUNNEL_PRECOMPILE_HEADERS)
  target_precompile_headers(mpi_ranks REUSE_FROM runnel_testing)
endif()
add_test(NAME mpi_alone_test COMMAND mpi_ranks --gtest_brief=1)

if(NOT Python3_FOUND OR NOT MPIEXEC_EXECUTABLE)
  message(STATUS "Runnel: leaving out the tests of several ranks, for want of Python or mpirun")
  return()
endif()
set(script Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mpirun_test.py)
add_test(NAME mpi_ranks_test COMMAND ${script} Library)
set_tests_properties(mpi_ranks_test PROPERTIES
  ENVIRONMENT "MPIRUN=${MPIEXEC_EXECUTABLE};PROGRAM=$<TARGET_FILE:mpi_ranks>")
if(TARGET pronounce)
  add_test(NAME mpi_pronounce_test COMMAND ${script} Pronounce)
  set_tests_properties(mpi_pronounce_test PROPERTIES
    ENVIRONMENT "MPIRUN=${MPIEXEC_EXECUTABLE};PROGRAM=$<TARGET_FILE:pronounce>")
endif()
