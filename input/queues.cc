#include "runnel/input/queues.h"

#include <limits>

#include "absl/container/inlined_vector.h"
#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/input/queue_state.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/state/random_key.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using internal::QueueSpec;
using internal::QueueState;

constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();

const QueueSpec& spec_of(const Node& node) { return *QueueSpec::of(*node.inputs[0].node); }

QueueState& state_of(const Node& node, Resources& resources) {
  return QueueState::of(spec_of(node), resources);
}

constexpr OpDef handle_op(std::string_view name) {
  return {.name = name, .infer = internal::infer_state_handle};
}

// Even an op that only looks at a queue counts as writing. Other threads change the queue, so no
// pass may merge two looks or take one out of a loop.
constexpr OpDef queue_op(std::string_view name, Types (*infer)(const Node&),
                         Kernel (*bind)(const Node&, Resources&)) {
  return {.name = name,
          .effect = Effect::writes,
          .infer = infer,
          .bind = bind,
          .gradient = no_gradient};
}

// Checks one tensor of an enqueue. With `count`, it holds many elements, and adds what it knows of
// their number.
void require_fit(const QueueSpec& spec, int component, const Shape& shape, int64_t* count) {
  if (count != nullptr) shape.require_rank_at_least(1, "each tensor of enqueue_many");
  const Shape& element = spec.shapes[component];
  if (count == nullptr ? !shape.compatible_with(element)
                       : !shape.slice(1).compatible_with(element) ||
                             !Shape{shape.dim(0)}.compatible_with({*count})) {
    fail("Shape mismatch in tuple component ", component, ". Expected ",
         count == nullptr ? element : Shape{*count} + element, ", got ", shape, ".");
  }
  if (count != nullptr && *count == unknown) *count = shape.dim(0);
}

template <bool kMany>
Types infer_enqueue(const Node& node) {
  const QueueSpec& spec = spec_of(node);
  if (node.input_count() - 1 != std::ssize(spec.dtypes)) {
    fail("An element of ", spec.title(), " has ", spec.dtypes.size(), " tensors, but ",
         node.input_count() - 1, " are given.");
  }
  int64_t count = unknown;
  for (int i = 0; i < std::ssize(spec.dtypes); ++i) {
    require_same(spec.dtypes[i], node.input(i + 1).dtype);
    require_fit(spec, i, node.input(i + 1).shape, kMany ? &count : nullptr);
  }
  return {};
}

template <bool kMany>
Kernel bind_enqueue(const Node& node, Resources& resources) {
  return [&state = state_of(node, resources)](KernelContext& c) {
    absl::InlinedVector<const Tensor*, 16> tensors;
    int64_t count = unknown;
    for (int i = 1; i < c.input_count(); ++i) {
      require_fit(state.spec(), i - 1, c.input(i).shape(), kMany ? &count : nullptr);
      tensors.push_back(&c.input(i));
    }
    state.enqueue(c.device(), {tensors.data(), tensors.size()}, count);
  };
}

Types element_types(const QueueSpec& spec, const Shape& batch) {
  Types types;
  for (size_t i = 0; i < spec.dtypes.size(); ++i) {
    types.emplace_back(spec.dtypes[i], batch + spec.shapes[i]);
  }
  return types;
}

Types infer_dequeue(const Node& node) { return element_types(spec_of(node), {}); }

Kernel bind_dequeue(const Node& node, Resources& resources) {
  return [&state = state_of(node, resources), outputs = node.output_count()](KernelContext& c) {
    QueueState::Dequeued element = state.dequeue(c.device(), 1, false);
    for (int i = 0; i < outputs; ++i) c.output(i) = element.table.take_only(i);
  };
}

template <bool kUpTo>
Types infer_dequeue_many(const Node& node) {
  const QueueSpec& spec = spec_of(node);
  for (const Shape& shape : spec.shapes) {
    if (spec.pads || shape.is_known()) continue;
    fail("DequeueMany and DequeueUpTo require the components to have specified shapes, but ",
         spec.title(), " has the shape ", shape, ". Give it shapes, or use padding_fifo_queue.");
  }
  const int64_t count = internal::requested_count(node.input(1), 0);
  return element_types(spec, {kUpTo ? unknown : count});
}

template <bool kUpTo>
Kernel bind_dequeue_many(const Node& node, Resources& resources) {
  return [&state = state_of(node, resources), outputs = node.output_count()](KernelContext& c) {
    auto [table, count] =
        state.dequeue(c.device(), internal::requested_count(c.input(1), 0), kUpTo);
    for (int i = 0; i < outputs; ++i) c.output(i) = table.take_stacked(i, count, c.device());
  };
}

