# One program holds every target. Each replays its corpus as a test, also in a build with no fuzzer.
set(targets graph ops checkpoint npy csv sparse arpa lexicon alphabet wav example vocabulary einsum)
add_executable(runnel_fuzz
  csv.cc decoding.cc features.cc graphs.cc main.cc mutate_message.cc ops.cc tensor_files.cc)
target_include_directories(runnel_fuzz PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(runnel_fuzz SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(runnel_fuzz PRIVATE RUNNEL_CASES="${PROJECT_SOURCE_DIR}/tests/cases")
target_compile_options(runnel_fuzz PRIVATE -O0)
target_link_libraries(runnel_fuzz PRIVATE
  runnel::io absl::flat_hash_map absl::strings protobuf::libprotobuf)

if(TARGET runnel_serving)
  list(APPEND targets json request)
  target_sources(runnel_fuzz PRIVATE requests.cc)
  target_link_libraries(runnel_fuzz PRIVATE runnel_serving)
  set_property(SOURCE main.cc APPEND PROPERTY COMPILE_DEFINITIONS RUNNEL_FUZZ_REQUESTS)
endif()
if(RUNNEL_BUILD_FUZZERS)
  target_link_options(runnel_fuzz PRIVATE -fsanitize=fuzzer)
  set_property(SOURCE main.cc APPEND PROPERTY COMPILE_DEFINITIONS RUNNEL_LIBFUZZER)
endif()

foreach(target IN LISTS targets)
  file(GLOB inputs CONFIGURE_DEPENDS corpus/${target}/*)
  add_test(NAME fuzz_${target} COMMAND runnel_fuzz --target=${target} ${inputs})
endforeach()
