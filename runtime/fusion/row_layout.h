#pragma once

#include <array>
#include <optional>
#include <vector>

#include "runnel/runtime/fusion/chain.h"

namespace runnel::internal {

/// How a chain runs on inputs of certain shapes: where each value's rows are, and the loops that
/// fill a tile of them. It refers to no tensor, so it serves every call with those shapes.
struct RowLayout {
  static constexpr int kScratch = -1;

  struct Rows {
    int tensor;      // A position among the chain's inputs and then its outputs, or kScratch.
    int64_t region;  // Where it starts in the scratch memory of a tile of one row.
    int64_t column;  // Bytes to skip in each row.
    int64_t stride;  // Bytes between rows; 0 if one row stands for all.
    int64_t width;
    int64_t size;  // Of an element.

    int64_t bytes() const { return width * size; }
    bool is_contiguous() const { return stride == bytes(); }
  };

  /// One loop over a tile's rows.
  struct Move {
    enum Kind : uint8_t {
      map,
      copy,
      fill,      // Repeats the one number in each row.
      multiply,  // Its operands are the rows, the packed weight, and perhaps an addend.
    } kind;
    bool is_contiguous;  // Whether the rows can be treated as one.
    bool is_lasting;     // Whether what it wrote for one tile serves the next.
    int operand_count;
    kernels::RowFunction function;
    Rows to;
    std::array<Rows, kernels::kMostOperands> from;
  };

  struct Result {
    DType dtype = float32;
    Shape shape;
    std::optional<Shape> measured;  // Its content, for a Shape op.
    int spent_input = -1;           // One like it, each row of which is read before it is written.
  };

  /// Whether the last `arrange` succeeded, for inputs like these.
  bool suits(const KernelContext& context) const;
  /// Returns false unless each operand has all the rows or just one, and widths fit without an
  /// error. With `keeps_rows`, a row is always the last axis; otherwise it may be one element.
  bool arrange(const Chain& chain, const KernelContext& context, bool keeps_rows);

  std::vector<Move> moves;
  std::vector<Result> results;
  int64_t rows = 0;
  int64_t tile = 0;  // In rows.
  int64_t scratch_bytes = 0;
  int64_t cost_of_row = 0;  // As `Device::parallel_for` counts.
  bool has_products = false;

  /// An axis or a size that an input gave.
  struct Setting {
    int input;
    int64_t position;
    int64_t value;
  };

  // What it was arranged for.
  std::vector<Shape> input_shapes;
  std::vector<Setting> settings;
};

}  // namespace runnel::internal
