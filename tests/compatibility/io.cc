// runnel::io, as release 0.1.0 has it. It writes files in the current folder.
#include <fstream>
#include <sstream>

#include "expect.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/csv.h"
#include "runnel/io/model.h"
#include "runnel/io/npy.h"
#include "runnel/io/save_model.h"
#include "runnel/io/saver.h"
#include "runnel/io/text.h"
#include "runnel/runnel.h"

namespace {

void tensor_files() {
  const rn::Tensor tensor = {{1, 2}, {3, 4}};
  expect(rn::write_npy("tensor.npy", tensor).ok() && rn::read_npy("tensor.npy").value() == tensor);
  const rn::NamedTensors tensors = {{"a", tensor}, {"b", "text"}};
  expect(rn::write_checkpoint("tensors", tensors).ok());
  const rn::CheckpointReader reader = rn::CheckpointReader::open("tensors").value();
  expect(reader.keys().size() == 2 && reader.contains("b") && reader.read("a").value() == tensor);
}

void models() {
  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float32, {rn::unknown});
  const rn::Variable w = graph.variable("w", 2.f);
  const rn::Saver saver(graph);
  rn::Session first(graph);
  run(first, rn::assign(w, 3));
  expect(saver.save(first, "weights").ok());
  rn::Session second(graph);
  expect(saver.restore(second, "weights").ok());
  const rn::Signature scale = {.inputs = {{"x", x}}, .outputs = {{"y", x * w}}};
  expect(
      rn::save_model(second, "model", {{"serving_default", scale}}, {.extra_variables = {w}}).ok());
  expect(rn::save_graph_def("graph.pb", {{"y", x + 1}}).ok());

  const rn::Model model = rn::Model::load("model", {.checkpoint = "", .ops = {}}).value();
  rn::Session session(model.graph());
  expect(model.initialize(session).ok() && model.signatures().size() == 1);
  const rn::Signature signature = model.signature().value();
  const std::vector<rn::Feed> feeds = signature.feeds({{"x", rn::Tensor({1.f, 2.f})}}).value();
  expect_near(run(session, signature.outputs.at("y"), feeds)[0].tensor(), {3, 6});

  const rn::Model frozen = rn::Model::load("graph.pb").value();
  const rn::ModelSummary& summary = frozen.summary();
  expect(summary.placeholders.size() == 1 && summary.unsupported_ops.empty());
  expect(frozen.tensor("y:0").ok() && frozen.operation("y").ok() && !frozen.tensor("z:0").ok());
}

void tables() {
  const std::string text = "Length;Kind\n5,5;iris\n7;lily\n";
  std::istringstream stream(text);
  const rn::CsvFormat format = {"UTF-8", ';', ',', true, 0, false, false};
  rn::CsvReader reader = rn::CsvReader::open(stream, "flowers", {.format = format}).value();
  expect(reader.names().size() == 2 && reader.find("kind").value() == 1 && reader.next().value());
  expect(reader.number(0).value() == 5.5 && reader.text(1) == "iris" && !reader.place(0).empty());

  std::ofstream("flowers.csv") << text;
  rn::Graph graph;
  const std::vector<rn::Value> columns =
      rn::csv_source(rn::string_input_producer(graph, {"flowers.csv"}),
                     {{.name = "length"}, {.name = "kind", .classes = {"lily", "iris"}}},
                     {.keep_row = [](int64_t row) { return row == 0; }});
  const std::vector<rn::Value> batch = rn::batch(columns, 1, {.enqueue_many = true});
  rn::Session session(graph);
  rn::start_queue_runners(session);
  const rn::Results results = run(session, batch);
  expect_near(results[0].tensor(), {5.5});
  expect_near(results[1].tensor(), {1});

  expect(rn::folded(" É ") == "é" && rn::display_width("表") == 2);
  expect(rn::printable("a\n") == "a\\n" && rn::printable("abc", 2) == "ab...");
}

}  // namespace

int main() {
  tensor_files();
  models();
  tables();
}