Kernel bind_close(const Node& node, Resources& resources) {
  return [&state = state_of(node, resources), cancel = node.attr<bool>("cancel_pending_enqueues")](
             KernelContext& /*context*/) { state.close(cancel); };
}

template <DType kDType>
Types infer_scalar(const Node& /*node*/) {
  return {{kDType, {}}};
}

Kernel bind_size(const Node& node, Resources& resources) {
  return [&state = state_of(node, resources)](KernelContext& c) {
    Access::set_number(c.output(), static_cast<int32_t>(state.size()));
  };
}

Kernel bind_is_closed(const Node& node, Resources& resources) {
  return [&state = state_of(node, resources)](KernelContext& c) {
    Access::set_number(c.output(), state.is_closed());
  };
}

const OpDef kFifoQueue = handle_op("FIFOQueueV2");
const OpDef kPaddingFifoQueue = handle_op("PaddingFIFOQueueV2");
const OpDef kRandomShuffleQueue = handle_op("RandomShuffleQueueV2");
const OpDef kEnqueue = queue_op("QueueEnqueueV2", infer_enqueue<false>, bind_enqueue<false>);
const OpDef kEnqueueMany = queue_op("QueueEnqueueManyV2", infer_enqueue<true>, bind_enqueue<true>);
const OpDef kDequeue = queue_op("QueueDequeueV2", infer_dequeue, bind_dequeue);
const OpDef kDequeueMany =
    queue_op("QueueDequeueManyV2", infer_dequeue_many<false>, bind_dequeue_many<false>);
const OpDef kDequeueUpTo =
    queue_op("QueueDequeueUpToV2", infer_dequeue_many<true>, bind_dequeue_many<true>);
const OpDef kClose = queue_op("QueueCloseV2", internal::no_outputs, bind_close);
const OpDef kSize = queue_op("QueueSizeV2", infer_scalar<int32>, bind_size);
const OpDef kIsClosed = queue_op("QueueIsClosedV2", infer_scalar<boolean>, bind_is_closed);

void check(const QueueSpec& spec) {
  if (spec.capacity < 1 || spec.capacity > kMostElements) {
    fail("The capacity must be in [1, ", kMostElements, "], but is ", spec.capacity, ".");
  }
  if (spec.min_after_dequeue < 0) {
    fail("min_after_dequeue must not be negative, but is ", spec.min_after_dequeue, ".");
  }
  if (spec.min_after_dequeue >= spec.capacity) {
    fail("min_after_dequeue ", spec.min_after_dequeue, " must be < capacity ", spec.capacity,
         ", or the queue could never hold enough for a dequeue. Raise the capacity by a few ",
         "batches above it.");
  }
  if (spec.dtypes.empty()) fail("A queue needs at least one dtype.");
  if (spec.shapes.size() != spec.dtypes.size()) {
    fail("There are ", spec.dtypes.size(), " dtypes, but ", spec.shapes.size(), " shapes.");
  }
  for (const Shape& shape : spec.shapes) {
    if (spec.pads && !shape.has_rank()) fail("Padding needs shapes of known rank.");
    shape.num_elements();  // Throws if no tensor can be this large.
  }
}

Queue add_queue(Graph& graph, const OpDef& op, const std::string& default_name, int64_t capacity,
                int64_t min_after_dequeue, const std::vector<DType>& dtypes,
                const QueueOptions& options, SourceLine line) {
  internal::GraphState& state = Access::state(graph);
  state.set_line(line);
  const auto spec = std::make_shared<QueueSpec>();
  spec->dtypes = dtypes;
  spec->shapes = options.shapes.empty() ? std::vector(dtypes.size(), Shape::any()) : options.shapes;
  spec->capacity = capacity;
  spec->pads = &op == &kPaddingFifoQueue;
  spec->shuffles = &op == &kRandomShuffleQueue;
  spec->min_after_dequeue = min_after_dequeue;
  const std::string& name = options.name.empty() ? default_name : options.name;
  internal::blaming(state.name_scope + name, state.line, [&] { check(*spec); });
  if (spec->shuffles) spec->random_key = internal::random_key(graph, options.seed);

  const internal::BlockScope top(state, state.root);
  Node* handle = state.add_node(op, {}, {}, name, spec);
  spec->handle = handle;
  return Queue(handle->output());
}

