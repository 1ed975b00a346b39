set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} proto/*.proto)
list(TRANSFORM protos PREPEND ${RUNNEL_INCLUDE_DIR}/runnel/ OUTPUT_VARIABLE proto_paths)
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${generated_dir}/runnel/\\1.pb.cc"
     OUTPUT_VARIABLE generated_sources)
list(TRANSFORM generated_sources REPLACE "cc$" "h" OUTPUT_VARIABLE generated_headers)
add_custom_command(
  OUTPUT ${generated_sources} ${generated_headers}
  COMMAND protobuf::protoc -I ${RUNNEL_INCLUDE_DIR} --cpp_out=${generated_dir} ${proto_paths}
  DEPENDS ${proto_paths}
  VERBATIM)
add_custom_target(runnel_generated DEPENDS ${generated_headers})

add_library(runnel_io ${generated_sources})
add_library(runnel::io ALIAS runnel_io)
add_dependencies(runnel_io runnel_generated)
set_target_properties(runnel_io PROPERTIES EXPORT_NAME io)
target_include_directories(runnel_io SYSTEM PRIVATE ${generated_dir})
target_link_libraries(runnel_io
  PUBLIC runnel::runnel
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::str_format absl::strings
          protobuf::libprotobuf Snappy::snappy runnel_found::isal runnel_found::utf8proc
          runnel_found::icui18n runnel_found::icuuc)
target_compile_definitions(runnel_io PRIVATE RUNNEL_LIBRARY_SOURCE)
set(RUNNEL_IO_EXTRAS "" CACHE INTERNAL "")
# Links the libraries of an extra, if they were found, and tells its one source so.
function(runnel_io_extra name source)
  if(name IN_LIST runnel_io_lacks)
    list(JOIN ARGN " and " libraries)
    message(STATUS "Runnel: leaving out the ops that need ${libraries}")
    return()
  endif()
  string(TOUPPER RUNNEL_HAS_${name} definition)
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS ${definition})
  list(TRANSFORM ARGN PREPEND runnel_found:: OUTPUT_VARIABLE targets)
  target_link_libraries(runnel_io PRIVATE ${targets})
  set(RUNNEL_IO_EXTRAS ${RUNNEL_IO_EXTRAS} ${name} CACHE INTERNAL "")
endfunction()
runnel_io_extra(RE2 ops/patterns.cc re2)
runnel_io_extra(Hashes ops/hashes.cc farmhash highwayhash)
# Nothing here is arithmetic, and the lower level compiles much faster.
target_compile_options(runnel_io PRIVATE $<$<CONFIG:Release,>:-O1>)
# These two go through every byte of a language model.
set_source_files_properties(decoding/arpa.cc text_decoder.cc PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release,>:-O3> SKIP_PRECOMPILE_HEADERS ON)
# Parsing these is half the cost of a typical source.
target_precompile_headers(runnel_io PRIVATE
  <deque> <filesystem> <functional> <map> <mutex> <optional> <span> <variant>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/functional/function_ref.h>
  <absl/status/statusor.h> <absl/strings/str_cat.h> <google/protobuf/generated_message_reflection.h>
  <google/protobuf/map_field.h> <google/protobuf/message.h>)

runnel_layer(runnel_io
  checkpoint.h
  csv.h
  decoding.h
  features.h
  model.h
  npy.h
  save_model.h
  saver.h
  text.h
)
