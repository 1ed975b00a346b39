// Tensors, graphs, sessions, custom ops and gradients, as release 0.1.0 has them.
#include <atomic>
#include <chrono>
#include <sstream>
#include <type_traits>

#include "expect.h"
#include "runnel/core/attrs.h"
#include "runnel/core/buffer.h"
#include "runnel/core/data.h"
#include "runnel/core/device.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/dtype.h"
#include "runnel/core/error.h"
#include "runnel/core/graph.h"
#include "runnel/core/node.h"
#include "runnel/core/op.h"
#include "runnel/core/operand.h"
#include "runnel/core/resources.h"
#include "runnel/core/scopes.h"
#include "runnel/core/shape.h"
#include "runnel/core/tensor.h"
#include "runnel/core/value.h"
#include "runnel/core/warnings.h"
#include "runnel/inspect/dot.h"
#include "runnel/inspect/gradient_checker.h"
#include "runnel/inspect/gradient_report.h"
#include "runnel/ops/add_op.h"
#include "runnel/ops/backward.h"
#include "runnel/ops/basic.h"
#include "runnel/ops/custom_gradient.h"
#include "runnel/ops/elementwise.h"
#include "runnel/ops/gather.h"
#include "runnel/ops/gradients.h"
#include "runnel/ops/reductions.h"
#include "runnel/ops/slices.h"
#include "runnel/ops/variables.h"
#include "runnel/runtime/profiler.h"
#include "runnel/runtime/session.h"

namespace {

void tensors() {
  static_assert(rn::dtype_of<float> == rn::float32 && rn::size_of(rn::DType::int64) == 8);
  static_assert(rn::is_number(rn::uint8) && !rn::is_number(rn::boolean) && rn::Element<bool>);
  static_assert(rn::is_float(rn::float64) && rn::is_index(rn::int32));
  expect(rn::name_of(rn::string) == "string");

  const rn::Shape partial = {rn::unknown, 3};
  expect(partial.has_rank() && !partial.is_known() && partial.compatible_with({2, 3}));
  expect(partial.merge({2, rn::unknown}) == rn::Shape{2, 3} && !rn::Shape::any().has_rank());
  expect((partial.slice(1) + rn::Shape{4}).num_elements() == 12);

  const rn::Tensor matrix = {{1.f, 2.f, 3.f}, {4.f, 5.f, 6.f}};
  rn::Tensor copy = matrix;
  copy.mutable_values<float>()[0] = 9;
  expect(matrix.data<float>()[0] == 1 && copy != matrix && matrix.byte_size() == 24);
  expect(matrix.row(1).to_vector<float>() == std::vector<float>{4, 5, 6});
  expect(matrix.reshaped({3, 2}).rows(1, 3).dim(0) == 2 && matrix.clone() == matrix);
  const int32_t numbers[] = {1, 2};
  expect(rn::Tensor::view(numbers, {2}).data<int32_t>() == numbers && rn::Tensor("a").rank() == 0);
  expect(rn::format_values(rn::Tensor::zeros(rn::int32, {2})) == "[0, 0]");
  expect(rn::dispatch(rn::int64, []<class T>() { return sizeof(T); }) == 8);

  const rn::Data sparse = rn::SparseTensor({{0, 1}}, {7.f}, {1, 2});
  expect(sparse.is<rn::SparseTensor>());
  expect_near(sparse.sparse().to_dense(), {0, 7});
  expect_near(rn::IndexedSlices({1, 1}, {2.f, 3.f}, {2}).to_dense(), {0, 5});
  expect_near(rn::RaggedTensor::from_rows<float>({{1, 2}, {3}}).row_splits()[0], {0, 2, 3});
}

bool takes_bool(bool flag) { return flag; }
bool are_both_present(const rn::Value& a, const rn::Value& b) { return a && b; }
bool is_absent(const rn::Value& value) { return !value; }

// In C++, a value is true unless it is None.
void values_as_conditions() {
  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float32, {});
  const rn::Variable unused = graph.variable("unused", 1.f);
  const std::vector<rn::Value> grads = rn::gradients(x * x, {x, unused});
  const rn::Value& grad = grads[0];
  const rn::Value& none = grads[1];

