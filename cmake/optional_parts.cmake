# Adds each optional part whose packages are found, and says why it leaves out the others.

# Adds the folder if every condition holds. The arguments after `part` are pairs: a target that
# must exist or a variable that must be true, and the name of what is missing otherwise.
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
  include(cmake/find_protobuf.cmake)
  find_package(Snappy QUIET)
  find_library(ISAL_LIBRARY isal)
  find_path(ISAL_INCLUDE_DIR isa-l/crc.h)
  find_library(UTF8PROC_LIBRARY utf8proc)
  find_path(UTF8PROC_INCLUDE_DIR utf8proc.h)
  runnel_optional(io runnel::io
    protobuf::libprotobuf Protobuf protobuf::protoc protoc Snappy::snappy Snappy
    ISAL_LIBRARY ISA-L ISAL_INCLUDE_DIR "ISA-L's headers"
    UTF8PROC_LIBRARY utf8proc UTF8PROC_INCLUDE_DIR "utf8proc's headers")
endif()

if(RUNNEL_BUILD_COMMAND)
  find_package(CLI11 QUIET)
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
    has_grpc gRPC httplib::httplib "cpp-httplib (with pkg-config)" ZLIB::ZLIB zlib)
endif()
