// Restores a variable from a checkpoint in the current folder, which takes all that runnel::io
// links.
#include <iostream>

#include "runnel/io/saver.h"
#include "runnel/runnel.h"

namespace rn = runnel;

int main() {
  rn::Graph graph;
  rn::Variable answer = graph.variable("answer", graph.constant(42.f));
  const rn::Saver saver(graph);

  rn::Session writer(graph);
  writer.run(rn::global_variables_initializer(graph)).value();
  rn::Session reader(graph);
  absl::Status status = saver.save(writer, "checkpoint");
  if (status.ok()) status = saver.restore(reader, "checkpoint");
  std::cout << "Restoring a checkpoint: " << status << '\n';
  return status.ok() && reader.run({answer}).value()[0].scalar<float>() == 42 ? 0 : 1;
}
