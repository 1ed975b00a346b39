# Adds each optional part whose packages are found, and says why it leaves out the others.

# Adds the folder if every condition holds. The arguments after `part` are pairs: a target that
# must exist or a variable that must be true, and the name of what is missing otherwise. Some find
# modules define a target for half a package, so scripts/check-optional-parts tries each case.
function(runnel_optional folder part)
  set(missing)
  while(ARGN)
    list(POP_FRONT ARGN found name)
    if(NOT TARGET ${found} AND NOT ${found})
      list(APPEND missing ${name})
    endif()
  endwhile()
  if(missing)
    list(JOIN missing ", " missing)
    message(STATUS "Runnel: leaving out ${part}, for want of ${missing}")
  elseif(PROJECT_IS_TOP_LEVEL OR RUNNEL_INSTALL OR folder MATCHES "^tools")
    add_subdirectory(${folder})
  else()
    # A parent project builds only the libraries that it links.
    add_subdirectory(${folder} EXCLUDE_FROM_ALL)
  endif()
endfunction()

if(RUNNEL_BUILD_MPI)
  find_package(MPI QUIET COMPONENTS CXX)
  # FindMPI defines its target even when it finds nothing.
  runnel_optional(mpi runnel::mpi MPI_CXX_FOUND MPI)
endif()

if(RUNNEL_BUILD_IO)
  include(cmake/find_io_packages.cmake)
  list(JOIN runnel_io_missing ", " io_packages)
  string(COMPARE EQUAL "${io_packages}" "" has_io_packages)
  runnel_optional(io runnel::io protobuf::protoc protoc has_io_packages "${io_packages}")
endif()

if(RUNNEL_BUILD_COMMAND OR RUNNEL_BUILD_EXAMPLES OR RUNNEL_BUILD_BENCHMARKS)
  find_package(CLI11 QUIET)
endif()
if(RUNNEL_BUILD_EXAMPLES OR RUNNEL_BUILD_BENCHMARKS)
  runnel_optional(examples/common "pronounce, classify and compare_reading" CLI11_FOUND CLI11)
endif()

if(RUNNEL_BUILD_COMMAND)
  find_package(nlohmann_json QUIET)
  runnel_optional(tools "the runnel command"
    runnel_io runnel::io CLI11_FOUND CLI11 nlohmann_json_FOUND nlohmann-json)
endif()

if(TARGET runnel_command)
  # On Debian, gRPC's CMake files fail without its code generators, which the server does not need,
  # and pkg-config takes seconds for each question about it.
  find_path(GRPC_INCLUDE_DIR grpcpp/server.h)
  find_library(GRPCPP_LIBRARY grpc++)
  find_library(GRPC_LIBRARY grpc)
  find_library(GPR_LIBRARY gpr)
  if(GRPC_INCLUDE_DIR AND GRPCPP_LIBRARY AND GRPC_LIBRARY AND GPR_LIBRARY)
    set(has_grpc TRUE)
  endif()
  find_package(httplib QUIET CONFIG)
  find_package(PkgConfig QUIET)
  if(NOT TARGET httplib::httplib AND PkgConfig_FOUND)
    pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET cpp-httplib)
    if(HTTPLIB_FOUND)
      add_library(httplib::httplib ALIAS PkgConfig::HTTPLIB)
    endif()
  endif()
  find_package(ZLIB QUIET)
  runnel_optional(tools/serve "runnel serve"
    has_grpc gRPC httplib::httplib "cpp-httplib (with pkg-config)" ZLIB_FOUND zlib)
endif()
