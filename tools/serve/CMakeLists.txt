set(generated_dir ${PROJECT_BINARY_DIR}/generated)
set(messages ${generated_dir}/runnel/tools/serve/serving.pb)
add_custom_command(
  OUTPUT ${messages}.cc ${messages}.h
  COMMAND protobuf::protoc -I ${RUNNEL_INCLUDE_DIR} --cpp_out=${generated_dir}
          ${RUNNEL_INCLUDE_DIR}/runnel/tools/serve/serving.proto
  DEPENDS serving.proto
  VERBATIM)
add_custom_target(runnel_serving_generated DEPENDS ${messages}.h)
add_dependencies(runnel_generated runnel_serving_generated)

# Models and answers, with no sockets: service.h is the way in.
add_library(runnel_serving STATIC
  batcher.cc batches.cc catalog.cc config.cc grpc_answers.cc inference.cc messages.cc metrics.cc
  rest_answers.cc rest_examples.cc rest_predict.cc servable.cc sizes.cc warm_up.cc ${messages}.cc)
add_dependencies(runnel_serving runnel_generated)
target_link_libraries(runnel_serving PUBLIC runnel_tools PRIVATE absl::time ZLIB::ZLIB)

# A program of its own, as loading gRPC would slow down every start of the command.
add_executable(runnel_serve
  connection.cc flags.cc grpc_server.cc http_requests.cc http_server.cc main.cc workers.cc)
set_target_properties(runnel_serve PROPERTIES
  OUTPUT_NAME runnel-serve RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(runnel_serve SYSTEM PRIVATE ${GRPC_INCLUDE_DIR})
target_link_libraries(runnel_serve PRIVATE
  runnel_serving ${GRPCPP_LIBRARY} ${GRPC_LIBRARY} ${GPR_LIBRARY} absl::cord absl::synchronization
  CLI11::CLI11 httplib::httplib Threads::Threads)
# It runs once, and compiles faster this way.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
