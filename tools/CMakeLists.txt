file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${RUNNEL_INCLUDE_DIR}/runnel/tools SYMBOLIC)

# What the command and its server share.
add_library(runnel_tools STATIC exit_status.cc json_parser.cc json_values.cc output.cc support.cc)
target_link_libraries(runnel_tools PUBLIC
  runnel::io absl::flat_hash_map absl::flat_hash_set absl::str_format absl::strings
  nlohmann_json::nlohmann_json protobuf::libprotobuf)
target_include_directories(runnel_tools SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
# The command's own lines would tell its users nothing, so its nodes have none.
target_compile_definitions(runnel_tools PUBLIC
  RUNNEL_LIBRARY_SOURCE RUNNEL_VERSION="${PROJECT_VERSION}")
target_compile_options(runnel_tools PUBLIC $<$<CONFIG:Release,>:-O1>)

add_executable(runnel_command decode.cc main.cc report.cc run.cc show.cc text.cc)
set_target_properties(runnel_command PROPERTIES
  OUTPUT_NAME runnel RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(runnel_command PRIVATE runnel_tools CLI11::CLI11)
