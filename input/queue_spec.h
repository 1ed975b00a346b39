#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "runnel/core/op.h"
#include "runnel/core/value.h"

namespace runnel::internal {

/// What a graph knows of a queue. The queue's handle holds it, and plans share it with the graph.
struct QueueSpec : Attachment {
  struct Runner {
    std::vector<Value> operations;   // One for each thread.
    std::vector<QueueSpec*> others;  // The other queues that they use.
  };

  /// Null unless the node is a queue's handle.
  static QueueSpec* of(const Node& node);

  /// Such as "FIFOQueue 'batch/fifo_queue'", as TensorFlow's messages have it.
  std::string title() const;

  const Node* handle = nullptr;
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  int64_t capacity = 0;
  bool pads = false;
  bool shuffles = false;
  int64_t min_after_dequeue = 0;
  uint64_t random_key = 0;

  // The rest changes as the graph grows. Kernels may look at the flags meanwhile.

  std::vector<Runner> runners;
  std::atomic<bool> has_runner = false;
  std::atomic<bool> has_enqueue_or_close = false;
};

/// The queue that the node enqueues to, or null.
QueueSpec* queue_filled_by(const Node& node);

/// The type of the handle of a queue or a reader. Like a variable's, it only names the state.
Types infer_state_handle(const Node& node);

/// The number of elements or records that an op is asked for. Throws if it is below `least`.
int64_t requested_count(const Tensor& n, int64_t least);
/// For a shape rule: the same, or `unknown`.
int64_t requested_count(const Type& n, int64_t least);

}  // namespace runnel::internal
