#include "runnel/runtime/fusion/row_layout.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "runnel/core/elements.h"
#include "runnel/kernels/simd/gemm.h"

namespace runnel::internal {
namespace {

using Move = RowLayout::Move;
using Rows = RowLayout::Rows;

// A tile's values should fit the first cache. Past the limit for one row, separate ops do better.
constexpr int64_t kTileBytes = 32 << 10;
constexpr int64_t kMostRowBytes = 512 << 10;
constexpr int64_t kLine = 64;
// Narrower rows that lie apart are brought together, which costs less than a call for each.
constexpr int64_t kNarrowestLoneRow = 32;

int64_t width_of(const Tensor& x) { return x.rank() == 0 ? 1 : x.shape()[x.rank() - 1]; }

Rows columns_of(Rows rows, int64_t first, int64_t count) {
  rows.column += first * rows.size;
  rows.width = count;
  return rows;
}

class Arranger {
 public:
  Arranger(const Chain& chain, const KernelContext& context, RowLayout& layout)
      : chain_(chain), context_(context), layout_(layout) {}

  bool run(bool keeps_rows) {
    if (!read_inputs(keeps_rows)) return false;
    for (const Chain::Link& link : chain_.links) {
      if (!add(link) || scratch_bytes_ > kMostRowBytes) return false;
    }
    int64_t tile = std::max<int64_t>(kTileBytes / std::max<int64_t>(row_bytes_, 1), 1);
    if (chain_.has_products) {
      tile = std::max<int64_t>(tile - tile % kernels::kStripRows, kernels::kStripRows);
    } else if (tile > kLine) {
      tile -= tile % kLine;  // Whole registers, so that each value's scratch starts on a line.
    }
    layout_.tile = std::min(tile, layout_.rows);
    layout_.scratch_bytes = layout_.tile * scratch_bytes_;
    layout_.has_products = chain_.has_products;
    return true;
  }

 private:
  struct Placed {
    Rows rows;
    bool has_all_rows;  // Whether its shape has all the leading axes.
    bool is_private;    // Whether no other value uses its memory.
  };

  static std::tuple<int, int64_t, int64_t> extent(const Tensor& x) {
    return {x.rank(), x.size() / width_of(x), x.size()};
  }

  bool read_inputs(bool keeps_rows) {
    const Tensor* model = &context_.input(chain_.row_inputs[0]);
    for (const int i : chain_.row_inputs) {
      const Tensor& input = context_.input(i);
      if (input.size() == 0) return false;
      if (extent(input) > extent(*model)) model = &input;
    }
    if (model->rank() == 0) return false;
    // If nothing depends on the last axis, each element is a row, so that any shape can be tiled.
    is_flat_ = !keeps_rows && !chain_.changes_widths && model->size() > 1;
    for (const int i : chain_.row_inputs) {
      const Tensor& input = context_.input(i);
      is_flat_ = is_flat_ && (input.size() == 1 || input.shape() == model->shape());
    }
    shape_ = model->shape();
    layout_.rows = is_flat_ ? model->size() : model->size() / width_of(*model);
    for (const int i : chain_.row_inputs) {
      const Tensor& input = context_.input(i);
      const int64_t width = is_flat_ ? 1 : width_of(input);
      const auto size = static_cast<int64_t>(size_of(input.dtype()));
      const bool has_all_rows =
          is_flat_ ? input.size() == layout_.rows
                   : input.rank() == shape_.rank() &&
                         std::equal(shape_.begin(), shape_.end() - 1, input.shape().begin());
      if (!has_all_rows && input.size() != width) return false;
      values_[i] = {
          {i, 0, 0, has_all_rows ? width * size : 0, width, size}, has_all_rows, has_all_rows};
      row_bytes_ += width * size;
    }
    return true;
  }

  const Shape& shape_with(int64_t width) {
    if (!is_flat_) shape_[shape_.rank() - 1] = width;
    return shape_;
  }

  const Tensor& input_of(const Chain::Link& link, int i) const {
    return context_.input(link.inputs[i].slot);
  }

  int64_t read_setting(const Chain::Link& link, int i, int64_t position) {
    const int64_t value = index_at(input_of(link, i), position);
    if (!link.node->input(i).value.has_value()) {
      layout_.settings.push_back({link.inputs[i].slot, position, value});
    }
    return value;
  }

  bool is_output(int value) const { return chain_.output_of[value] >= 0; }

  // Wide rows start on a line. Narrow ones are packed.
  Rows scratch_rows(int64_t width, int64_t size) {
    const int64_t unit = width * size >= kLine ? kLine : size;
    const int64_t region = (scratch_bytes_ + unit - 1) / unit * unit;
    scratch_bytes_ = region + width * size;
    row_bytes_ += width * size;
    return {RowLayout::kScratch, region, 0, width * size, width, size};
  }

