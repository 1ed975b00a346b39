#include "runnel/runtime/row_pass.h"

#include <array>
#include <cstring>
#include <tuple>

#include "runnel/core/elements.h"
#include "runnel/kernels/repeater.h"

namespace runnel::internal {
namespace {

// A tile's values should fit the first cache. Past the limit for one row, separate ops do better.
constexpr int64_t kTileBytes = 32 << 10;
constexpr int64_t kMostRowBytes = 512 << 10;
constexpr int64_t kLine = 64;

// Where a value's rows are: in a tensor, or in the tile's scratch memory.
struct Rows {
  std::byte* data;  // Null for scratch.
  int64_t offset;   // In scratch, for a tile of one row.
  int64_t width;
  int64_t size;       // Of an element.
  bool is_one_row;    // An input that stands for every row.
  bool has_all_rows;  // Whether its shape has all the leading axes.

  int64_t bytes() const { return width * size; }
};

// One loop over a tile's rows.
struct Move {
  enum Kind : uint8_t { map, copy_columns, spread } kind;
  uint8_t operand_count;
  std::array<uint16_t, kernels::kMostOperands> from;
  uint16_t to;
  kernels::RowFunction function;
  int64_t from_byte, to_byte, bytes;  // For columns.
};

class RowPass {
 public:
  RowPass(const Chain& chain, KernelContext& context)
      : chain_(chain), context_(context), count_(static_cast<int>(chain.dtypes.size())) {}

  bool prepare() {
    if (!read_inputs()) return false;
    for (const Chain::Link& link : chain_.links) {
      if (!add(link) || scratch_bytes_ > kMostRowBytes) return false;
    }
    return true;
  }

  void run() {
    // Whole registers, if that many rows fit, so that each value's scratch starts on a line.
    int64_t tile = std::max<int64_t>(kTileBytes / std::max(row_bytes_, int64_t{1}), 1);
    if (tile > kLine) tile -= tile % kLine;
    tile_ = std::min(tile, rows_);
    const int64_t tiles = (rows_ + tile_ - 1) / tile_;
    context_.device().parallel_for(
        tiles, tile_ * row_bytes_ / 4, [this](int64_t first, int64_t last) {
          // The margin keeps a tiny block from being stored inside the tensor, unaligned.
          Tensor scratch = context_.device().allocate(uint8, {tile_ * scratch_bytes_ + kLine});
          for (int64_t i = first; i < last; ++i)
            run_tile(i * tile_, i == first, scratch.mutable_data());
        });
  }

 private:
  bool read_inputs() {
    const Tensor* model = &context_.input(chain_.row_inputs[0]);
    for (const int i : chain_.row_inputs) {
      const Tensor& input = context_.input(i);
      if (input.size() == 0) return false;
      if (extent(input) > extent(*model)) model = &input;
    }
    if (model->rank() == 0) return false;
    // If nothing depends on the last axis, each element is a row, so that any shape can be tiled.
    is_flat_ = !chain_.changes_widths;
    for (const int i : chain_.row_inputs) {
      const Tensor& input = context_.input(i);
      is_flat_ = is_flat_ && (input.size() == 1 || input.shape() == model->shape());
    }
    is_flat_ = is_flat_ && (model->size() > 1 || chain_.row_inputs.size() == 1);
    shape_ = model->shape();
    rows_ = is_flat_ ? model->size() : rows_of(*model);
    for (const int i : chain_.row_inputs) {
      const Tensor& input = context_.input(i);
      const int64_t width = is_flat_ || input.rank() == 0 ? 1 : input.shape()[input.rank() - 1];
      const bool has_all_rows =
          is_flat_ ? input.size() == rows_
                   : input.rank() == shape_.rank() &&
                         std::equal(shape_.begin(), shape_.end() - 1, input.shape().begin());
      if (!has_all_rows && input.size() != width) return false;
      values_[i] = {const_cast<std::byte*>(input.data()),
                    0,
                    width,
                    static_cast<int64_t>(size_of(input.dtype())),
                    !has_all_rows,
                    has_all_rows};
      row_bytes_ += values_[i].bytes();
    }
    return true;
  }

  static int64_t rows_of(const Tensor& tensor) {
    return tensor.rank() == 0 ? 1 : tensor.size() / tensor.shape()[tensor.rank() - 1];
  }

