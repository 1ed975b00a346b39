// Reads a CSV file of ten float columns once, in shuffled batches of 30, and prints the rows a
// second and the peak memory as JSON. compare_input.py runs it beside TensorFlow.
#include <chrono>
#include <fstream>
#include <iostream>
#include <string>

#include "runnel/runnel.h"

namespace {

namespace rn = runnel;

constexpr int kColumns = 10;
constexpr int kBatchSize = 30;
constexpr int kMinAfterDequeue = 10000;

// Unlike getrusage, this does not count the parent's memory from before the exec.
int64_t peak_kilobytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  int64_t kilobytes = 0;
  while (status >> word && word != "VmHWM:") continue;
  status >> kilobytes;
  return kilobytes;
}

rn::Value build(rn::Graph& graph, const std::string& path, bool by_blocks) {
  const rn::Queue files = rn::string_input_producer(graph, {path}, {.num_epochs = 1});
  const rn::TextLineReader reader(graph);
  const rn::Value text =
      (by_blocks ? reader.read_up_to(files, kBatchSize) : reader.read(files)).value;
  rn::Operands defaults;
  defaults.assign(kColumns, 0.F);
  return rn::shuffle_batch({rn::stack(rn::decode_csv(text, defaults), -1)}, kBatchSize,
                           {.capacity = kMinAfterDequeue + 3 * kBatchSize,
                            .min_after_dequeue = kMinAfterDequeue,
                            .enqueue_many = by_blocks,
                            .allow_smaller_final_batch = true})[0];
}

}  // namespace

int main(int argc, char** argv) {
  const std::string style = argc == 3 ? argv[2] : "";
  if (style != "read" && style != "read_up_to") {
    std::cerr << "usage: input_pipeline FILE read|read_up_to\n";
    return 2;
  }
  rn::Graph graph;
  const rn::Values batch = build(graph, argv[1], style == "read_up_to");
  rn::Session session(graph);
  absl::StatusOr<rn::Results> results = session.run(rn::local_variables_initializer(graph));

  const auto start = std::chrono::steady_clock::now();
  rn::start_queue_runners(session);
  int64_t rows = 0;
  while (results.ok() && (results = session.run(batch)).ok()) rows += (*results)[0].tensor().dim(0);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (!absl::IsOutOfRange(results.status())) {
    std::cerr << results.status() << '\n';
    return 1;
  }
  std::cout << R"({"rows": )" << rows << R"(, "seconds": )" << time.count()
            << R"(, "peak_kilobytes": )" << peak_kilobytes() << "}\n";
}
