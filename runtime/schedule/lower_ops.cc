// The instructions of each role.
#include <bitset>
#include <functional>

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/gemm.h"
#include "runnel/kernels/dense/row_reductions.h"
#include "runnel/ops/fused/products.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/runtime/schedule/lowering.h"

namespace runnel::internal {
namespace {

using Axes = std::bitset<Shape::kMaxRank>;

// To transpose more, the kernel is faster.
constexpr int64_t kMostMovedOneByOne = 64;
// While threads share a batch, only a product this large asks for more of them.
constexpr int64_t kLargeProduct = 1 << 23;

View transposed(View view) {
  const int last = view.shape.rank() - 1;
  std::swap(view.shape[last - 1], view.shape[last]);
  std::swap(view.layout.strides[last - 1], view.layout.strides[last]);
  return view;
}

// The strides of a view's last two axes. That of an axis of size 1 is as if it were contiguous.
std::pair<int64_t, int64_t> matrix_strides(const View& view) {
  const int last = view.shape.rank() - 1;
  const int64_t columns = view.shape[last] == 1 ? 1 : view.layout.strides[last];
  if (view.shape[last - 1] > 1) return {view.layout.strides[last - 1], columns};
  return {columns == 1 ? view.shape[last] : 1, columns};
}

// Where matrix `index` of a batch starts.
int64_t matrix_offset(const View& view, int64_t index) {
  int64_t offset = 0;
  for (int axis = view.shape.rank() - 2; axis-- > 0; index /= view.shape[axis]) {
    offset += index % view.shape[axis] * view.layout.strides[axis];
  }
  return offset;
}

std::optional<Axes> reduced_axes(const Node& node) {
  if (role_of(node) != Role::sum_to_shape) {
    return axis_set(node, Arguments(node).integers(1, "the axes", 0, 1));
  }
  const Shape& x = node.input(0).shape;
  const Shape& result = node.outputs[0].shape;
  if (result.rank() > x.rank()) return std::nullopt;
  Axes axes;
  for (int back = 1; back <= x.rank(); ++back) {
    const int64_t size = back <= result.rank() ? result.dim(-back) : 1;
    if (size != 1 && size != x.dim(-back)) return std::nullopt;
    axes[x.rank() - back] = size == 1;
  }
  return axes;
}

template <class T>
Action on_rows(typename kernels::RowReductions<T>::OnRows function, int64_t rows, int64_t width) {
  return [=](Machine& /*machine*/, const Instruction& at) {
    function(at.operand<T>(0), at.out<T>(), rows, width);
  };
}

}  // namespace

std::optional<std::vector<View>> Lowering::lower_views(const Operands& in) {
  const Node& node = in.node;
  const Role role = role_of(node);
  const int source = role == Role::split || role == Role::fill ? 1 : 0;
  // A kernel's result may be a large buffer that is updated in place. A view of it would be copied.
  const Known& value = input(in.step, std::min(source, node.input_count() - 1));
  const bool repeats = role == Role::broadcast || role == Role::fill || role == Role::tile;
  if (value.is_from_kernel && !value.view && !repeats) return std::nullopt;
  for (int i = 0; i < node.input_count(); ++i) {
    if (i != source && !node.input(i).value.has_value()) return std::nullopt;
  }
  switch (role) {
    case Role::identity:
      return std::vector{view_of(in.step, 0)};
    case Role::reshape:
    case Role::expand_dims:
    case Role::squeeze: {
      const View x = view_of(in.step, 0);
      std::optional<View> view = x.is_partial ? std::nullopt : x.reshaped(node.outputs[0].shape);
      if (!view) view = in.input(0).reshaped(in.shape());
      return std::vector{view ? *view : *code_.contiguous(in.input(0)).reshaped(in.shape())};
    }
    case Role::tile:
      for (int axis = 0; axis < node.input(0).shape.rank(); ++axis) {
        const int64_t size = node.input(0).shape[axis];
        if (size != 1 && size != node.outputs[0].shape[axis]) return std::nullopt;
      }
      [[fallthrough]];
    case Role::broadcast:
    case Role::fill: {
      const View x = in.input(source);
      return std::vector{x.broadcast(x.is_partial ? in.shape() : node.outputs[0].shape)};
    }
    case Role::transpose: {
      const Shape& shape = node.input(0).shape;
      if (shape.rank() == 0) return std::nullopt;
      const int last = shape.rank() - 1;
      const bool moves_rows = shape.axis_index(index_at(node.input(1).value, last)) == last;
      if (!moves_rows && shape.num_elements() > kMostMovedOneByOne) return std::nullopt;
      const View x = in.input(0);
      View view = x;
      view.shape = in.shape();
      for (int axis = 0; axis < x.shape.rank(); ++axis) {
        view.layout.strides[axis] =
            x.layout.strides[x.shape.axis_index(index_at(node.input(1).value, axis))];
      }
      return std::vector{view};
    }
    case Role::slice: {
      View view = code_.contiguous(in.input(0));
      const int64_t offset = view.layout.offset;
      view.shape = in.shape();
      view.layout = traits_of(node).part(node);
      view.layout.offset += offset;
      return std::vector{view};
    }
    case Role::split:
    case Role::split_sizes: {
      const View x = in.input(source);
      const int axis = x.shape.axis_index(*node.input(role == Role::split ? 0 : 2).as_index());
      std::vector<View> parts;
      int64_t start = 0;
      for (const Type& part : node.outputs) {
        parts.push_back(
            x.narrowed(axis, std::exchange(start, start + part.shape[axis]), part.shape[axis]));
      }
      return parts;
    }
    default:
      return std::nullopt;
  }
}

std::optional<View> Lowering::lower_arithmetic(const Operands& in) {
  const Node& node = in.node;
  if (const ElementwiseOp* op = as_elementwise(node)) {
    std::vector<View> operands;
    operands.reserve(node.inputs.size());
    for (int i = 0; i < node.input_count(); ++i) operands.push_back(in.input(i));
    const View result = in.new_result();
    code_.map(op->select(node).function, std::move(operands), result);
    return result;
  }
  switch (role_of(node)) {
    case Role::add_n: {
      if (node.input_count() == 1) return in.input(0);
      const View sum = in.new_result();
      for (int i = 1; i < node.input_count(); ++i) {
        code_.map(kernels::add_row(sum.dtype), {i == 1 ? in.input(0) : sum, in.input(i)}, sum);
      }
      return sum;
    }
    case Role::concat:
    case Role::stack:
      for (const Output part : node.inputs) {
        if (!is_plain(part.type())) return std::nullopt;
      }
      return lower_joining(in);
    case Role::sum:
    case Role::mean:
    case Role::maximum:
    case Role::sum_to_shape:
    case Role::softmax:
    case Role::log_softmax:
      return is_float(node.outputs[0].dtype) ? lower_reduction(in) : std::nullopt;
    case Role::product:
    case Role::batch_product:
      if (!is_float(node.outputs[0].dtype)) return std::nullopt;
      return lower_product(in);
    default:
      return std::nullopt;
  }
}

View Lowering::lower_joining(const Operands& in) {
  const bool stacks = role_of(in.node) == Role::stack;
  const int count = in.node.input_count() - (stacks ? 0 : 1);
  Shape shape = in.shape();
  const int axis =
      shape.axis_index(stacks ? in.node.attr<int64_t>("axis") : *in.node.input(count).as_index());
  shape[axis] = 1;
  if (count == 1) return stacks ? *in.input(0).reshaped(shape) : in.input(0);
  const View result = in.new_result();
  int64_t start = 0;
  for (int i = 0; i < count; ++i) {
    const View part = stacks ? *in.input(i).reshaped(shape) : in.input(i);
    code_.copy(part, result.narrowed(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
  return result;
}

std::optional<View> Lowering::lower_reduction(const Operands& in) {
  const Role role = role_of(in.node);
  const Shape& x = in.node.input(0).shape;
  return dispatch_float(in.node.outputs[0].dtype, [&]<class T>() -> std::optional<View> {
    const kernels::RowReductions<T>& kernel = kernels::row_reductions<T>();
    if (role == Role::softmax || role == Role::log_softmax) {
      const View result = in.new_result();
      const int64_t width = x.dim(-1);
      code_.count_work(result);
      code_.act(on_rows<T>(role == Role::softmax ? kernel.softmax : kernel.log_softmax,
                           result.shape.num_elements() / width, width),
                {code_.contiguous(in.input(0))}, &result);
      return result;
    }
    std::optional<Axes> axes = reduced_axes(in.node);
    if (!axes) return std::nullopt;
    for (int axis = 0; axis < x.rank(); ++axis) (*axes)[axis] = (*axes)[axis] && x[axis] > 1;
    if (role == Role::maximum && *axes != Axes().set(std::max(x.rank() - 1, 0)))
      return std::nullopt;

    // Each run of adjacent axes is one pass, from the last.
    View value = in.input(0);
    for (int end = x.rank(); end > 0; --end) {
      if (!(*axes)[end - 1]) continue;
      int first = end - 1;
      while (first > 0 && ((*axes)[first - 1] || value.shape[first - 1] == 1)) --first;
      const int64_t outer = value.shape.slice(0, first).num_elements();
      const int64_t count = value.shape.slice(first, end).num_elements();
      const int64_t inner = value.shape.slice(end).num_elements();
      Shape shape = value.shape;
      for (int axis = first; axis < end; ++axis) shape[axis] = 1;
      Action reduce = [=, sum = kernel.sum_middle](Machine& /*machine*/, const Instruction& at) {
        sum(at.operand<T>(0), at.out<T>(), outer, count, inner);
      };
      if (inner == 1)
        reduce = on_rows<T>(role == Role::maximum ? kernel.maximum : kernel.sum, outer, count);
      const View reduced = code_.temporary(value.dtype, shape, value.is_partial);
      code_.count_work(value);
      code_.act(std::move(reduce), {code_.contiguous(value)}, &reduced);
      value = reduced;
      end = first + 1;
    }
    value = *value.reshaped(in.shape());
    if (role != Role::mean || axes->none()) return value;
    const int64_t terms = x.num_elements() / in.node.outputs[0].shape.num_elements();
    const auto count = static_cast<T>(terms);
    code_.map(kernels::row_function<std::divides<>, T, T, T>(), {value, code_.constant(count)},
              value);
    return value;
  });
}

std::optional<View> Lowering::packed_operand(const Step& step) {
  if (step.inputs.size() < 3 || !is_plain(input(step, 2).type)) return std::nullopt;
  return view_of(step, 2);
}

View Lowering::lower_product(const Operands& in) {
  const bool is_batch = role_of(in.node) == Role::batch_product;
  View a = in.input(0);
  View b = in.input(1);
  if (in.node.attr<bool>(is_batch ? "adj_x" : "transpose_a")) a = transposed(a);
  if (in.node.attr<bool>(is_batch ? "adj_y" : "transpose_b")) b = transposed(b);
  const std::optional<View> packed = packed_operand(in.step);
  const View result = in.new_result();
  std::optional<View> addend;
  if (in.node.op == &kProductAndSum) addend = in.input(3).broadcast(result.shape);
  multiply(a, b, packed ? &*packed : nullptr, addend ? &*addend : nullptr, result);
  return result;
}

void Lowering::multiply(View a, View b, const View* packed, const View* addend,
                        const View& result) {
  const Shape batch = result.shape.slice(0, result.shape.rank() - 2);
  const auto as_matrices = [&](View view) {
    const auto [rows, columns] = matrix_strides(view);
    if (std::min(rows, columns) != 1) view = code_.contiguous(view);
    return view.broadcast(batch + view.shape.slice(view.shape.rank() - 2));
  };
  a = as_matrices(a);
  b = as_matrices(b);
  std::vector<View> operands = {a, packed != nullptr ? *packed : b};
  if (addend != nullptr) {
    operands.push_back(matrix_strides(*addend).second == 1 ? *addend : code_.contiguous(*addend));
  }
  dispatch_float(result.dtype, [&]<class T>() {
    kernels::Gemm<T> sizes;
    sizes.rows = a.shape.dim(-2);
    sizes.depth = a.shape.dim(-1);
    sizes.columns = sizes.out_stride = b.shape.dim(-1);
    std::tie(sizes.a.row_stride, sizes.a.column_stride) = matrix_strides(a);
    std::tie(sizes.b.row_stride, sizes.b.column_stride) = matrix_strides(b);
    if (addend != nullptr) sizes.addend_stride = matrix_strides(operands[2]).first;
    const int64_t work = sizes.rows * sizes.depth * sizes.columns;
    multiplications_ += work * batch.num_elements();
    largest_weight_bytes_ =
        std::max<int64_t>(largest_weight_bytes_, sizes.depth * sizes.columns * sizeof(T));
    const bool uses_threads = tiling_.axes() == 0 || work >= kLargeProduct;
    code_.act(
        [=, is_packed = packed != nullptr, count = batch.num_elements()](Machine& machine,
                                                                         const Instruction& at) {
          const Device device =
              uses_threads ? machine.device() : Access::without_threads(machine.device());
          kernels::Gemm<T> product = sizes;
          product.addend = at.operand<T>(2);
          for (int64_t i = 0; i < count; ++i) {
            product.a.data = at.operand<T>(0) + matrix_offset(a, i);
            (is_packed ? product.packed_b : product.b.data) =
                at.operand<T>(1) + matrix_offset(b, i);
            product.out = at.out<T>() + i * sizes.rows * sizes.columns;
            kernels::gemm(device, product);
          }
        },
        operands, &result);
  });
}

}  // namespace runnel::internal