  static std::tuple<int, int64_t, int64_t> extent(const Tensor& tensor) {
    return {tensor.rank(), rows_of(tensor), tensor.size()};
  }

  const Shape& shape_with(int64_t width) {
    if (!is_flat_) shape_[shape_.rank() - 1] = width;
    return shape_;
  }

  // Gives a value its place. An output must have all the rows, or its shape would be wrong.
  bool place(int value, int64_t width, bool has_all_rows) {
    const int output = chain_.output_of[value];
    const auto size = static_cast<int64_t>(size_of(chain_.dtypes[value]));
    if (output < 0) {
      values_[value] = scratch_rows(width, size, has_all_rows);
      return true;
    }
    if (!has_all_rows) return false;
    Tensor& tensor = context_.output(output);
    tensor = context_.device().allocate(chain_.dtypes[value], shape_with(width));
    values_[value] = {tensor.mutable_data(), 0, width, size, false, true};
    row_bytes_ += width * size;
    return true;
  }

  // Wide rows start on a line. Narrow ones are packed.
  Rows scratch_rows(int64_t width, int64_t size, bool has_all_rows) {
    const int64_t unit = width * size >= kLine ? kLine : size;
    const int64_t offset = (scratch_bytes_ + unit - 1) / unit * unit;
    scratch_bytes_ = offset + width * size;
    row_bytes_ += width * size;
    return {nullptr, offset, width, size, false, has_all_rows};
  }

  // The value as a full tile of this width, spread out first if need be.
  uint16_t spread(int value, int64_t width) {
    const Rows& rows = values_[value];
    if (rows.width == width && (!rows.is_one_row || rows_ == 1)) return value;
    values_[count_] = scratch_rows(width, rows.size, false);
    moves_[move_count_++] = {Move::spread,
                             1,
                             {static_cast<uint16_t>(value)},
                             static_cast<uint16_t>(count_),
                             nullptr,
                             0,
                             0,
                             0};
    return count_++;
  }

  void copy_columns(int from, int64_t from_column, int to, int64_t to_column, int64_t width) {
    const int64_t size = values_[from].size;
    moves_[move_count_++] = {Move::copy_columns,        1,           {static_cast<uint16_t>(from)},
                             static_cast<uint16_t>(to), nullptr,     from_column * size,
                             to_column * size,          width * size};
  }

  bool add(const Chain::Link& link) {
    if (link.role == RowRole::map) return add_map(link);
    for (const int operand : link.operands) {
      if (!values_[operand].has_all_rows) return false;
    }
    if (link.role == RowRole::keep) return add_keep(link);
    if (link.role == RowRole::measure) return add_measure(link);
    const Tensor& axis = context_.input(link.inputs[link.axis].slot);
    if (axis.rank() != 0 || (index_at(axis, 0) != -1 && index_at(axis, 0) != shape_.rank() - 1)) {
      return false;
    }
    return link.role == RowRole::split ? add_split(link) : add_concat(link);
  }

  bool add_map(const Chain::Link& link) {
    int64_t width = 1;
    bool has_all_rows = false;
    for (const int operand : link.operands) {
      const Rows& rows = values_[operand];
      if (rows.width != width && rows.width != 1 && width != 1) return false;
      width = std::max(width, rows.width);
      has_all_rows |= rows.has_all_rows;
    }
    Move move = {Move::map,     0, {}, static_cast<uint16_t>(link.first_result),
                 link.function, 0, 0,  0};
    for (const int operand : link.operands)
      move.from[move.operand_count++] = spread(operand, width);
    moves_[move_count_++] = move;
    return place(link.first_result, width, has_all_rows);
  }

  bool add_keep(const Chain::Link& link) {
    const int operand = link.operands[0];
    const int64_t width = values_[operand].width;
    const Tensor& sizes = context_.input(link.inputs[1].slot);
    const Shape& shape = shape_with(width);
    if (sizes.rank() != 1 || sizes.size() != shape.rank()) return false;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (index_at(sizes, axis) != shape[axis]) return false;
    }
    if (chain_.output_of[link.first_result] < 0) {
      values_[link.first_result] = values_[operand];
      return true;
    }
    place(link.first_result, width, true);
    copy_columns(operand, 0, link.first_result, 0, width);
    return true;
  }

