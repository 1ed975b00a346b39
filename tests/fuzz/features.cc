// An input is a WAV file, a tf.Example, a vocabulary file or an einsum equation.
#include "runnel/io/features.h"

#include <cmath>

#include "runnel/io/files.h"
#include "runnel/io/model.h"
#include "runnel/runnel.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

// Runs what `build` makes of a string, and gives any results to `check`.
void run_on(const std::string& text, absl::FunctionRef<Values(const Value&)> build,
            absl::FunctionRef<void(const Results&)> check) {
  require_explained(internal::catching<absl::Status>([&] {
    Graph graph;
    const Value input = graph.placeholder("input", string, {});
    const Values fetches = build(input);
    Session session(graph, {.threads = 1});
    const auto results = session.run(fetches, {{input, Tensor(text)}}, small_run());
    if (results.ok()) check(*results);
    return results.status();
  }));
}

std::string vocabulary_graph(int key_index) {
  const auto attr = [](const char* key, const std::string& value) {
    return to_string("attr { key: '", key, "' value { ", value, " } } ");
  };
  return to_string(
      "node { name: 'path' op: 'Placeholder' ", attr("dtype", "type: DT_STRING"), "}",
      "node { name: 'table' op: 'HashTableV2' ", attr("key_dtype", "type: DT_STRING"),
      attr("value_dtype", "type: DT_INT64"), "}",
      "node { name: 'fill' op: 'InitializeTableFromTextFileV2' input: ['table', 'path'] ",
      attr("key_index", to_string("i: ", key_index)),
      attr("value_index", key_index < 0 ? "i: -1" : "i: 1"), "}",
      "node { name: 'size' op: 'LookupTableSizeV2' input: ['table', '^fill'] }");
}

}  // namespace

void check_wav(const std::string& input) {
  run_on(
      input, [](const Value& bytes) { return Values{decode_wav(bytes).samples}; },
      [&](const Results& results) {
        require(2 * results[0].tensor().size() <= std::ssize(input), "Samples were made up.");
      });
}

void check_example(const std::string& input) {
  const std::map<std::string, Feature> features = {{"f", {float32, Shape{2}, Tensor({0.f, 1.f})}},
                                                   {"i", {int64, std::nullopt}},
                                                   {"s", {string, std::nullopt}}};
  run_on(
      input,
      [&](const Value& bytes) {
        const auto parsed = parse_example(stack({bytes, bytes}), features);
        return Values{parsed.at("f"), parsed.at("i"), parsed.at("s")};
      },
      [](const Results& results) {
        for (const Tensor& rows : {results[0].tensor(), results[1].sparse().to_dense(),
                                   results[2].sparse().to_dense()}) {
          require_identical(rows.row(0), rows.row(1));
        }
      });
}

void check_vocabulary(const std::string& input) {
  const Tensor path(scratch_file("vocabulary", input));
  for (const int key_index : {-2, 0}) {
    const Model model =
        Model::load(scratch_file("table.pbtxt", vocabulary_graph(key_index))).value();
    Session session(model.graph(), {.threads = 1});
    require_explained(
        session.run(*model.tensor("size"), {{*model.tensor("path"), path}}, small_run()).status());
  }
}

// The operands are ones, with axes of size 2, so each element of the result is a power of 2, or
// the 0 beside a diagonal.
void check_einsum(const std::string& input) {
  run_on(
      input,
      [&](const Value& text) {
        std::vector<Shape> shapes(1);
        for (const char letter : input.substr(0, input.find('-'))) {
          if (letter == ',') shapes.emplace_back();
          if (letter != ',' && letter != ' ') shapes.back().push_back(2);
        }
        std::vector<Value> operands;
        operands.reserve(shapes.size());
        for (const Shape& shape : shapes) {
          operands.push_back(text.graph().constant(Tensor::zeros(float64, shape)) + 1);
        }
        return Values{einsum(input, operands)};
      },
      [](const Results& results) {
        for (const double sum : results[0].values<double>()) {
          int exponent = 0;
          require(sum == 0 || std::isinf(sum) || std::frexp(sum, &exponent) == 0.5, "A sum is ",
                  sum);
        }
      });
}

}  // namespace runnel::fuzz
