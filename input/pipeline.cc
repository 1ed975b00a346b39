#include "runnel/input/pipeline.h"

#include <algorithm>

#include "runnel/core/graph_state.h"
#include "runnel/input/queue_runner.h"
#include "runnel/ops/array/debug.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/serialize_sparse.h"
#include "runnel/ops/state/random.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

constexpr int kMostThreads = 1024;

void require_top_level(Graph& graph, std::string_view stage) {
  if (Access::state(graph).block == Access::state(graph).root) return;
  refuse(graph, stage,
         "A stage of an input pipeline cannot be built inside a while_loop or cond, as its runner "
         "works on other threads. Fill a queue outside, and dequeue from it inside.");
}

// An operation that fails with OUT_OF_RANGE once it has run `num_epochs` times.
Value count_epoch(Graph& graph, int64_t num_epochs) {
  internal::GraphState& state = Access::state(graph);
  const NameScope scope(graph, "limit_epochs");
  // The name scope is unique, so that pipelines never share a counter.
  const internal::Override variable_scope(state.variable_scope, state.name_scope);
  const internal::Override reuse(state.reuse, Reuse::no);
  return internal::count_up_to(local_variable(graph, "epochs", Tensor(int64_t{0})), num_epochs);
}

Value as_value(Graph& graph, std::string_view stage, const Operand& operand) {
  return operand.graph() != nullptr ? dense_input(stage, operand) : graph.constant(operand);
}

Queue add_producer(std::string_view stage, Value rows, const ProducerOptions& options) {
  Graph& graph = rows.graph();
  require_top_level(graph, stage);
  const std::string no_rows =
      to_string(stage, " requires a non-null input tensor, but its list is empty.");
  if (rows.shape().rank() == 0) refuse(graph, stage, "Expected a list, but got a scalar.");
  if (rows.shape().dim(0) == 0) refuse(graph, stage, no_rows);
  if (options.num_epochs && *options.num_epochs < 1) {
    refuse(graph, stage, to_string("num_epochs must be > 0 not ", *options.num_epochs, "."));
  }
  const NameScope scope(graph, "input_producer");
  Queue queue =
      fifo_queue(graph, options.capacity, {rows.dtype()}, {.shapes = {rows.shape().slice(1)}});
  std::vector<Value> checks = {assert_that(dim(rows, 0) > 0, {no_rows})};
  if (options.num_epochs) checks.push_back(count_epoch(graph, *options.num_epochs));
  if (options.shuffle) rows = random_shuffle(rows, options.seed);
  const ControlDependencies after(graph, checks);
  add_queue_runner(queue, queue.enqueue_many({rows}));
  return queue;
}

Graph& graph_of(std::string_view stage, const Operands& tensors, SourceLine line) {
  for (const Operand& tensor : tensors) {
    if (tensor.graph() == nullptr) continue;
    Access::state(*tensor.graph()).set_line(line);
    return *tensor.graph();
  }
  throw Error(absl::InvalidArgumentError("Expected at least one Value to batch.")).at(stage, line);
}

// What `batch` and `shuffle_batch` share: all but the kind of queue.
class Batcher {
 public:
  Batcher(std::string_view stage, const Operands& tensors, const BatchOptions& options,
          SourceLine line)
      : stage_(stage),
        tensors_(tensors),
        options_(options),
        graph_(graph_of(stage, tensors, line)),
        scope_(graph_, std::string(stage)) {
    require_top_level(graph_, stage);
    if (options.num_threads < 1 || options.num_threads > kMostThreads) {
      refuse(graph_, stage,
             to_string("num_threads must be in [1, ", kMostThreads, "], but is ",
                       options.num_threads, "."));
    }
    for (const Operand& tensor : tensors) add(tensor);
  }

  Graph& graph() const { return graph_; }
  const std::vector<DType>& dtypes() const { return dtypes_; }
  const std::vector<Shape>& shapes() const { return shapes_; }