  // Gives a value a place of its own.
  Rows place(int value, int64_t width, bool has_all_rows = true) {
    const auto size = static_cast<int64_t>(size_of(chain_.dtypes[value]));
    if (!is_output(value)) {
      values_[value] = {scratch_rows(width, size), has_all_rows, true};
      return values_[value].rows;
    }
    const int output = chain_.output_of[value];
    layout_.results[output] = {chain_.dtypes[value], shape_with(width), std::nullopt};
    const int tensor = static_cast<int>(chain_.inputs.size()) + output;
    values_[value] = {{tensor, 0, 0, width * size, width, size}, true, false};
    row_bytes_ += width * size;
    return values_[value].rows;
  }

  // Makes `value` some columns of `whole`, which takes no copy unless it is an output.
  void place_in(int value, int whole, int64_t first, int64_t count) {
    const Rows part = columns_of(values_[whole].rows, first, count);
    if (is_output(value)) {
      add_move(Move::copy, place(value, count), {part});
    } else {
      values_[whole].is_private = false;
      values_[value] = {part, true, false};
    }
  }

  Move& add_move(Move::Kind kind, const Rows& to, std::initializer_list<Rows> from) {
    Move& move = layout_.moves.emplace_back();
    move.kind = kind;
    move.to = to;
    move.is_contiguous = to.is_contiguous();
    for (const Rows& operand : from) add_operand(move, operand);
    layout_.cost_of_row += to.width;
    return move;
  }

  static void add_operand(Move& move, const Rows& operand) {
    move.from[move.operand_count++] = operand;
    move.is_contiguous = move.is_contiguous && operand.is_contiguous();
  }

  // The value as a map of this width reads it, spread out or brought together first if need be.
  Rows as_operand(int value, int64_t width) {
    const Rows& rows = values_[value].rows;
    if (rows.width == width &&
        (rows.is_contiguous() || layout_.rows == 1 || width >= kNarrowestLoneRow)) {
      return rows;
    }
    Move& move =
        add_move(rows.width == 1 ? Move::fill : Move::copy, scratch_rows(width, rows.size), {rows});
    move.is_lasting = rows.stride == 0;
    return move.to;
  }

  bool add(const Chain::Link& link) {
    if (link.role == RowRole::map) return add_map(link);
    if (link.role == RowRole::product) return add_product(link);
    for (const int operand : link.operands) {
      if (!values_[operand].has_all_rows) return false;
    }
    if (link.role == RowRole::sum) return add_sum(link);
    if (link.role == RowRole::keep) return add_keep(link);
    if (link.role == RowRole::measure) return add_measure(link);
    if (input_of(link, link.axis).rank() != 0) return false;
    const int64_t axis = read_setting(link, link.axis, 0);
    if (axis != -1 && axis != shape_.rank() - 1) return false;
    return link.role == RowRole::split ? add_split(link) : add_concat(link);
  }

  // Whether the map may write its result where this value is.
  bool is_spent(int value, const Chain::Link& link, int64_t width) const {
    return values_[value].is_private && values_[value].rows.width == width &&
           chain_.dtypes[value] == chain_.dtypes[link.first_result] &&
           &chain_.links[chain_.last_user[value]] <= &link;
  }

  // Writing over what nothing else needs keeps the tile small, and spares memory a second stream.
  Rows place_map(const Chain::Link& link, int64_t width, bool has_all_rows) {
    const int result = link.first_result;
    if (is_output(result)) {
      const Rows rows = place(result, width);
      for (const int input : chain_.row_inputs) {
        if (!is_spent(input, link, width)) continue;
        layout_.results[chain_.output_of[result]].spent_input = input;
        values_[input].is_private = false;
        break;
      }
      return rows;
    }
    for (const int operand : link.operands) {
      const Rows& rows = values_[operand].rows;
      if (rows.tensor != RowLayout::kScratch || !is_spent(operand, link, width)) continue;
      values_[result] = {rows, has_all_rows, true};
      return rows;
    }
    return place(result, width, has_all_rows);
  }

  bool add_map(const Chain::Link& link) {
    int64_t width = 1;
    bool has_all_rows = false;
    for (const int operand : link.operands) {
      const Rows& rows = values_[operand].rows;
      if (rows.width != width && rows.width != 1 && width != 1) return false;
      width = std::max(width, rows.width);
      has_all_rows |= values_[operand].has_all_rows;
    }
    if (!has_all_rows && is_output(link.first_result)) return false;  // Its shape would be wrong.
    std::array<Rows, kernels::kMostOperands> operands;
    for (size_t i = 0; i < link.operands.size(); ++i) {
      operands[i] = as_operand(link.operands[i], width);
    }
    Move& move = add_move(Move::map, place_map(link, width, has_all_rows), {});
    move.function = link.function;
    for (size_t i = 0; i < link.operands.size(); ++i) add_operand(move, operands[i]);
    return true;
  }

