#pragma once

#include <vector>

#include "runnel/core/device.h"
#include "runnel/input/queue_spec.h"

namespace runnel::internal {

/// Numbered rows that each hold an element of a queue: its content, or a batch on its way out. The
/// tensors of known shape lie side by side in one buffer, so such an element allocates nothing.
class ElementTable {
 public:
  ElementTable(const QueueSpec& spec, const Device& device, int64_t rows);

  int64_t rows() const { return rows_; }
  /// Adds rows, on the heap.
  void grow(int64_t rows);

  /// Stores a copy of `tensor` or, unless it is `unknown`, of its slice `index`.
  void set(int64_t row, int component, const Tensor& tensor, int64_t index);
  void move_row(int64_t row, ElementTable& to, int64_t to_row);
  /// Asks for a row that another core is likely to hold, ahead of its use.
  void prefetch(int64_t row) const;

  /// For a table of one row: takes a tensor of it.
  Tensor take_only(int component);
  /// Takes a tensor of each of the first `count` rows, stacked, and padded if they differ.
  Tensor take_stacked(int component, int64_t count, const Device& device);

 private:
  struct Column {
    int64_t width = unknown;    // The size of one tensor.
    Tensor packed;              // If that is known, of shape (rows, width).
    std::vector<Tensor> loose;  // Otherwise, as far as the rows have been used.

    Tensor& loose_at(int64_t row);
  };

  const QueueSpec& spec_;
  int64_t rows_;
  std::vector<Column> columns_;
};

}  // namespace runnel::internal
