file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${RUNNEL_INCLUDE_DIR}/runnel/tools SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(runnel_command ${sources})
set_target_properties(runnel_command PROPERTIES
  OUTPUT_NAME runnel RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(runnel_command PRIVATE
  runnel::io absl::flat_hash_map absl::str_format absl::strings
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# The command's own lines would tell its users nothing, so its nodes have none.
target_compile_definitions(runnel_command PRIVATE
  RUNNEL_LIBRARY_SOURCE RUNNEL_VERSION="${PROJECT_VERSION}")
target_compile_options(runnel_command PRIVATE $<$<CONFIG:Release,>:-O1>)