  int count = 0;
  if (grad) ++count;
  if (!none) ++count;
  if (grad && !none) ++count;
  if (none || grad) ++count;
  if (unused && grad && x) ++count;
  if (!grad) count = -9;
  if (grad && none) count = -9;
  if (!grad || !unused) count = -9;
  expect(count == 5);

  bool both = grad && x;
  const bool either = none || rn::Value();
  expect(both && !either);
  both = grad && none;
  expect(!both && takes_bool(!none) && takes_bool(!!grad) && static_cast<bool>(grad));
  expect(are_both_present(grad, x) && !are_both_present(none, x) && is_absent(none));
  expect((grad ? 1 : 2) == 1 && (!grad ? 1 : 2) == 2);
  // The right side would throw, were it evaluated.
  expect(!(none && none.dtype() == rn::float32) && (!none || none.dtype() == rn::float32));
  expect(grad.is_dense() && none.kind() == rn::Value::Kind::none && !none.has_value());
}

void sessions() {
  static_assert(std::is_aggregate_v<rn::Passes> && std::is_aggregate_v<rn::SessionOptions>);
  const rn::Passes by_position = {true, false, true, false, true, false,
                                  true, false, true, false, true};
  expect(by_position.fold_constants && !by_position.merge_duplicates && by_position.skip_copies);
  expect(!by_position.sink_gathers && by_position.hoist_invariants && !by_position.batch_matmuls);
  expect(by_position.tune_matmuls && !by_position.scalar_loops && by_position.fuse_elementwise);
  expect(!by_position.overlap_loops && by_position.split_batches);
  const rn::Passes by_name = {
      .fold_constants = false, .scalar_loops = false, .fuse_elementwise = false};
  expect(by_name.skip_copies && !rn::Passes::none().split_batches);

  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float32, {rn::unknown});
  const rn::Value y = rn::reduce_sum(rn::exp(x) * 2);
  rn::Profiler profiler({.traced_calls = 5});
  const rn::RunOptions limits = {.timeout = std::chrono::seconds(600),
                                 .is_cancelled = [] { return false; },
                                 .max_bytes = 1 << 26};
  for (const rn::SessionOptions& options :
       {rn::SessionOptions{}, rn::SessionOptions{2, by_position, nullptr},
        rn::SessionOptions{.passes = by_name},
        rn::SessionOptions{.threads = 1, .passes = rn::Passes::none(), .profiler = &profiler}}) {
    rn::Session session(graph, options);
    const rn::Results results = session.run({y, x}, {{x, {0.f, 0.f}}}, limits).value();
    expect(results.size() == 2 && results[0].scalar<float>() == 4 && results.peak_bytes() >= 0);
    expect(absl::IsInvalidArgument(session.run(y).status()) && &session.graph() == &graph);
    const rn::RunOptions cancelled = {std::nullopt, [] { return true; }, 0};
    expect(absl::IsCancelled(session.run(y, {{x, {1.f, 2.f}}}, cancelled).status()));
  }
  const std::vector<rn::OpCost> costs = profiler.by_op();
  expect(!costs.empty() && costs[0].calls > 0 && !profiler.by_node()[0].node.empty());
  expect(profiler.chrome_trace().find("Exp") != std::string::npos);
}

void scopes_and_errors() {
  rn::Graph graph;
  {
    const rn::VariableScope scope(graph, "layer", rn::Reuse::automatic);
    expect(graph.variable("w", 1.f, {.trainable = false}).name() == "layer/w");
  }
  const rn::Variable w = graph.variables()[0];
  const rn::NameScope scope(graph, "outer");
  const rn::ControlDependencies after(graph, {rn::assign_add(w, 2)});
  const rn::Value read = rn::identity(w.read_value(), "read");
  expect(read.name() == "outer/read:0" && graph.trainable_variables().empty());
  rn::Session session(graph);
  run(session, w.initializer());
  expect_near(run(session, read)[0].tensor(), {3});

  bool was_refused = false;
  try {
    rn::add(graph.zeros({2}), graph.ones({3}));
  } catch (const rn::Error& error) {
    was_refused = absl::IsInvalidArgument(error.status()) && error.line().number > 0;
  }
  expect(was_refused);
}

rn::Types like_input(const rn::Node& node) {
  const rn::Type& x = node.input(0);
  rn::require_float(x.dtype);
  return {{x.dtype, x.shape}};
}

