# The runnel::runnel target, and the function with which each layer adds itself to it.

set(RUNNEL_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${RUNNEL_INCLUDE_DIR}/runnel)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runnel.h ${RUNNEL_INCLUDE_DIR}/runnel/runnel.h SYMBOLIC)

add_library(runnel)
add_library(runnel::runnel ALIAS runnel)
target_compile_features(runnel PUBLIC cxx_std_20)
target_include_directories(runnel PUBLIC $<BUILD_INTERFACE:${RUNNEL_INCLUDE_DIR}>)
target_link_libraries(runnel
  PUBLIC absl::function_ref absl::status absl::statusor
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::str_format
          absl::strings Threads::Threads)

target_compile_definitions(runnel PRIVATE RUNNEL_LIBRARY_SOURCE)
# Contraction is off so that results do not depend on what the compiler happens to fuse. The
# other two flags change no result, and let GCC vectorise roots, rounding and conditions.
set(RUNNEL_MATH_FLAGS -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_compile_options(runnel PRIVATE ${RUNNEL_MATH_FLAGS})
# These let a static link with --gc-sections leave out what the program does not call.
target_compile_options(runnel PRIVATE -ffunction-sections -fdata-sections)
if(RUNNEL_ARCH)
  target_compile_options(runnel PRIVATE -march=${RUNNEL_ARCH})
endif()
# A parent project with no build type would otherwise get kernels that are fifty times slower.
target_compile_options(runnel PRIVATE $<$<CONFIG:>:-O3 -DNDEBUG>)

# Parsing these is half the cost of a typical source.
target_precompile_headers(runnel PRIVATE
  <algorithm> <array> <cmath> <deque> <functional> <map> <memory> <mutex> <numeric> <optional> <span>
  <sstream> <thread> <variant> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
  <absl/functional/function_ref.h> <absl/status/statusor.h>)

# Adds the current folder's sources to `target`, and installs the headers listed after it.
function(runnel_layer target)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME layer)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${RUNNEL_INCLUDE_DIR}/runnel/${layer} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  list(FILTER sources EXCLUDE REGEX "^simd/")  # See kernels/CMakeLists.txt.
  target_sources(${target} PRIVATE ${sources})
  if(RUNNEL_INSTALL)
    foreach(header IN LISTS ARGN)
      install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/runnel/${layer} RENAME ${header})
    endforeach()
  endif()
endfunction()