  bool add_sum(const Chain::Link& link) {
    const int64_t width = values_[link.operands[0]].rows.width;
    const Rows result = place(link.first_result, width);
    Rows so_far = as_operand(link.operands[0], width);
    for (const int term : std::span(link.operands).subspan(1)) {
      if (values_[term].rows.width != width) return false;
      add_move(Move::map, result, {so_far, as_operand(term, width)}).function = link.function;
      so_far = result;
    }
    return true;
  }

  bool add_product(const Chain::Link& link) {
    const Placed& left = values_[link.operands[0]];
    const Tensor& weight = input_of(link, 1);
    if (shape_.rank() != 2 || !left.has_all_rows || weight.rank() != 2 ||
        input_of(link, 2).size() == 0) {
      return false;
    }
    const bool is_transposed = link.node->attr<bool>("transpose_b");
    const int64_t width = weight.shape()[is_transposed ? 0 : 1];
    if (left.rows.width != weight.shape()[is_transposed ? 1 : 0]) return false;
    const Rows packed = {link.inputs[2].slot, 0, 0, 0, 0, 0};
    Move& move = add_move(Move::multiply, place(link.first_result, width), {left.rows, packed});
    layout_.cost_of_row += weight.size() / kernels::kProductsInUnitCost;
    if (link.operands.size() == 1) return true;
    const Placed& addend = values_[link.operands[1]];
    const bool is_bias =
        link.operands[1] < std::ssize(chain_.inputs) && input_of(link, 3).rank() == 1;
    add_operand(move, addend.rows);
    return addend.rows.width == width && (addend.has_all_rows || is_bias);
  }

  bool add_keep(const Chain::Link& link) {
    const int64_t width = values_[link.operands[0]].rows.width;
    const Shape& shape = shape_with(width);
    if (input_of(link, 1).shape() != Shape{shape.rank()}) return false;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (read_setting(link, 1, axis) != shape[axis]) return false;
    }
    place_in(link.first_result, link.operands[0], 0, width);
    return true;
  }

  bool add_measure(const Chain::Link& link) {
    if (!is_output(link.first_result)) return true;
    const Shape& shape = shape_with(values_[link.operands[0]].rows.width);
    layout_.results[chain_.output_of[link.first_result]] = {chain_.dtypes[link.first_result],
                                                            Shape{shape.rank()}, shape};
    return *std::max_element(shape.begin(), shape.end()) <= std::numeric_limits<int32_t>::max();
  }

  bool add_split(const Chain::Link& link) {
    const int64_t total = values_[link.operands[0]].rows.width;
    const bool has_sizes = link.inputs.size() == 3;
    if (has_sizes && input_of(link, 1).shape() != Shape{link.result_count}) return false;
    int64_t column = 0;
    for (int i = 0; i < link.result_count; ++i) {
      const int64_t width = has_sizes ? read_setting(link, 1, i) : total / link.result_count;
      if (width <= 0 || width > total - column) return false;
      place_in(link.first_result + i, link.operands[0], column, width);
      column += width;
    }
    return column == total;
  }

  bool add_concat(const Chain::Link& link) {
    int64_t total = 0;
    for (const int operand : link.operands) total += values_[operand].rows.width;
    const Rows result = place(link.first_result, total);
    int64_t column = 0;
    for (const int operand : link.operands) {
      const Rows& part = values_[operand].rows;
      add_move(Move::copy, columns_of(result, column, part.width), {part});
      column += part.width;
    }
    return true;
  }

  const Chain& chain_;
  const KernelContext& context_;
  RowLayout& layout_;
  Shape shape_;  // Of a value that has all the rows, but for its width.
  bool is_flat_ = false;
  int64_t row_bytes_ = 0;                        // Of all values.
  int64_t scratch_bytes_ = 0;                    // Of one row of those in scratch.
  std::array<Placed, kMostFusedValues> values_;  // Left uninitialised.
};

}  // namespace

bool RowLayout::suits(const KernelContext& context) const {
  for (int i = 0; i < std::ssize(input_shapes); ++i) {
    if (context.input(i).shape() != input_shapes[i]) return false;
  }
  for (const auto& [input, position, value] : settings) {
    if (index_at(context.input(input), position) != value) return false;
  }
  return !input_shapes.empty();
}

bool RowLayout::arrange(const Chain& chain, const KernelContext& context, bool keeps_rows) {
  moves.clear();
  input_shapes.clear();
  settings.clear();
  results.resize(chain.outputs.size());
  cost_of_row = 0;
  if (!Arranger(chain, context, *this).run(keeps_rows)) {
    settings.clear();
    return false;
  }
  for (int i = 0; i < std::ssize(chain.inputs); ++i) {
    input_shapes.push_back(context.input(i).shape());
  }
  return true;
}

}  // namespace runnel::internal