  std::vector<Value> batches_from(const Queue& queue, const Operand& batch_size) const {
    const Value size = as_value(graph_, stage_, batch_size);
    if (const auto known = size.output().type().as_index(); known && *known < 1) {
      refuse(graph_, stage_, to_string("batch_size must be positive, but is ", *known, "."));
    }
    const Value enqueue =
        options_.enqueue_many ? queue.enqueue_many(dense_) : queue.enqueue(dense_);
    std::vector<Value> batches =
        options_.allow_smaller_final_batch ? queue.dequeue_up_to(size) : queue.dequeue_many(size);
    for (size_t i = 0; i < batches.size(); ++i) {
      const Value& given = tensors_[i].value();
      if (!given.is_sparse()) continue;
      const Shape shape = (options_.enqueue_many ? Shape() : Shape{unknown}) + given.shape();
      batches[i] = deserialize_many_sparse(batches[i], given.dtype(), shape.rank());
    }
    add_queue_runner(queue, std::vector(options_.num_threads, enqueue));
    return batches;
  }

 private:
  // A sparse example passes through the queue as three strings.
  void add(const Operand& tensor) {
    const bool many = options_.enqueue_many;
    const Value value = !tensor.value().is_sparse() ? as_value(graph_, stage_, tensor)
                        : many                      ? serialize_many_sparse(tensor)
                                                    : serialize_sparse(tensor);
    if (many && value.shape().rank() == 0) {
      refuse(graph_, stage_,
             to_string("With enqueue_many each tensor needs a first axis, but got ", value, "."));
    }
    const Shape shape = value.shape().slice(many ? 1 : 0);
    if (options_.dynamic_pad ? !shape.has_rank() : !shape.is_known()) {
      refuse(graph_, stage_,
             to_string("All shapes must be fully defined, but an example of ", value,
                       " has the shape ", shape, ". Use ensure_shape, or batch with dynamic_pad, ",
                       "which needs only the rank."));
    }
    dense_.push_back(value);
    dtypes_.push_back(value.dtype());
    shapes_.push_back(shape);
  }

  std::string_view stage_;
  const Operands& tensors_;
  BatchOptions options_;
  Graph& graph_;
  NameScope scope_;
  std::vector<Value> dense_;
  std::vector<DType> dtypes_;
  std::vector<Shape> shapes_;
};

}  // namespace

Queue input_producer(Graph& graph, const Operand& rows, const ProducerOptions& options,
                     SourceLine line) {
  Access::state(graph).set_line(line);
  return add_producer("input_producer", as_value(graph, "input_producer", rows), options);
}

Queue string_input_producer(Graph& graph, const Operand& strings, const ProducerOptions& options,
                            SourceLine line) {
  constexpr std::string_view kStage = "string_input_producer";
  Access::state(graph).set_line(line);
  const Value list = as_value(graph, kStage, strings);
  const bool is_empty = list.shape().num_elements() == 0;  // Empty braces have no dtype.
  if (list.dtype() != string && !is_empty) {
    refuse(graph, kStage, to_string("Expected strings, but got ", list, "."));
  }
  return add_producer(kStage, reshape(list, {-1}), options);
}

std::vector<Value> batch(const Operands& tensors, const Operand& batch_size,
                         const BatchOptions& options, SourceLine line) {
  const Batcher batcher("batch", tensors, options, line);
  const auto make_queue = options.dynamic_pad ? padding_fifo_queue : fifo_queue;
  return batcher.batches_from(make_queue(batcher.graph(), options.capacity, batcher.dtypes(),
                                         {.shapes = batcher.shapes()}, line),
                              batch_size);
}

std::vector<Value> shuffle_batch(const Operands& tensors, const Operand& batch_size,
                                 const ShuffleBatchOptions& options, SourceLine line) {
  constexpr int64_t kDefaultSlack = 1024;
  const Batcher batcher("shuffle_batch", tensors,
                        {.num_threads = options.num_threads,
                         .enqueue_many = options.enqueue_many,
                         .allow_smaller_final_batch = options.allow_smaller_final_batch},
                        line);
  // A min_after_dequeue out of this range is refused with the queue.
  const int64_t held = std::clamp<int64_t>(options.min_after_dequeue, 0, INT32_MAX);
  const Queue queue = random_shuffle_queue(
      batcher.graph(), options.capacity.value_or(held + kDefaultSlack), options.min_after_dequeue,
      batcher.dtypes(), {.shapes = batcher.shapes(), .seed = options.seed});
  return batcher.batches_from(queue, batch_size);
}

}  // namespace runnel
