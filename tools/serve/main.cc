// runnel-serve, to which `runnel serve` hands over. Its main thread loads the models.
#include <semaphore.h>

#include <csignal>
#include <ctime>

#include "absl/strings/str_join.h"
#include "runnel/tools/exit_status.h"
#include "runnel/tools/serve/catalog.h"
#include "runnel/tools/serve/flags.h"
#include "runnel/tools/serve/messages.h"

namespace runnel::tools {
namespace {

sem_t stop_requested;

// After the first of each, the default action is back: a second one ends the process at once.
void catch_stop_signals() {
  sem_init(&stop_requested, 0, 0);
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { sem_post(&stop_requested); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
}

// False if the time comes first.
bool wait_for_stop_signal(Clock::time_point until) {
  const int64_t nanoseconds = std::chrono::nanoseconds(until.time_since_epoch()).count();
  const timespec time = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  return sem_clockwait(&stop_requested, CLOCK_MONOTONIC, &time) == 0;
}

Clock::time_point after(double seconds) {
  return Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
}

Clock::time_point next_poll(double wait_seconds) {
  return wait_seconds > 0 ? after(wait_seconds) : Clock::time_point::max();
}

std::vector<ModelConfig> read_configs(const Flags& flags) {
  if (!flags.model_config_file.empty()) return read_config_file(flags.model_config_file);
  return {{.name = flags.model_name, .base_path = flags.model_base_path}};
}

CatalogOptions catalog_options(const Flags& flags) {
  CatalogOptions options = {.session = {.threads = flags.threads}, .limits = flags.limits};
  options.warm_up_repeats =
      flags.enable_model_warmup ? std::max(flags.num_request_iterations_for_warmup, 1) : 0;
  if (flags.enable_batching) options.batching = read_batching_file(flags.batching_parameters_file);
  return options;
}

// Follows the folders and the config file until a signal comes.
void keep_current(const Flags& flags, std::vector<ModelConfig> configs, Catalog& catalog) {
  Clock::time_point next_scan = next_poll(flags.file_system_poll_wait_seconds);
  Clock::time_point next_reading = next_poll(flags.model_config_file_poll_wait_seconds);
  absl::Status last_outcome;
  while (!wait_for_stop_signal(std::min(next_scan, next_reading))) {
    if (Clock::now() >= next_reading) {
      const auto latest = guarded<std::vector<ModelConfig>>([&] {
        std::vector<ModelConfig> read = read_configs(flags);
        if (read != configs) catalog.configure(read);
        return read;
      });
      if (latest.ok()) {
        configs = *latest;
      } else if (latest.status() != last_outcome) {
        log_line("Keeping the previous config: " + with_code(latest.status()));
      }
      last_outcome = latest.status();
      next_reading = next_poll(flags.model_config_file_poll_wait_seconds);
    }
    if (Clock::now() >= next_scan) {
      catalog.refresh();
      next_scan = next_poll(flags.file_system_poll_wait_seconds);
    }
  }
}

void serve(const Flags& flags) {
  std::signal(SIGPIPE, SIG_IGN);
  const std::vector<ModelConfig> configs = read_configs(flags);
  const std::string metrics_path = read_monitoring_file(flags.monitoring_config_file);
  Catalog catalog(catalog_options(flags));
  catalog.configure(configs);
  catalog.require_available(/*may_be_empty=*/flags.file_system_poll_wait_seconds > 0);

  catch_stop_signals();
  const Service service = {catalog, flags.limits, flags.enable_serialization_as_tensor_content,
                           metrics_path};
  Workers workers(flags.max_concurrent_requests, flags.max_queued_requests, service.metrics);
  std::vector<std::unique_ptr<Transport>> transports;
  std::vector<std::string> addresses;
  if (const Address address = {flags.host, flags.port}; address.port != 0) {
    transports.push_back(serve_grpc(address.text(), service, workers));
    addresses.push_back("gRPC on " + address.text());
  }
  if (!flags.grpc_socket_path.empty()) {
    transports.push_back(serve_grpc("unix:" + flags.grpc_socket_path, service, workers));
    addresses.push_back("gRPC on " + flags.grpc_socket_path);
  }
  if (const Address address = {flags.host, flags.rest_api_port}; address.port != 0) {
    transports.push_back(serve_http(address, service, workers, flags.http));
    addresses.push_back("REST on " + address.text());
  }
  log_line("Serving " + absl::StrJoin(addresses, " and ") + ".");

  keep_current(flags, configs, catalog);
  const Clock::time_point deadline = after(flags.shutdown_timeout_seconds);
  for (const auto& transport : transports) transport->finish_by(deadline);
  log_line("Stopping, once the requests in flight are answered.");
}

}  // namespace
}  // namespace runnel::tools

int main(int argc, char** argv) {
  namespace tools = runnel::tools;
  return tools::exit_status_of([&] {
    if (const std::optional<tools::Flags> flags = tools::parse_flags(argc, argv)) {
      tools::serve(*flags);
    }
    return 0;
  });
}
