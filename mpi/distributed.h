// Synchronous data-parallel training. `mpirun` starts copies of one program, the ranks. Each builds
// the same graph and reads its own data, and all apply the same averaged gradients.
//
// The ops here are collectives: every rank must run the same ones in the same order, from one run
// at a time. Where ranks disagree, the run fails on all of them and says how. docs/distributed.md
// has an example, and lists the failures.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "runnel/training/optimizers.h"

namespace runnel::mpi {

class Channel;

struct WorldOptions {
  /// A collective that has waited this long names the missing ranks on standard error, once, and
  /// goes on waiting. To give up, set `RunOptions::timeout`.
  std::chrono::duration<double> warn_after = std::chrono::seconds(60);
  /// Larger buffers travel in pieces. It must be from 8 bytes to 1 GiB; the ranks' lowest is used.
  int64_t max_message_bytes = 64 << 20;
};

/// This process's place in the job. Make one near the top of `main`, and destroy it on that thread.
/// Any thread may call its methods. Graphs may outlive it, but their collectives then fail.
///
/// In a process that no launcher started it is a job of one rank, and MPI is not initialised. If
/// the program has initialised MPI itself, with MPI_THREAD_SERIALIZED or more, it also finalises
/// it.
class World {
 public:
  explicit World(const WorldOptions& options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// Waits for the other ranks to end too, and meanwhile fails any collective that they run. After
  /// an exception or an interrupted collective it waits for nothing, and `mpirun` ends the job with
  /// an error when this process exits.
  ~World();

  /// From 0 to `size() - 1`.
  int rank() const;
  int size() const;
  /// This rank's part of its machine's cores, for `SessionOptions::threads`.
  int threads() const;
  /// The bytes that this rank has given MPI to deliver, counted once however many ranks get them.
  int64_t bytes_sent() const;

  /// This rank's part of a list of files or examples: every `size()`th, from number `rank()`.
  template <class T>
  std::vector<T> share(const std::vector<T>& items) const {
    std::vector<T> mine;
    for (size_t i = rank(); i < items.size(); i += size()) mine.push_back(items[i]);
    return mine;
  }
  /// The same rows of a batch that every rank has read, as from a single file. There may be none.
  Value share(const Operand& batch) const;

  /// For the ops below.
  const std::shared_ptr<Channel>& channel() const { return channel_; }

 private:
  std::shared_ptr<Channel> channel_;
  int exceptions_at_start_;
};

/// An operation that gives every rank the variables of rank 0, which alone need have initialised
/// or restored them. It covers the graph's variables at the time of the run, optimizers' included.
Value broadcast_variables(const World& world, Graph& graph, SourceLine line = SourceLine::here());

/// An operation for a rank that has run out of data. Until every rank has run it, this rank counts
/// as having no examples in the others' `all_reduce` and `average`. If any rank missed one so, all
/// then get the variables of a rank that missed none.
Value join(const World& world, Graph& graph, SourceLine line = SourceLine::here());

/// Each value's sum over the ranks, in one exchange for all of them. Dense floats and integers are
/// added up. IndexedSlices stay slices, which list every rank's rows. None stays None.
std::vector<Value> all_reduce(const World& world, const Values& values,
                              SourceLine line = SourceLine::here());

/// The same for the mean of floats, in which this rank's values count `weight` times: a scalar,
/// such as the size of its batch. With a weight of 0 they are left out, even if they are NaN.
std::vector<Value> average(const World& world, const Values& values, const Operand& weight,
                           SourceLine line = SourceLine::here());

/// Makes any optimizer follow the gradient of all the ranks' batches joined. The loss must be the
/// mean over this rank's batch, whose size is `batch_size`. A step fails unless the session has run
/// `broadcast_variables`. The world and the wrapped optimizer must outlive this.
class DistributedOptimizer {
 public:
  DistributedOptimizer(const World& world, Optimizer& optimizer, Operand batch_size)
      : world_(world), optimizer_(optimizer), batch_size_(std::move(batch_size)) {}

  /// An operation that takes one step. Repeated rows of IndexedSlices are summed before they are
  /// sent. The limits in `options` clip the averaged gradients.
  Value minimize(const Value& loss, const MinimizeOptions& options = {},
                 SourceLine line = SourceLine::here());

  /// The averaged gradients, which are the same on every rank: ready to be clipped, for example.
  /// Repeated rows stay as listed, so that their norm is what one process would find.
  std::vector<GradientAndVariable> compute_gradients(const Value& loss,
                                                     const std::vector<Variable>& variables = {},
                                                     GradientOptions options = {},
                                                     SourceLine line = SourceLine::here());

  /// Gradients that do not come from this object's `compute_gradients` are averaged first.
  Value apply_gradients(const std::vector<GradientAndVariable>& gradients,
                        const Variable& global_step = {}, SourceLine line = SourceLine::here());

 private:
  std::vector<GradientAndVariable> averaged(std::vector<GradientAndVariable> gradients,
                                            SourceLine line) const;

  const World& world_;
  Optimizer& optimizer_;
  Operand batch_size_;
  std::vector<const Node*> computed_;  // The collectives of `compute_gradients`.
};

}  // namespace runnel::mpi
