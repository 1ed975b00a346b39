// Queues of tensors that a session keeps between runs, and through which its threads pass data.
// See docs/input.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/core/graph.h"

namespace runnel {

/// A handle to a queue: cheap to copy, and valid while the graph is. An element is one dense tensor
/// for each of the queue's dtypes. Each session has its own content, which any number of runs may
/// use at once. Within a run, the ops on a queue happen in the order in which they were built.
///
/// An op that waits obeys `RunOptions`. If nothing can ever end the wait, it fails and says why.
class Queue {
 public:
  Graph& graph() const { return *handle_.node->graph; }
  const std::string& name() const { return handle_.node->name; }
  const std::vector<DType>& dtypes() const;
  const std::vector<Shape>& shapes() const;

  /// An operation that adds one element, waiting while the queue is full. It fails with CANCELLED
  /// if the queue is closed.
  Value enqueue(const Operands& element, SourceLine line = SourceLine::here()) const;
  /// The same for each position on the tensors' first axis.
  Value enqueue_many(const Operands& elements, SourceLine line = SourceLine::here()) const;

  /// Takes one element, waiting for it. It fails with OUT_OF_RANGE if the queue is closed and
  /// empty.
  std::vector<Value> dequeue(SourceLine line = SourceLine::here()) const;
  /// Takes `n` elements, stacked on a new first axis, or fails and takes none. `n` may exceed the
  /// capacity.
  std::vector<Value> dequeue_many(const Operand& n, SourceLine line = SourceLine::here()) const;
  /// The same, but a closed queue gives what it has left.
  std::vector<Value> dequeue_up_to(const Operand& n, SourceLine line = SourceLine::here()) const;

  /// An operation that refuses further enqueues. Those already waiting finish, unless cancelled.
  Value close(bool cancel_pending_enqueues = false, SourceLine line = SourceLine::here()) const;
  /// An int32 scalar.
  Value size(SourceLine line = SourceLine::here()) const;
  Value is_closed(SourceLine line = SourceLine::here()) const;

  // For authors of ops.

  /// Throws unless it is a queue's `handle()`.
  explicit Queue(Output handle);
  Output handle() const { return handle_; }

 private:
  Output handle_;
};

struct QueueOptions {
  /// The shape of each tensor of an element. With none, any shape can be enqueued, but elements can
  /// only be dequeued one at a time.
  std::vector<Shape> shapes = {};
  std::string name = {};
  /// For a shuffling queue, as in `RandomOptions`.
  std::optional<int64_t> seed = {};
};

/// Gives elements in the order of their arrival.
Queue fifo_queue(Graph& graph, int64_t capacity, const std::vector<DType>& dtypes,
                 const QueueOptions& options = {}, SourceLine line = SourceLine::here());

/// The same, for shapes of known rank with `unknown` sizes. Elements that are dequeued together are
/// padded to the largest, with zeros or empty strings.
Queue padding_fifo_queue(Graph& graph, int64_t capacity, const std::vector<DType>& dtypes,
                         const QueueOptions& options, SourceLine line = SourceLine::here());

/// Gives elements in random order. Until it is closed, a dequeue waits until it can leave
/// `min_after_dequeue` behind, which must be less than the capacity.
///
/// If a `QueueRunner` fills it, `n` elements are drawn from the oldest `min_after_dequeue + n`, so
/// the order does not depend on how far ahead the runner is. Otherwise they are drawn from all.
Queue random_shuffle_queue(Graph& graph, int64_t capacity, int64_t min_after_dequeue,
                           const std::vector<DType>& dtypes, const QueueOptions& options = {},
                           SourceLine line = SourceLine::here());

}  // namespace runnel
