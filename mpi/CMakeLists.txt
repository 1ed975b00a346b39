add_library(runnel_mpi)
add_library(runnel::mpi ALIAS runnel_mpi)
set_target_properties(runnel_mpi PROPERTIES EXPORT_NAME mpi)
target_link_libraries(runnel_mpi
  PUBLIC runnel::runnel
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::strings MPI::MPI_CXX)
target_compile_definitions(runnel_mpi PRIVATE RUNNEL_LIBRARY_SOURCE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_compile_options(runnel_mpi PRIVATE $<$<CONFIG:>:-O3>)

runnel_layer(runnel_mpi distributed.h)