void compute_cube(rn::KernelContext& context) {
  rn::Tensor x = context.device().own(context.take(0));
  rn::dispatch_float(x.dtype(), [&]<class T>() {
    T* elements = x.mutable_data<T>();
    context.device().parallel_for(x.size(), 2, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) elements[i] *= elements[i] * elements[i];
    });
  });
  context.output() = std::move(x);
}

void cube_gradient(rn::Backward& backward) {
  if (!backward.needs(0) || !backward.raw_grad()) return;
  const rn::Value x = backward.input(0);
  backward.add(0, rn::sum_to_shape_of(backward.grad() * 3 * rn::square(x), x));
}

// Adds the attribute `step` to its input, once for each run so far.
rn::Kernel bind_drift(const rn::Node& node, rn::Resources& resources) {
  auto& runs = resources.get<std::atomic<int>>(node.name);
  return [&runs, step = node.attr<double>("step")](rn::KernelContext& context) {
    context.device().stop_if_interrupted();
    context.output() = context.device().allocate(rn::float64, {});
    *context.output().mutable_data<double>() = context.input(0).scalar<double>() + step * ++runs;
  };
}

const rn::OpDef kCube = {
    .name = "Cube", .infer = like_input, .compute = compute_cube, .gradient = cube_gradient};
const rn::OpDef kDrift = {"Drift",    rn::Effect::writes, like_input, nullptr,
                          bind_drift, rn::no_gradient,    nullptr};

void custom_ops() {
  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float64, {});
  const rn::Value cube = rn::add_op(kCube, {x});
  const rn::Attrs attrs = {{"step", 0.5}, {"label", "slow"}, {"count", 3}};
  const rn::Value drift = rn::add_op_with_outputs(kDrift, {x}, attrs)[0];
  const rn::Value reversed =
      rn::custom_gradient(cube, {cube}, [](const rn::Value& grad) { return -grad; });
  const rn::Node& node = *drift.output().node;
  expect(node.op == &kDrift && node.input_count() == 1 && node.inputs[0] == x.output());
  expect(node.attr<int64_t>("count") == 3 && *node.find_attr<std::string>("label") == "slow");

  rn::Session session(graph);
  const rn::Value slope = rn::gradients(cube, x)[0];
  expect_near(run(session, rn::gradients(slope, x), {{x, 2.0}})[0].tensor(), {12});
  expect_near(run(session, rn::gradients(reversed, x), {{x, 1.0}})[0].tensor(), {-3});
  expect_near(run(session, drift, {{x, 1.0}})[0].tensor(), {1.5});
  expect_near(run(session, drift, {{x, 1.0}})[0].tensor(), {2});
  const rn::GradientCheck check =
      rn::check_gradients(session, cube, x, {{x, 0.5}}, {.step = 1e-5}).value();
  expect(check.error < 1e-6);
}

void sparse_gradients() {
  rn::Graph graph;
  const rn::Value table = graph.placeholder("table", rn::float32, {rn::unknown, 1});
  const rn::Value y = rn::reduce_sum(rn::gather(rn::tanh(table), {1, 1}));
  const rn::WarningCapture capture(graph);
  expect(rn::gradients(y, table)[0].is_dense() && capture.warnings().size() == 1);
  expect(capture.warnings()[0].kind == rn::Warning::Kind::dense_gradient_of_unknown_shape);
  const rn::Value kept = rn::gradients(y, table, {}, {.keep_sparse = true})[0];
  expect(kept.is_slices());
  rn::Session session(graph);
  const rn::Tensor zeros = rn::Tensor::zeros(rn::float32, {2, 1});
  expect_near(run(session, rn::densify(kept), {{table, zeros}})[0].tensor(), {0, 2});

  const rn::GradientReport report = rn::explain_gradients(y, table);
  expect(report.conversions.size() == 1 && report.conversions[0].warns);
  expect(report.conversions[0].cause == rn::GradientReport::Conversion::Cause::op);
  expect(rn::to_string(report).find("Tanh") != std::string::npos);
  expect(rn::to_dot(y, report, {.scope_depth = 1}).find("digraph") != std::string::npos);
}

}  // namespace

int main() {
  tensors();
  values_as_conditions();
  sessions();
  scopes_and_errors();
  custom_ops();
  sparse_gradients();
}
