#include "runnel/tools/serve/flags.h"

#include <climits>

#include "absl/strings/ascii.h"
#include "runnel/platform/machine.h"
#include "runnel/tools/exit_status.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/validators.h"

namespace runnel::tools {
namespace {

constexpr const char* kExamples = R"(Examples:
  runnel serve --model_name=mine --model_base_path=models/mine --rest_api_port=8501
  curl -d '{"instances": [1, 2, 5]}' http://127.0.0.1:8501/v1/models/mine:predict
)";

constexpr double kMostSeconds = 1e6;
constexpr int kRequestsPerCore = 4;
// A request keeps its thread while it waits for a batch.
constexpr int kRequestsWhenBatching = 256;

// TensorFlow Serving's flags that change nothing here, with what to know instead.
struct Idle {
  std::string_view flags;
  std::string_view advice;
};
constexpr Idle kIdle[] = {
    {"enable_per_model_batching_parameters", " --batching_parameters_file holds for all models."},
    {"rest_api_enable_cors_support", " Let a proxy before the server add those headers."},
    {"rest_api_num_threads grpc_max_threads tensorflow_inter_op_parallelism",
     " Use --max_concurrent_requests, and --threads for one run."},
    {"max_num_load_retries load_retry_interval_micros",
     " A version that fails to load is tried again whenever its files change."},
    {"allow_version_labels_for_unavailable_models",
     " A label may name any version, and moves once that is served."},
    {"grpc_channel_arguments", " Use --max_request_bytes for the size of a message."},
    {"enable_grpc_healthcheck_service", " The health service is always on."},
    {"platform_config_file num_load_threads num_unload_threads flush_filesystem_caches "
     "per_process_gpu_memory_fraction remove_unused_fields_from_bundle_metagraph "
     "num_tflite_pools num_tflite_interpreters_per_pool enable_signature_method_name_check "
     "xla_cpu_compilation_enabled xla_gpu_compilation_enabled enable_profiler "
     "thread_pool_factory_config_file tensorflow_session_config_file mixed_precision "
     "skip_initialize_tpu",
     ""},
};

// Those that would change answers or security, unless they have their default values.
struct Unsafe {
  std::string_view flag;
  std::string_view harmless_values;
  std::string_view advice;
};
constexpr Unsafe kUnsafe[] = {
    {"ssl_config_file", "", "Put a proxy that has TLS before the server."},
    {"use_alts_credentials", "false 0", "Put a proxy that has TLS before the server."},
    {"saved_model_tags", "serve", "Only the graph that is tagged 'serve' is served."},
    {"prefer_tflite_model", "false 0", "Only SavedModels are served."},
};

bool lists(std::string_view words, std::string_view word) {
  return to_string(' ', words, ' ').find(to_string(' ', word, ' ')) != std::string::npos;
}

// Whether the argument can be left out. Throws if it asks for what the server cannot give.
bool has_no_effect(const std::string& argument) {
  if (!argument.starts_with("--")) return false;
  const size_t equals = argument.find('=');
  const std::string name = argument.substr(2, equals - 2);
  const std::string value = equals == std::string::npos ? "true" : argument.substr(equals + 1);
  if (value.empty() && (name.ends_with("_file") || name.ends_with("_path"))) return true;
  for (const auto& [flag, harmless_values, advice] : kUnsafe) {
    if (name != flag) continue;
    if (lists(harmless_values, absl::AsciiStrToLower(value))) return true;
    throw UsageError(to_string("runnel serve cannot obey ", argument, ". ", advice));
  }
  for (const auto& [flags, advice] : kIdle) {
    if (!lists(flags, name)) continue;
    log_line(to_string("--", name, " has no effect here.", advice));
    return true;
  }
  return false;
}

template <class T>
void add_number(CLI::App& app, const char* name, T& value, double least, double most,
                const char* help) {
  app.add_option(name, value, help)
      ->type_name("N")
      ->capture_default_str()
      ->check(within(least, most));
}

void add_model_flags(CLI::App& app, Flags& flags) {
  app.add_option("--model_name", flags.model_name, "The name that clients use.")
      ->type_name("NAME")
      ->capture_default_str()
      ->check([](const std::string& text) {
        return text.empty() || as_utf8(text) != text ? "expected a name in UTF-8" : "";
      });
  app.add_option("--model_base_path", flags.model_base_path, "A folder of numbered SavedModels.")
      ->type_name("DIR");
  app.add_option("--model_config_file", flags.model_config_file,
                 "Lists several models, in place of the two flags above.")
      ->type_name("FILE");
  add_number(app, "--file_system_poll_wait_seconds", flags.file_system_poll_wait_seconds,
             -kMostSeconds, kMostSeconds,
             "How often to look for versions; 0 is only at the start.");
  add_number(app, "--model_config_file_poll_wait_seconds",
             flags.model_config_file_poll_wait_seconds, -kMostSeconds, kMostSeconds,
             "How often to read the config file; 0 is only at the start.");
  app.add_flag("--enable_model_warmup", flags.enable_model_warmup,
               "With =false, no version's warm-up requests are run.");
  add_number(app, "--num_request_iterations_for_warmup", flags.num_request_iterations_for_warmup, 0,
             1e6, "How often each of those is run.");
}

void add_answer_flags(CLI::App& app, Flags& flags) {
  app.add_flag("--enable_batching", flags.enable_batching, "Run like requests together.");
  app.add_option("--batching_parameters_file", flags.batching_parameters_file,
                 "The size of a batch, its timeout and its padding.")
      ->type_name("FILE");
  app.add_option("--monitoring_config_file", flags.monitoring_config_file,
                 "Turns Prometheus metrics on, at the REST port.")
      ->type_name("FILE");
  app.add_flag("--enable_serialization_as_tensor_content",
               flags.enable_serialization_as_tensor_content,
               "Send numbers as tensor_content over gRPC.");
}

void add_limit_flags(CLI::App& app, Flags& flags) {
  Limits& limits = flags.limits;
  add_number(app, "--max_request_bytes", limits.max_request_bytes, 1, INT_MAX,
             "The size of a request, also once it is decompressed.");
  add_number(app, "--max_reply_bytes", limits.max_reply_bytes, 1, INT_MAX, "The size of a reply.");
  add_number(app, "--max_run_bytes", limits.max_run_bytes, 0, 1e15,
             "The memory of one run; 0 is the machine's.");
  add_number(app, "--max_json_depth", limits.max_json_depth, 1, 1000,
             "How deeply a request's lists and objects may nest.");
  app.add_option("--max_concurrent_requests", flags.max_concurrent_requests,
                 "How many predictions run at once: 4 for each core, or 256 with batching.")
      ->type_name("N")
      ->check(within(1, 4096));
  add_number(app, "--max_queued_requests", flags.max_queued_requests, 0, 1e6,
             "How many more may wait.");
  add_number(app, "--threads,--tensorflow_intra_op_parallelism,--tensorflow_session_parallelism",
             flags.threads, 0, 1024, "The threads of one run; 0 is one for each core.");
  add_number(app, "--shutdown_timeout_seconds", flags.shutdown_timeout_seconds, 0, kMostSeconds,
             "How long the requests in flight may take after SIGTERM.");
}

void check(const Flags& flags) {
  if (flags.model_base_path.empty() && flags.model_config_file.empty()) {
    throw UsageError("Say what to serve, with --model_base_path or --model_config_file.");
  }
  if (flags.port == flags.rest_api_port && (flags.port != 0 || flags.grpc_socket_path.empty())) {
    throw UsageError(
        to_string("--port and --rest_api_port must differ, but both are ", flags.port, "."));
  }
  if (flags.host.empty()) throw UsageError("--host is empty. For every address, use 0.0.0.0.");
  const bool names_a_model =
      !flags.model_base_path.empty() || flags.model_name != Flags().model_name;
  if (!flags.model_config_file.empty() && names_a_model) {
    log_line("--model_base_path and --model_name have no effect with --model_config_file.");
  }
  if (flags.model_config_file.empty() && flags.model_config_file_poll_wait_seconds > 0) {
    log_line("--model_config_file_poll_wait_seconds has no effect without --model_config_file.");
  }
  if (!flags.enable_batching && !flags.batching_parameters_file.empty()) {
    log_line("--batching_parameters_file has no effect without --enable_batching.");
  }
  if (flags.rest_api_port == 0 && !flags.monitoring_config_file.empty()) {
    log_line("--monitoring_config_file has no effect without --rest_api_port.");
  }
}

}  // namespace

