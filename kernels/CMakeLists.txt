runnel_layer(runnel)

# Eigen's Fourier transform needs the standard library's containers, so it cannot be in simd/.
set(eigen_folders $<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(dense/fourier.cc TARGET_DIRECTORY runnel PROPERTIES
  COMPILE_OPTIONS "-isystem$<JOIN:${eigen_folders},;-isystem>"
  COMPILE_DEFINITIONS "Eigen=runnel_eigen_fourier;EIGEN_NO_DEBUG"
  SKIP_PRECOMPILE_HEADERS ON)

# simd/ is compiled once for each level of levels.h. See simd/eigen.h for what its sources may do.
set(levels baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstddef RUNNEL_IS_X86_64)
if(RUNNEL_IS_X86_64)
  list(APPEND levels avx2 avx512)
endif()
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512vl -mavx512dq -mavx512bw)

file(GLOB sources CONFIGURE_DEPENDS simd/*.cc)
foreach(level IN LISTS levels)
  set(target runnel_simd_${level})
  add_library(${target} OBJECT ${sources})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_include_directories(${target} PRIVATE ${RUNNEL_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  # Renaming Eigen's namespace keeps each level's instantiations apart from those of the others, and
  # from those of a user's own Eigen.
  target_compile_definitions(${target} PRIVATE
    RUNNEL_SIMD_LEVEL=${level} Eigen=runnel_eigen_${level} EIGEN_NO_DEBUG)
  # Every kind of build optimises these, so that they inline the standard library's small functions.
  # The linker could otherwise pick a wide copy of one for the whole program.
  target_compile_options(${target} PRIVATE -O3 ${RUNNEL_MATH_FLAGS}
    $<$<BOOL:${RUNNEL_ARCH}>:-march=${RUNNEL_ARCH}> ${flags_${level}})
  target_sources(runnel PRIVATE $<TARGET_OBJECTS:${target}>)
endforeach()
