// Loads a graph, differentiates it, and runs it with the passes and without.
//
// An input is a GraphDef, a saved_model.pb or, if it starts with a comment, a GraphDef as text. A
// placeholder is fed the tensor of its attribute "_fed", or else ones.
#include <algorithm>
#include <cmath>

#include "runnel/core/dispatch.h"
#include "runnel/io/files.h"
#include "runnel/io/model.h"
#include "runnel/io/model_file.h"
#include "runnel/io/op_signature.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/autodiff/gradients.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

constexpr size_t kMostFetches = 12;
constexpr int64_t kMostFedElements = 4096;
// In a larger graph, the rounding that a pass changes can grow without bound.
constexpr int kMostNodesCompared = 16;

// Its first field is a number, where a GraphDef's is a node.
bool is_saved_model(const std::string& input) { return input.starts_with('\x08'); }

Tensor fed_tensor(const proto::NodeDef& node, const Value& placeholder) {
  if (const proto::AttrValue* fed = internal::find_attr(node, "_fed")) {
    return internal::from_proto(fed->tensor());
  }
  Shape shape;
  for (const int64_t size : placeholder.shape()) shape.push_back(size == unknown ? 2 : size);
  if (shape.num_elements() > kMostFedElements) fail("It is too large to feed.");
  Tensor ones = Tensor::zeros(placeholder.dtype(), shape);
  if (!is_number(ones.dtype())) return ones;
  dispatch_number(ones.dtype(),
                  [&]<class T>() { std::fill_n(ones.mutable_data<T>(), ones.size(), T{1}); });
  return ones;
}

// Values that are not finite may differ, as the order of a sum decides which it gives.
bool are_near(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (!is_float(a.dtype())) return a == b;
  return dispatch_float(a.dtype(), [&]<class T>() {
    return std::equal(a.data<T>(), a.data<T>() + a.size(), b.data<T>(), [](double x, double y) {
      return !std::isfinite(x + y) || std::abs(x - y) <= 1e-2 * (1 + std::abs(x));
    });
  });
}

bool hit_a_limit(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsResourceExhausted(status);
}

class Trial {
 public:
  Trial(const Model& model, const proto::GraphDef& definition)
      : plain_(model.graph(), {.threads = 1, .passes = Passes::none()}),
        optimized_(model.graph(), {.threads = 1}),
        compares_values_(definition.node_size() <= kMostNodesCompared) {
    model.graph().on_warning(ignore_warning);
    for (const proto::NodeDef& node : definition.node()) add_source(model, node);
    for (const std::string& name : model.summary().last_nodes) add_fetches(model, name);
  }

  void restore(const Model& model) {
    for (Session* session : {&plain_, &optimized_}) {
      require_explained(model.initialize(*session));
    }
  }

  void run_and_differentiate(GradientOptions options) {
    if (!run(fetches_)) return;
    Values ys;
    for (const Value& y : fetches_) {
      if (y.is_dense() && is_float(y.dtype())) ys.push_back(y);
    }
    if (ys.empty() || sources_.empty()) return;
    try {
      run(gradients(ys, sources_, {}, options));
    } catch (const Error& error) {
      require_explained(error.status());
    }
  }

 private:
  void add_source(const Model& model, const proto::NodeDef& node) {
    const bool is_fed = node.op() == "Placeholder";
    if (!is_fed && node.op() != "Const") return;
    const absl::StatusOr<Value> source = model.tensor(node.name());
    if (!source.ok() || !source->is_dense()) return;
    if (is_float(source->dtype())) sources_.push_back(*source);
    try {
      if (is_fed) feeds_.emplace_back(*source, fed_tensor(node, *source));
    } catch (const Error& error) {
      require_explained(error.status());
    }
  }

  void add_fetches(const Model& model, const std::string& name) {
    for (int i = 0; fetches_.size() < kMostFetches; ++i) {
      absl::StatusOr<Value> fetch = model.tensor(to_string(name, ':', i));
      const bool is_last = !fetch.ok();
      if (is_last && i == 0) fetch = model.operation(name);
      if (fetch.ok()) fetches_.push_back(*fetch);
      if (is_last) return;
    }
  }