std::optional<Flags> parse_flags(int argc, char** argv) {
  Flags flags;
  int64_t timeout_in_ms = flags.http.timeout.count();

  CLI::App app("Serves SavedModels to TensorFlow Serving's clients.", "runnel serve");
  app.set_version_flag("--version", "runnel " RUNNEL_VERSION);
  app.footer(kExamples);
  // A wrapper script's flags can then be overridden, as with TensorFlow Serving.
  app.option_defaults()->take_last();
  add_model_flags(app, flags);
  app.add_option("--host", flags.host, "The address to listen on. There is no authentication.")
      ->type_name("ADDRESS")
      ->capture_default_str();
  add_number(app, "--port", flags.port, 0, 65535, "For gRPC; 0 is none.");
  add_number(app, "--rest_api_port", flags.rest_api_port, 0, 65535, "For REST; 0 is none.");
  add_number(app, "--rest_api_timeout_in_ms", timeout_in_ms, 1, 1000 * kMostSeconds,
             "How long a REST request may take to arrive and be answered.");
  add_number(app, "--rest_api_max_connections", flags.http.max_connections, 1, 1e5,
             "How many REST clients may be connected.");
  app.add_option("--grpc_socket_path", flags.grpc_socket_path, "A Unix socket for gRPC too.")
      ->type_name("PATH");
  add_answer_flags(app, flags);
  add_limit_flags(app, flags);

  std::vector<const char*> arguments(argv, argv + argc);
  std::erase_if(arguments, has_no_effect);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  flags.http.timeout = std::chrono::milliseconds(timeout_in_ms);
  if (flags.max_concurrent_requests == 0) {
    flags.max_concurrent_requests = flags.enable_batching
                                        ? kRequestsWhenBatching
                                        : kRequestsPerCore * internal::available_cores();
  }
  check(flags);
  return flags;
}

}  // namespace runnel::tools
