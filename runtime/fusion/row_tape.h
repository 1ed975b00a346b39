#pragma once

#include <array>

#include "runnel/core/allocator.h"
#include "runnel/core/device.h"

namespace runnel::internal {

/// Puts off a loop's work on the rows of its batch. Each row of a result depends only on that row
/// of the operands, so threads can later take their own rows through many steps without meeting.
/// The rows are cut into parts by their number alone.
class RowTape {
 public:
  static constexpr int64_t kFewestRows = 8;
  static constexpr int kMostParts = 16;

  struct Part {
    int index;
    int64_t first;
    int64_t last;
    std::byte* scratch;
  };
  /// `tensors` points to the elements of what was given to `keep` after this work was recorded.
  using Work = void (*)(const Device& device, std::byte* const* tensors, const Part& part);

  explicit RowTape(Allocator* allocator)
      : tasks_(Pooled<Task>(allocator)),
        tensors_(Pooled<Tensor>(allocator)),
        elements_(Pooled<std::byte*>(allocator)) {}

  /// Records the work, or returns false if the caller had better do it now: the tape is then empty.
  bool record(const Device& device, Work work, int64_t rows, int64_t cost_of_row,
              int64_t scratch_bytes = 0);
  /// Holds an operand or a result of the last work, so that nothing changes or reuses its memory.
  void keep(const Tensor& tensor);

  /// Does all the recorded work.
  void play(const Device& device);

 private:
  struct Task {
    Work work;
    size_t first_tensor;
  };

  std::vector<Task, Pooled<Task>> tasks_;
  std::vector<Tensor, Pooled<Tensor>> tensors_;  // Never moved, as a lone number is inside one.
  std::vector<std::byte*, Pooled<std::byte*>> elements_;
  int64_t rows_ = 0;
  int64_t cost_of_row_ = 0;
  int64_t scratch_bytes_ = 0;
  Tensor scratch_;
};

}  // namespace runnel::internal
