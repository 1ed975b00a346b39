// The assembler's elementwise instructions: from views of any layout to calls on contiguous rows.
#include <algorithm>
#include <cstring>
#include <functional>

#include "runnel/core/graph_state.h"
#include "runnel/runtime/schedule/assembler.h"

namespace runnel::internal {
namespace {

// Below this, a row costs more to call a function on than to compute.
constexpr int64_t kShortRow = 32;
constexpr int64_t kLongCopyBytes = 512;

// Leaves views of one shape with as few axes as all their layouts allow, and at least one.
void merge_axes(std::span<View> views) {
  const Shape old = views[0].shape;
  Shape shape;
  for (int axis = 0; axis < old.rank(); ++axis) {
    if (old[axis] == 1) continue;
    const int last = shape.rank() - 1;
    const bool merges = last >= 0 && std::all_of(views.begin(), views.end(), [&](const View& view) {
                          return view.layout.strides[last] == view.layout.strides[axis] * old[axis];
                        });
    if (merges) {
      shape[last] *= old[axis];
    } else {
      shape.push_back(old[axis]);
    }
    for (View& view : views) view.layout.strides[shape.rank() - 1] = view.layout.strides[axis];
  }
  for (View& view : views) {
    view.shape = shape.rank() > 0 ? shape : Shape{1};
    if (shape.rank() == 0) view.layout.strides[0] = 1;
    std::fill(view.layout.strides.begin() + view.shape.rank(), view.layout.strides.end(), 0);
  }
}

int64_t last_stride(const View& view) { return view.layout.strides[view.shape.rank() - 1]; }

void copy_bytes(const std::byte* const* operands, std::byte* result, int64_t count) {
  std::memcpy(result, operands[0], count);
}

template <class T>
void repeat_element(const std::byte* const* operands, std::byte* result, int64_t count) {
  kernels::vectorised([element = *reinterpret_cast<const T*>(operands[0]),
                       out = reinterpret_cast<T*>(result),
                       count] { std::fill_n(out, count, element); });
}

// Calls a function on each row of some views, of which the last is the result.
class RowWalk {
 public:
  RowWalk(kernels::RowFunction function, std::span<const View> views, int64_t count)
      : function_(function),
        count_(count),
        shape_(views[0].shape),
        blocks_(shape_.slice(0, shape_.rank() - 2).num_elements()) {
    for (size_t i = 0; i < views.size(); ++i) {
      for (int axis = 0; axis + 1 < shape_.rank(); ++axis) {
        steps_[axis][i + 1 < views.size() ? i : kResult] =
            views[i].layout.strides[axis] * views[i].element_bytes();
      }
    }
  }

  void operator()(Machine& /*machine*/, const Instruction& at) const {
    const int last = shape_.rank() - 2;  // The innermost axis that counts rows.
    for (int64_t block = 0; block < blocks_; ++block) {
      std::array<const std::byte*, kResult + 1> rows = {at.operands[0], at.operands[1],
                                                        at.operands[2], at.result};
      int64_t rest = block;
      for (int axis = last; axis-- > 0; rest /= shape_[axis]) {
        for (int k = 0; k <= kResult; ++k) rows[k] += rest % shape_[axis] * steps_[axis][k];
      }
      for (int64_t i = 0; i < shape_[last]; ++i) {
        function_(rows.data(), const_cast<std::byte*>(rows[kResult]), count_);
        for (int k = 0; k <= kResult; ++k) rows[k] += steps_[last][k];
      }
    }
  }

 private:
  static constexpr int kResult = 3;

  kernels::RowFunction function_;
  int64_t count_;
  Shape shape_;
  int64_t blocks_;
  int64_t steps_[Shape::kMaxRank][kResult + 1] = {};
};

}  // namespace

void Assembler::count_work(const View& view) {
  if (is_setting_up_) return;
  elements_ += view.shape.num_elements();
  largest_ = std::max(largest_, view.shape.num_elements());
}

// The last view is the result. `function` counts `count_scale` units for each element.
void Assembler::add_rows(kernels::RowFunction function, std::vector<View> views,
                         int64_t count_scale) {
  const View& result = views.back();
  count_work(result);
  const int64_t count = result.shape.dim(-1) * count_scale;
  Instruction instruction = {.function = function, .count = count};
  if (result.shape.rank() > 1) {
    instruction = {.action = &schedule_->actions.emplace_back(RowWalk(function, views, count))};
  }
  add(instruction, std::span(views).first(views.size() - 1), &result, true);
}

// A copy whose rows are contiguous. An invariant one is made once.
View Assembler::spread(const View& view, bool along_all_axes) {
  View from = view;
  for (int axis = 0; !along_all_axes && axis + 1 < view.shape.rank(); ++axis) {
    if (view.layout.strides[axis] == 0) from.shape[axis] = 1;
  }
  const Override once(is_setting_up_, is_setting_up_ || is_invariant(view));
  const View to = temporary(view.dtype, from.shape, view.is_partial);
  copy(from, to);
  return from.shape == view.shape ? to : to.broadcast(view.shape);
}

View Assembler::contiguous(const View& view) {
  return view.is_contiguous() ? view : spread(view, true);
}

void Assembler::map(kernels::RowFunction function, std::vector<View> operands, const View& result) {
  for (View& operand : operands) operand = operand.broadcast(result.shape);
  operands.push_back(result);
  merge_axes(operands);
  for (View& operand : std::span(operands).first(operands.size() - 1)) {
    const bool repeats_short_row =
        operand.shape.dim(-1) < kShortRow && is_invariant(operand) && !operand.is_contiguous();
    if (last_stride(operand) != 1 || repeats_short_row)
      operand = spread(operand, repeats_short_row);
  }
  // A result whose elements lie apart is computed one at a time.
  merge_axes(operands);
  if (last_stride(operands.back()) != 1) {
    for (View& view : operands) view.shape.push_back(1);
  }
  add_rows(function, std::move(operands), 1);
}

void Assembler::copy(const View& from, const View& to) {
  std::vector<View> views = {from.broadcast(to.shape), to};
  merge_axes(views);
  const int64_t bytes = to.element_bytes();
  if (last_stride(views[1]) == 1 && last_stride(views[0]) == 0) {
    return add_rows(bytes == 8   ? repeat_element<uint64_t>
                    : bytes == 4 ? repeat_element<uint32_t>
                                 : repeat_element<uint8_t>,
                    std::move(views), 1);
  }
  if (last_stride(views[0]) != 1 || last_stride(views[1]) != 1) {
    for (View& view : views) view.shape.push_back(1);
  }
  if (bytes < 4 || views[1].shape.dim(-1) * bytes >= kLongCopyBytes) {
    return add_rows(copy_bytes, std::move(views), bytes);
  }
  add_rows(kernels::row_function<std::identity, uint32_t, uint32_t>(), std::move(views), bytes / 4);
}

void Assembler::clear_at_start(const View& lasting) {
  const Override once(is_setting_up_, true);
  copy(constant(Tensor::zeros(lasting.dtype, {})), lasting);
}

}  // namespace runnel::internal
