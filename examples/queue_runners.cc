// Runners must start after their pipeline is built.
//
// `start_queue_runners` starts the runners that the graph has at that moment. Called too early it
// starts none, and TensorFlow then waits for ever for the first batch. The next trap is to give
// that batch, a value of the graph, as a feed.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

// Batches of the file's two columns.
std::vector<rn::Value> read_batches(rn::Graph& graph, const std::string& path) {
  const rn::Queue files = rn::string_input_producer(graph, {path}, {.num_epochs = 50});
  const rn::Value line = rn::TextLineReader(graph, {.skip_header_lines = 1}).read(files).value;
  return rn::shuffle_batch(rn::decode_csv(line, {0.F, 0.F}), 30, {.min_after_dequeue = 100});
}

void show_the_traps(const std::string& path) {
  rn::Graph graph;
  rn::Session session(graph);
  rn::Coordinator coordinator;
  rn::start_queue_runners(session, coordinator);  // Too early.
  const std::vector<rn::Value> batch = read_batches(graph, path);
  std::cout << "The trap:\n" << session.run(batch).status().message() << "\n\n";

  const rn::Value x = graph.placeholder("x", rn::float32, {30});
  try {
    session.run(x * 2, {{x, batch[0]}}).IgnoreError();
  } catch (const rn::Error& error) {
    std::cout << "The next trap:\n" << error.what() << "\n\n";
  }
}

absl::Status train(const std::string& path) {
  // First build everything, with the batch wired into the model.
  rn::Graph graph;
  const std::vector<rn::Value> batch = read_batches(graph, path);
  const rn::Variable w = graph.variable("w", 0.F);
  const rn::Variable b = graph.variable("b", 0.F);
  const rn::Value loss = rn::reduce_mean(rn::square(w * batch[0] + b - batch[1]));
  const rn::Value step = rn::GradientDescentOptimizer(0.5).minimize(loss);

  // Then initialise, the epoch counter too, and only then start the runners.
  rn::Session session(graph);
  absl::Status status =
      session.run({rn::global_variables_initializer(graph), rn::local_variables_initializer(graph)})
          .status();
  rn::Coordinator coordinator;
  rn::start_queue_runners(session, coordinator);
  while (status.ok()) status = session.run(step).status();
  if (!absl::IsOutOfRange(status)) return status;  // That one only marks the end of the data.

  const rn::Results learned = session.run({w, b}).value();
  std::cout << "The fix:\n"
            << std::fixed << std::setprecision(2) << "w = " << learned[0].scalar<float>()
            << ", b = " << learned[1].scalar<float>() << '\n';
  return coordinator.join();
}

int main() {
  std::string path = std::filesystem::temp_directory_path() / "points-XXXXXX";
  close(mkstemp(path.data()));
  std::ofstream file(path);
  file << "x,y\n";
  for (int i = -100; i < 100; ++i) file << i / 100.0 << ',' << 2 * i / 100.0 + 1 << '\n';
  file.close();

  show_the_traps(path);
  const absl::Status status = train(path);
  std::filesystem::remove(path);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
