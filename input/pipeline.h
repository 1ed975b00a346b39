// The stages of an input pipeline. Each adds a queue and its runner to the graph, outside any loop
// or cond, and gives nothing until `start_queue_runners`. See docs/input.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/input/queues.h"

namespace runnel {

struct ProducerOptions {
  /// With none, there is no end. Epochs are counted in a local variable: see
  /// `local_variables_initializer`.
  std::optional<int64_t> num_epochs = {};
  /// Whether each epoch has a new random order.
  bool shuffle = true;
  std::optional<int64_t> seed = {};
  int64_t capacity = 32;
};

/// A queue that gets each of `rows`, a tensor's slices on its first axis, once an epoch.
Queue input_producer(Graph& graph, const Operand& rows, const ProducerOptions& options = {},
                     SourceLine line = SourceLine::here());
/// The same for a list of strings, such as the names of files for a `Reader`.
Queue string_input_producer(Graph& graph, const Operand& strings,
                            const ProducerOptions& options = {},
                            SourceLine line = SourceLine::here());

struct BatchOptions {
  /// How many threads compute examples. With more than one, their order depends on timing.
  int num_threads = 1;
  int64_t capacity = 32;
  /// Whether the tensors hold many examples, along their first axis.
  bool enqueue_many = false;
  /// Whether an example may have unknown sizes, which are padded to the largest in its batch.
  bool dynamic_pad = false;
  /// Otherwise, the examples at the end that do not fill a batch are dropped.
  bool allow_smaller_final_batch = false;
};

/// Computes `tensors` again and again on other threads, and stacks `batch_size` examples on a new
/// first axis. They may be dense or sparse. After the last batch a run fails with OUT_OF_RANGE.
std::vector<Value> batch(const Operands& tensors, const Operand& batch_size,
                         const BatchOptions& options = {}, SourceLine line = SourceLine::here());

struct ShuffleBatchOptions {
  /// With none, `min_after_dequeue` and 1,024 more.
  std::optional<int64_t> capacity = {};
  /// How many examples are held back, which sets how well they mix.
  int64_t min_after_dequeue = 10000;
  int num_threads = 1;
  std::optional<int64_t> seed = {};
  bool enqueue_many = false;
  bool allow_smaller_final_batch = false;
};

/// The same in random order. With one thread for each stage, every session gives the same batches.
std::vector<Value> shuffle_batch(const Operands& tensors, const Operand& batch_size,
                                 const ShuffleBatchOptions& options = {},
                                 SourceLine line = SourceLine::here());

}  // namespace runnel