  // Returns whether both sessions ran to the end, and so still hold the same variables.
  bool run(const Values& fetches) {
    const absl::StatusOr<Results> expected = plain_.run(fetches, feeds_, small_run());
    require_explained(expected.status());
    if (absl::IsDeadlineExceeded(expected.status())) return false;
    const absl::StatusOr<Results> actual = optimized_.run(fetches, feeds_, small_run());
    require_explained(actual.status());
    if (!expected.ok() || hit_a_limit(actual.status())) return false;
    require(actual.ok(), "The passes add an error: ", actual.status());
    for (size_t i = 0; i < fetches.size(); ++i) {
      if (!fetches[i].is_dense()) continue;
      const Tensor& a = (*expected)[i].tensor();
      const Tensor& b = (*actual)[i].tensor();
      require(
          a.has_value() && a.dtype() == fetches[i].dtype() && a.shape().refines(fetches[i].shape()),
          "The result belies its type: ", fetches[i], " is ", a);
      require(!compares_values_ || are_near(a, b), "The passes change ", fetches[i], " from ", a,
              " to ", b);
    }
    return true;
  }

  Session plain_, optimized_;
  bool compares_values_;
  Values fetches_, sources_;
  std::vector<Feed> feeds_;
};

absl::StatusOr<Model> load(const std::string& path, bool with_variables) {
  if (with_variables) {
    for (const char* name : {"keras3_simple_rnn", "sparse_input"}) {
      const std::string prefix =
          case_path(to_string("models-", name, "/model/variables/variables"));
      absl::StatusOr<Model> model = Model::load(path, {.checkpoint = prefix});
      require_explained(model.status());
      if (model.ok()) return model;
    }
  }
  return Model::load(path);
}

// Joins a node to another one, or gives it the op of another that has as many inputs.
void rewire(google::protobuf::RepeatedPtrField<proto::NodeDef>& nodes, Random& random) {
  if (nodes.empty()) return;
  proto::NodeDef& node = nodes[random.below(nodes.size())];
  const proto::NodeDef& other = nodes[random.below(nodes.size())];
  if (random.one_in(6)) return node.add_input("^" + other.name());
  if (node.input().empty() || random.one_in(4)) return mutate_message(node, random);
  if (random.one_in(3)) {
    const auto [op, signature] = random.pick(internal::op_signatures());
    if (std::ssize(signature.inputs) == node.input_size()) return node.set_op(std::string(op));
  }
  std::string source = other.input().empty() ? other.name() : random.pick(other.input());
  node.set_input(random.below(node.input_size()), std::move(source));
}

void mutate_nodes(proto::GraphDef& graph, Random& random) {
  const int functions = graph.library().function_size();
  if (functions == 0 || random.one_in(3)) return rewire(*graph.mutable_node(), random);
  rewire(*graph.mutable_library()->mutable_function(random.below(functions))->mutable_node_def(),
         random);
}

}  // namespace

void check_graph(const std::string& input) {
  const char* name = input.starts_with('#') ? "graph.pbtxt" : "graph.pb";
  const std::string path = scratch_file(is_saved_model(input) ? "saved_model.pb" : name, input);
  const absl::StatusOr<Model> model = load(path, is_saved_model(input));
  require_explained(model.status());
  if (!model.ok()) return;
  Trial trial(*model, internal::ModelFile(path).meta_graph->graph_def());
  if (is_saved_model(input)) trial.restore(*model);
  trial.run_and_differentiate({.keep_sparse = input.size() % 4 == 0});
}

std::string mutate_graph(const std::string& input, Random& random) {
  proto::SavedModel model;
  proto::GraphDef bare;
  google::protobuf::Message* whole = &bare;
  if (is_saved_model(input)) whole = &model;
  if (random.one_in(20) || !internal::parse(input, *whole)) return mutate_bytes(input);
  whole->DiscardUnknownFields();
  if (random.one_in(2)) {
    mutate_message(*whole, random);
  } else {
    mutate_nodes(
        model.meta_graphs().empty() ? bare : *model.mutable_meta_graphs(0)->mutable_graph_def(),
        random);
  }
  return whole->SerializeAsString();
}

}  // namespace runnel::fuzz
