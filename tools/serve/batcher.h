#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "runnel/runtime/session.h"
#include "runnel/tools/serve/batches.h"
#include "runnel/tools/serve/config.h"

namespace runnel::tools {

/// Threads that run like requests together. Any number of threads may call it at once.
class Batcher {
 public:
  using Compute = std::function<NamedData(const NamedData&, const RunOptions&)>;

  explicit Batcher(const BatchingConfig& config);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  /// No call of `run` may be left.
  ~Batcher();

  /// Waits for the request's share of a batch. Requests with one `purpose` must have the same
  /// `compute`, which is called on another thread, perhaps after this returns. Nothing means that
  /// the caller must run the request alone: it fits no batch, or its batch failed. Throws if it is
  /// cancelled or its time is up, and otherwise takes the wait off `options.timeout`.
  std::optional<NamedData> run(const std::string& purpose, const NamedData& inputs,
                               const Compute& compute, RunOptions& options);

 private:
  using Clock = std::chrono::steady_clock;
  struct Batch;

  std::shared_ptr<Batch> batch_for(const std::string& kind, int64_t rows);
  std::shared_ptr<Batch> next_ready();
  void work();

  const BatchingConfig config_;
  std::mutex mutex_;  // Also guards each batch, but for what its run reads.
  std::condition_variable changed_;
  std::list<std::shared_ptr<Batch>> waiting_;  // The oldest first.
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace runnel::tools