Value add_enqueue(const OpDef& op, const Queue& queue, const Operands& tensors) {
  Operands inputs = {queue.handle()};
  internal::blaming(op.name, Access::state(queue.graph()).line, [&] {
    for (size_t i = 0; i < tensors.size(); ++i) {
      inputs.push_back(i < queue.dtypes().size() ? Access::as(tensors[i], queue.dtypes()[i])
                                                 : tensors[i]);
    }
  });
  Value operation = add_op(op, inputs);
  QueueSpec::of(*queue.handle().node)->has_enqueue_or_close = true;
  return operation;
}

}  // namespace

namespace internal {

QueueSpec* QueueSpec::of(const Node& node) {
  if (node.op != &kFifoQueue && node.op != &kPaddingFifoQueue && node.op != &kRandomShuffleQueue) {
    return nullptr;
  }
  return const_cast<QueueSpec*>(&attachment_of<QueueSpec>(node));
}

std::string QueueSpec::title() const {
  const std::string_view op = handle->op->name;
  return to_string(op.substr(0, op.rfind("V2")), " '", handle->name, "'");
}

QueueSpec* queue_filled_by(const Node& node) {
  const bool fills = node.op == &kEnqueue || node.op == &kEnqueueMany;
  return fills ? QueueSpec::of(*node.inputs[0].node) : nullptr;
}

Types infer_state_handle(const Node& /*node*/) {
  Type type(string, {});
  type.is_resource = true;
  return {type};
}

int64_t requested_count(const Tensor& n, int64_t least) {
  const int64_t count = to_index(n, "the number to take");
  if (count < least || count > kMostElements) {
    fail("The number to take must be in [", least, ", ", kMostElements, "], but is ", count, ".");
  }
  return count;
}

int64_t requested_count(const Type& n, int64_t least) {
  require_index(n.dtype);
  n.shape.with_rank(0, "the number to take");
  return n.value.has_value() ? requested_count(n.value, least) : unknown;
}

}  // namespace internal

Queue::Queue(Output handle) : handle_(handle) {
  if (QueueSpec::of(*handle.node) == nullptr) fail(handle.node->label(), " is not a queue.");
}

const std::vector<DType>& Queue::dtypes() const { return QueueSpec::of(*handle_.node)->dtypes; }

const std::vector<Shape>& Queue::shapes() const { return QueueSpec::of(*handle_.node)->shapes; }

Value Queue::enqueue(const Operands& element, SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_enqueue(kEnqueue, *this, element);
}

Value Queue::enqueue_many(const Operands& elements, SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_enqueue(kEnqueueMany, *this, elements);
}

std::vector<Value> Queue::dequeue(SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_op_with_outputs(kDequeue, {handle_});
}

std::vector<Value> Queue::dequeue_many(const Operand& n, SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_op_with_outputs(kDequeueMany, {handle_, n});
}

std::vector<Value> Queue::dequeue_up_to(const Operand& n, SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_op_with_outputs(kDequeueUpTo, {handle_, n});
}

Value Queue::close(bool cancel_pending_enqueues, SourceLine line) const {
  Access::state(graph()).set_line(line);
  QueueSpec::of(*handle_.node)->has_enqueue_or_close = true;
  return add_op(kClose, {handle_}, {{"cancel_pending_enqueues", cancel_pending_enqueues}});
}

Value Queue::size(SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_op(kSize, {handle_});
}

Value Queue::is_closed(SourceLine line) const {
  Access::state(graph()).set_line(line);
  return add_op(kIsClosed, {handle_});
}

Queue fifo_queue(Graph& graph, int64_t capacity, const std::vector<DType>& dtypes,
                 const QueueOptions& options, SourceLine line) {
  return add_queue(graph, kFifoQueue, "fifo_queue", capacity, 0, dtypes, options, line);
}

Queue padding_fifo_queue(Graph& graph, int64_t capacity, const std::vector<DType>& dtypes,
                         const QueueOptions& options, SourceLine line) {
  return add_queue(graph, kPaddingFifoQueue, "padding_fifo_queue", capacity, 0, dtypes, options,
                   line);
}

Queue random_shuffle_queue(Graph& graph, int64_t capacity, int64_t min_after_dequeue,
                           const std::vector<DType>& dtypes, const QueueOptions& options,
                           SourceLine line) {
  return add_queue(graph, kRandomShuffleQueue, "random_shuffle_queue", capacity, min_after_dequeue,
                   dtypes, options, line);
}

}  // namespace runnel
