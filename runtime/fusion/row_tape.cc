#include "runnel/runtime/fusion/row_tape.h"

#include <bit>

#include "runnel/core/access.h"
#include "runnel/runtime/fusion/chain.h"

namespace runnel::internal {
namespace {

// Costs are as `Device::parallel_for` counts them. Recording less than the first takes longer than
// it saves. The second hides the threads' meeting, while what the tape holds still fits the cache.
constexpr int64_t kLeastCost = 4096;
constexpr int64_t kFullCost = 500'000;
constexpr size_t kMostTensors = 512;
// Keeps parts out of each other's way, where the processor fetches the lines after those it uses.
constexpr int64_t kScratchGap = 4096;

int part_count(int64_t rows) {
  return static_cast<int>(std::clamp<uint64_t>(std::bit_floor(static_cast<uint64_t>(rows / 12)), 2,
                                               RowTape::kMostParts));
}

}  // namespace

bool RowTape::record(const Device& device, Work work, int64_t rows, int64_t cost_of_row,
                     int64_t scratch_bytes) {
  if (rows != rows_ || rows_ * cost_of_row_ >= kFullCost ||
      tensors_.size() + kMostFusedValues >= kMostTensors) {
    play(device);
  }
  if (rows < kFewestRows || (tasks_.empty() && rows * cost_of_row < kLeastCost)) return false;
  tensors_.reserve(kMostTensors);
  tasks_.push_back({work, tensors_.size()});
  rows_ = rows;
  cost_of_row_ += cost_of_row;
  scratch_bytes_ = std::max(scratch_bytes_, scratch_bytes);
  return true;
}

void RowTape::keep(const Tensor& tensor) {
  elements_.push_back(tensors_.emplace_back(tensor).mutable_data());
}

void RowTape::play(const Device& device) {
  if (tasks_.empty()) return;
  const int parts = part_count(rows_);
  const int64_t stride = (scratch_bytes_ / kScratchGap + 2) * kScratchGap;
  if (scratch_.size() < parts * stride) scratch_ = device.allocate(uint8, {parts * stride});
  const Device alone = Access::without_threads(device);
  device.parallel_for(parts, rows_ / parts * cost_of_row_, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const Part part = {static_cast<int>(i), rows_ * i / parts, rows_ * (i + 1) / parts,
                         scratch_.mutable_data() + i * stride};
      for (const Task& task : tasks_) task.work(alone, &elements_[task.first_tensor], part);
    }
  });
  // Taking these lines back from the other cores' caches is much cheaper all at once.
  std::fill(tasks_.begin(), tasks_.end(), Task{});
  std::fill(elements_.begin(), elements_.end(), nullptr);
  tasks_.clear();
  tensors_.clear();
  elements_.clear();
  cost_of_row_ = 0;
}

}  // namespace runnel::internal
