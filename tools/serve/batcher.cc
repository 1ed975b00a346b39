#include "runnel/tools/serve/batcher.h"

#include <atomic>
#include <numeric>

#include "runnel/tools/serve/messages.h"

namespace runnel::tools {
namespace {

// How soon a waiting request notices its cancellation. Each look takes a core from the batch.
constexpr std::chrono::duration<double> kWatchInterval = std::chrono::milliseconds(100);
// A request that gave up may be why its batch is slow. The others wait this much longer, and
// then run alone.
constexpr std::chrono::seconds kPatience(1);

}  // namespace

struct Batcher::Batch {
  std::vector<NamedData> run() const {
    const RunOptions options = {.is_cancelled = [this] { return Clock::now() > cutoff.load(); },
                                .max_bytes = max_bytes};
    if (inputs.size() == 1) return {compute(inputs[0], options)};
    const NamedData joined = join_rows(inputs, max_bytes > 0 ? max_bytes : INT64_MAX);
    return split_rows(compute(joined, options), rows);
  }

  void leave() {
    const bool is_deserted = ++departures == inputs.size();
    cutoff = is_deserted ? Clock::time_point() : std::min(cutoff.load(), Clock::now() + kPatience);
    is_full = true;
  }

  std::string kind;
  Clock::time_point due;
  Compute compute;
  int64_t max_bytes = 0;
  std::vector<NamedData> inputs;
  std::vector<int64_t> rows;
  bool is_full = false;

  size_t departures = 0;
  std::atomic<Clock::time_point> cutoff = Clock::time_point::max();
  std::condition_variable done;
  std::optional<std::vector<NamedData>> outputs;  // Set when it is done, and empty if it failed.
};

Batcher::Batcher(const BatchingConfig& config) : config_(config) {
  for (int i = 0; i < config.threads; ++i) threads_.emplace_back([this] { work(); });
}

Batcher::~Batcher() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::optional<NamedData> Batcher::run(const std::string& purpose, const NamedData& inputs,
                                      const Compute& compute, RunOptions& options) {
  const std::optional<BatchShape> shape = batch_shape(inputs, config_.pads);
  if (!shape || shape->rows >= config_.max_rows) return std::nullopt;
  const Clock::time_point start = Clock::now();

  std::unique_lock guard(mutex_);
  const std::shared_ptr<Batch> batch = batch_for(purpose + '\0' + shape->kind, shape->rows);
  const size_t place = batch->inputs.size();
  batch->inputs.push_back(inputs);
  batch->compute = compute;
  batch->max_bytes = options.max_bytes;
  if (place == 0 || batch->is_full) changed_.notify_all();

  const auto time_left = [&]() -> std::chrono::duration<double> {
    if (!options.timeout) return kWatchInterval;
    return *options.timeout - (Clock::now() - start);
  };
  while (!batch->done.wait_for(guard, std::min(time_left(), kWatchInterval),
                               [&] { return batch->outputs.has_value(); })) {
    const bool is_late = time_left().count() <= 0;
    if (!is_late && !(options.is_cancelled && options.is_cancelled())) continue;
    batch->leave();
    changed_.notify_all();
    if (is_late) fail_with(absl::StatusCode::kDeadlineExceeded, "The batch took too long.");
    fail_with(absl::StatusCode::kCancelled, "The request was cancelled.");
  }
  if (options.timeout) options.timeout = time_left();
  if (batch->outputs->empty()) return std::nullopt;
  return std::move((*batch->outputs)[place]);
}

// Books the rows in the open batch of this kind, or else in a new one.
std::shared_ptr<Batcher::Batch> Batcher::batch_for(const std::string& kind, int64_t rows) {
  for (const std::shared_ptr<Batch>& batch : waiting_) {
    if (batch->is_full || batch->kind != kind) continue;
    const int64_t total = std::reduce(batch->rows.begin(), batch->rows.end(), rows);
    batch->is_full = total >= config_.max_rows;
    if (total > config_.max_rows) break;
    batch->rows.push_back(rows);
    return batch;
  }
  const std::shared_ptr<Batch>& batch = waiting_.emplace_back(std::make_shared<Batch>());
  batch->kind = kind;
  batch->due = Clock::now() + config_.timeout;
  batch->rows = {rows};
  return batch;
}

// Null once it is stopping.
std::shared_ptr<Batcher::Batch> Batcher::next_ready() {
  std::unique_lock guard(mutex_);
  while (!stopping_) {
    for (auto place = waiting_.begin(); place != waiting_.end(); ++place) {
      if (!(*place)->is_full && (*place)->due > Clock::now()) continue;
      std::shared_ptr<Batch> batch = std::move(*place);
      waiting_.erase(place);
      return batch;
    }
    changed_.wait_until(guard, waiting_.empty() ? Clock::time_point::max()
                                                : Clock::time_point(waiting_.front()->due));
  }
  return nullptr;
}

void Batcher::work() {
  while (const std::shared_ptr<Batch> batch = next_ready()) {
    auto outputs = guarded<std::vector<NamedData>>([&] { return batch->run(); });
    const std::lock_guard guard(mutex_);
    batch->outputs = std::move(outputs).value_or(std::vector<NamedData>());
    batch->done.notify_all();
  }
}

}  // namespace runnel::tools
