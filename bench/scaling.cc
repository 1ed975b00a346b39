// Whether ten times the input costs ten times the time and memory. Each figure comes from a process
// of its own, and memory is the growth of that process's peak resident size.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "runnel/io/checkpoint.h"
#include "runnel/io/csv.h"
#include "runnel/io/model.h"
#include "runnel/io/save_model.h"
#include "runnel/runnel.h"

namespace {

namespace rn = runnel;

void check(const absl::Status& status) {
  if (!status.ok()) throw rn::Error(status);
}

rn::Value chain(rn::Value y, int64_t ops) {
  const rn::Value x = y;
  for (int64_t i = 0; i < ops; ++i) y = i % 2 == 0 ? y * x : rn::tanh(y);
  return y;
}

const rn::Tensor kInput = {1.f, 2.f, 3.f, 4.f};

void differentiate_chain(const std::string& /*path*/, int64_t ops) {
  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float32, {4});
  check(rn::Session(graph).run(rn::gradients(chain(x, ops), x), {{x, kInput}}).status());
}

void save_chain(const std::string& path, int64_t ops) {
  rn::Graph graph;
  check(rn::save_graph_def(path, {{"y", chain(graph.placeholder("x", rn::float32, {4}), ops)}}));
}

void load_chain(const std::string& path, int64_t /*ops*/) {
  const rn::Model model = rn::Model::load(path).value();
  const rn::Value x = model.tensor("x").value(), y = model.tensor("y").value();
  check(rn::Session(model.graph()).run(y, {{x, kInput}}).status());
}

void differentiate_loop(const std::string& /*path*/, int64_t steps) {
  rn::Graph graph;
  const rn::Value x = rn::random_normal(graph, {steps, 8, 32}, 0, 1);
  const rn::Value w = rn::random_normal(graph, {32, 32}, 0, 0.1);
  const auto [count, state] =
      rn::while_loop([&](const rn::Value& i, const rn::Value&) { return i < steps; },
                     [&](const rn::Value& i, const rn::Value& h) {
                       return std::tuple{i + 1, rn::tanh(rn::gather(x, i) + rn::matmul(h, w))};
                     },
                     std::tuple{0, graph.zeros({8, 32})});
  check(rn::Session(graph).run(rn::gradients(state, {x, w})).status());
}

void write_csv(const std::string& path, int64_t rows) {
  std::ofstream file(path);
  file << "id,price,weight,name\n";
  for (int64_t i = 0; i < rows; ++i) {
    file << i << ',' << i % 977 << ".25,-" << i % 31 << ".5,\"item, " << i << "\"\n";
  }
}

void read_csv(const std::string& path, int64_t /*rows*/) {
  rn::CsvReader reader = rn::CsvReader::open(path).value();
  while (reader.next().value()) {
    for (int column = 0; column < 3; ++column) check(reader.number(column).status());
  }
}

void save_tensors(const std::string& path, int64_t count) {
  rn::NamedTensors tensors;
  for (int64_t i = 0; i < count; ++i) {
    tensors[rn::to_string("layer_", i)] = rn::Tensor::zeros(rn::float32, {100, 100});
  }
  check(rn::write_checkpoint(path, tensors));
}

void read_tensors(const std::string& path, int64_t /*count*/) {
  const rn::CheckpointReader reader = rn::CheckpointReader::open(path).value();
  rn::NamedTensors tensors;
  for (const std::string& key : reader.keys()) tensors[key] = reader.read(key).value();
}

using Step = void (*)(const std::string& path, int64_t size);

struct Workload {
  const char* name;
  int64_t usual_size;
  Step prepare, measured;
};

constexpr Workload kWorkloads[] = {
    {"Build, differentiate and run a chain of ops", 10'000, nullptr, differentiate_chain},
    {"Load, plan and run a GraphDef's nodes", 10'000, save_chain, load_chain},
    {"Differentiate the steps of a recurrence", 10'000, nullptr, differentiate_loop},
    {"Read a CSV file's rows", 200'000, write_csv, read_csv},
    {"Write a checkpoint's tensors of 40 kB", 1000, nullptr, save_tensors},
    {"Read them", 1000, save_tensors, read_tensors},
};

struct Cost {
  double seconds, megabytes;
};

Cost in_a_process(Step step, const std::string& path, int64_t size) {
  const auto start = std::chrono::steady_clock::now();
  if (fork() == 0) {
    if (step != nullptr) step(path, size);
    std::_Exit(0);
  }
  int status = 0;
  rusage usage{};
  if (wait4(-1, &status, 0, &usage) < 0 || status != 0) rn::fail("A measurement failed.");
  return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
          static_cast<double>(usage.ru_maxrss) * 1024 / 1e6};
}

// The quickest of three.
Cost measure(const Workload& workload, const std::string& path, int64_t size) {
  in_a_process(workload.prepare, path, size);
  Cost best = in_a_process(workload.measured, path, size);
  for (int i = 1; i < 3; ++i) {
    best.seconds = std::min(best.seconds, in_a_process(workload.measured, path, size).seconds);
  }
  best.megabytes -= in_a_process(nullptr, path, size).megabytes;
  return best;
}

}  // namespace

int main() {
  std::string folder = std::filesystem::temp_directory_path() / "runnel-scaling-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  std::puts(
      "| Work | Size | ms | MB | Ten times: ms | MB |\n| --- | --- | --- | --- | --- | --- |");
  for (const Workload& workload : kWorkloads) {
    const Cost usual = measure(workload, folder + "/usual", workload.usual_size);
    const Cost large = measure(workload, folder + "/large", 10 * workload.usual_size);
    std::printf("| %s | %lld | %.0f | %.0f | %.0f | %.0f |\n", workload.name,
                static_cast<long long>(workload.usual_size), usual.seconds * 1e3, usual.megabytes,
                large.seconds * 1e3, large.megabytes);
  }
  std::filesystem::remove_all(folder);
}