  bool add_measure(const Chain::Link& link) {
    const Shape& shape = shape_with(values_[link.operands[0]].width);
    const DType dtype = chain_.dtypes[link.first_result];
    const int output = chain_.output_of[link.first_result];
    if (output < 0) return true;
    if (rows_ > std::numeric_limits<int32_t>::max()) return false;
    Tensor& sizes = context_.output(output) = context_.device().allocate(dtype, {shape.rank()});
    dispatch_index(
        dtype, [&]<class T>() { std::copy(shape.begin(), shape.end(), sizes.mutable_data<T>()); });
    return true;
  }

  bool add_split(const Chain::Link& link) {
    const int operand = link.operands[0];
    const int64_t total = values_[operand].width;
    const Tensor* sizes = link.inputs.size() == 3 ? &context_.input(link.inputs[1].slot) : nullptr;
    if (sizes != nullptr && (sizes->rank() != 1 || sizes->size() != link.result_count))
      return false;
    int64_t column = 0;
    for (int i = 0; i < link.result_count; ++i) {
      const int64_t width = sizes != nullptr ? index_at(*sizes, i) : total / link.result_count;
      if (width <= 0 || width > total - column) return false;
      place(link.first_result + i, width, true);
      copy_columns(operand, column, link.first_result + i, 0, width);
      column += width;
    }
    return column == total;
  }

  bool add_concat(const Chain::Link& link) {
    int64_t column = 0;
    for (const int operand : link.operands) {
      copy_columns(operand, 0, link.first_result, column, values_[operand].width);
      column += values_[operand].width;
    }
    return place(link.first_result, column, true);
  }

  void run_tile(int64_t first_row, bool is_first, std::byte* scratch) const {
    const int64_t rows = std::min(tile_, rows_ - first_row);
    const auto start = [&](const Rows& value) {
      if (value.data == nullptr) return scratch + value.offset * tile_;
      return value.is_one_row ? value.data : value.data + first_row * value.bytes();
    };
    for (const Move& move : std::span(moves_).first(move_count_)) {
      const Rows& from = values_[move.from[0]];
      const Rows& to = values_[move.to];
      std::byte* const target = start(to);
      if (move.kind == Move::map) {
        std::array<const std::byte*, kernels::kMostOperands> operands;
        for (int i = 0; i < move.operand_count; ++i) operands[i] = start(values_[move.from[i]]);
        move.function(operands.data(), target, rows * to.width);
      } else if (move.kind == Move::copy_columns) {
        const std::byte* source = start(from) + move.from_byte;
        for (int64_t row = 0; row < rows; ++row) {
          std::memcpy(target + row * to.bytes() + move.to_byte, source + row * from.bytes(),
                      move.bytes);
        }
      } else if (is_first || !from.is_one_row) {
        spread_tile(from, start(from), to, target, rows);
      }
    }
  }

  static void spread_tile(const Rows& from, const std::byte* source, const Rows& to,
                          std::byte* target, int64_t rows) {
    if (from.is_one_row && from.width == 1) {
      return kernels::fill_numbers(source, from.size, target, rows * to.width);
    }
    for (int64_t row = 0; row < rows; ++row, target += to.bytes()) {
      if (from.is_one_row) {
        std::memcpy(target, source, to.bytes());
      } else {
        kernels::fill_numbers(source + row * from.size, from.size, target, to.width);
      }
    }
  }

  const Chain& chain_;
  KernelContext& context_;
  Shape shape_;  // Of a value that has all the rows, but for its width.
  bool is_flat_ = false;
  int64_t rows_ = 0;
  int64_t tile_ = 0;
  int64_t row_bytes_ = 0;      // Of all values.
  int64_t scratch_bytes_ = 0;  // Of one row of those in scratch.
  // A chain's size bounds its operands too, so these cannot overflow. They are left uninitialised.
  std::array<Rows, 2 * kMostFusedValues> values_;
  std::array<Move, kMostFusedValues> moves_;
  int count_;
  int move_count_ = 0;
};

}  // namespace

bool run_in_one_pass(const Chain& chain, KernelContext& context) {
  RowPass pass(chain, context);
  if (!pass.prepare()) return false;
  pass.run();
  return true;
}

}  // namespace runnel::internal
