// What a loop reads and writes one step at a time: arrays, rows of tensors, and sums of products.
#include <algorithm>
#include <cstring>

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/held.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/kernels/dense/elementwise.h"
#include "runnel/kernels/dense/gemm.h"
#include "runnel/kernels/dense/product_sum.h"
#include "runnel/kernels/dense/steps_ahead.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/fused/products.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/runtime/schedule/loop_lowering.h"
#include "runnel/runtime/schedule/step_count.h"

namespace runnel::internal {
namespace {

using kernels::Array;

int64_t read_index(const std::byte* indices, DType dtype, int i = 0) {
  return dtype == int32 ? reinterpret_cast<const int32_t*>(indices)[i]
                        : reinterpret_cast<const int64_t*>(indices)[i];
}

// An element of an array or a row of a tensor, or null if there is none.
const std::byte* step_of(const Tensor& source, bool is_array, int64_t index, int64_t bytes) {
  if (is_array) return Array::of(source).address(index);
  return index >= 0 && index < source.shape()[0] ? source.data() + index * bytes : nullptr;
}

}  // namespace

struct LoopLowering::Lookup {
  struct Subscript {
    int position;  // Among the indices.
    int axis;
    int64_t stride_bytes;
  };

  /// Null if an index is out of range, or the element was never written.
  const std::byte* find(Machine& machine, const std::byte* indices) const {
    const Tensor& held = machine.slots()[source];
    if (is_array) return Array::of(held).address(read_index(indices, index_dtype));
    const std::byte* address = held.data();
    for (const auto& [position, axis, stride_bytes] : subscripts) {
      const int64_t size = held.shape()[axis];
      int64_t index = read_index(indices, index_dtype, position);
      if (index < 0 && counts_from_end) index += size;
      if (index < 0 || index >= size) return nullptr;
      address += index * stride_bytes;
    }
    return address;
  }

  int source;
  bool is_array = false;
  std::vector<Subscript> subscripts = {};
  bool counts_from_end = false;
  int cleared = -1;
  DType index_dtype = int32;
};

// The slot in which input `i` lies throughout the loop, if it does.
std::optional<int> LoopLowering::fixed_source(const Step& step, int i) {
  const int slot = step.inputs[i].slot;
  const auto found = known_.find(slot);
  if (found == known_.end() || found->second.is_outer) return slot;
  const int variable = found->second.updated_variable;
  if (variable < 0 || updated_[variable].latest != slot) return std::nullopt;
  return loop_.variables[variable];
}

// The step's result stands for the variable that it has updated.
void LoopLowering::pass_on(const Step& step) {
  const Known variable = known_.at(step.inputs[0].slot);
  known_.insert_or_assign(step.first_output, variable);
  updated_[variable.updated_variable].latest = step.first_output;
}

bool LoopLowering::lower_sequence_op(const Step& step) {
  const Node& node = *step.node;
  if (node.op == &kLookAheadProduct) return lower_look_ahead(step);
  if (role_of(node) == Role::expand_dims) return lower_new_axis(step);
  const std::optional<int> source = step.inputs.empty() ? std::nullopt : fixed_source(step, 0);
  if (!source) return false;
  const auto found = known_.find(step.inputs[0].slot);
  const bool is_updated = found != known_.end() && found->second.updated_variable >= 0;
  const Role role = role_of(node);
  if (node.op == &kArrayGet) return lower_array_read(step, *source);
  if (!is_updated)
    return (role == Role::gather || role == Role::slice) && lower_slice(step, *source);
  if (open_cond_ != nullptr) return false;
  if (role == Role::add_to_slice) return lower_slice(step, *source);
  if (node.op == &kAddProduct) return lower_sum_of_products(step);
  return (node.op == &kArrayPut || node.op == &kArrayAccumulate || node.op == &kArrayClear) &&
         lower_array_change(step);
}

// What the lookup cannot find is left to the op's kernel, which gives zeros or throws.
View LoopLowering::look_up(const Step& step, const Node& node, Lookup lookup, const Type& result) {
  const View indices = code_.contiguous(whole(view_of(step, 1)));
  lookup.index_dtype = indices.dtype;
  const View view = code_.placed(result.dtype, result.shape);
  std::vector<Tensor> constants;
  constants.reserve(node.inputs.size());
  for (const Output input : node.inputs) constants.push_back(input.type().value);

  const auto ask_kernel = [&step, constants, indices, view](Machine& machine, int source,
                                                            const std::byte* at) {
    constexpr int kMostInputs = 5;
    Tensor slots[kMostInputs + 1] = {machine.slots()[source],
                                     machine.device().allocate(indices.dtype, indices.shape)};
    std::memcpy(slots[1].mutable_data(), at, slots[1].byte_size());
    for (size_t i = 2; i < constants.size(); ++i)
      slots[i] = constants[i].has_value() ? constants[i] : slots[1];
    static constexpr Access::Input kInputs[] = {
        {0, false}, {1, false}, {2, false}, {3, false}, {4, false}};
    KernelContext context = Access::context(
        machine.device(), slots, std::span(kInputs).first(constants.size()), kMostInputs);
    step.kernel(context);
    const Tensor& found = slots[kMostInputs];
    if (found.shape() != view.shape)
      fail("Expected an element of shape ", view.shape, ", but got ", found.shape(), ".");
    return found;
  };
  code_.act(
      [lookup = std::move(lookup), ask_kernel, view, kept = code_.kept_tensor()](
          Machine& machine, const Instruction& at) {
        const std::byte* address = lookup.find(machine, at.operands[0]);
        if (address == nullptr) {
          address =
              (machine.kept(kept) = ask_kernel(machine, lookup.source, at.operands[0])).data();
        } else if (lookup.cleared >= 0 && machine.kept(lookup.cleared).has_value() &&
                   machine.kept(lookup.cleared)
                       .data<bool>()[read_index(at.operands[0], lookup.index_dtype)]) {
          address = (machine.kept(kept) = machine.device().zeros(view.dtype, view.shape)).data();
        }
        machine.place(view.storage, address);
      },
      {indices});
  return view;
}

bool LoopLowering::lower_array_read(const Step& step, int source) {
  TypedNode node(*step.node, input_types(step));
  Type& array = node.input(0);
  if (array.array_depth != 1 || node->input(1).shape.rank() != 0) return false;
  const Shape element = observe(Fact::Kind::element_shape, source).shape;
  if (element == Fact::kRagged || !element.compatible_with(array.shape)) return false;
  array.shape = array.shape.merge(element);
  if (step.inputs.size() > 2 && !node->input(2).value.has_value()) {
    if (!input(step, 2).is_outer) return false;
    node.input(2).value = observe(Fact::Kind::value, step.inputs[2].slot).value;
  }
  if (!node.infer() || !is_plain(node->outputs[0])) return false;
  Type result = node->outputs[0];

  // The history of a shape, which a gradient asks for, is often the same in every step.
  if (is_index(result.dtype) && result.shape.num_elements() <= Shape::kMaxRank) {
    result.value = observe(Fact::Kind::repeated_element, source).value;
    if (result.value.has_value()) {
      define(step.first_output, result);
      return true;
    }
  }
  Lookup lookup = {.source = source, .is_array = true};
  if (const int variable = input(step, 0).updated_variable; variable >= 0) {
    Updated& updated = updated_[variable];
    if (updated.is_written) return false;
    if (updated.cleared < 0) updated.cleared = code_.kept_tensor();
    lookup.cleared = updated.cleared;
  }
  define(step.first_output, result, look_up(step, *node, std::move(lookup), result));
  return true;
}

// A gather at one index, or a subscript whose only changing bounds are single indices.
bool LoopLowering::lower_slice(const Step& step, int source) {
  const Node& original = *step.node;
  const bool gathers = role_of(original) == Role::gather;
  Type indices = input(step, 1).type;
  if (!is_plain(indices) || indices.value.has_value()) return false;
  int64_t indexed_axes = 0;  // As a mask.
  if (gathers) {
    const std::optional<int64_t> axis = original.input(2).as_index();
    if (indices.shape.rank() != 0 || original.attr<int64_t>("batch_dims") != 0 || !axis ||
        *axis < 0 || *axis >= Shape::kMaxRank)
      return false;
    indexed_axes = int64_t{1} << *axis;
  } else {
    if (step.inputs.size() < 4 || original.attr<int64_t>("ellipsis_mask") != 0 ||
        original.attr<int64_t>("new_axis_mask") != 0 || !input(step, 3).type.value.has_value()) {
      return false;
    }
    indexed_axes = original.attr<int64_t>("shrink_axis_mask");
  }
  // The number of rows must not matter, as it is often the number of steps.
  Types types = {
      Type(original.input(0).dtype, (indexed_axes & 1) != 0
                                        ? Shape{1} + observe(Fact::Kind::row_shape, source).shape
                                        : observe(Fact::Kind::shape, source).shape)};
  for (int i = 1; i < std::ssize(step.inputs); ++i) types.push_back(input(step, i).type);
  types[1].sizes.reset();
  const bool adds = role_of(original) == Role::add_to_slice;
  if (!is_plain(types[0]) || (adds && !is_plain(types[4]))) return false;
  TypedNode node(original, types);
  if (!node.infer()) return false;

  const Shape& shape = types[0].shape;
  const kernels::Layout all = kernels::Layout::of(shape);
  Lookup lookup = {.source = source, .counts_from_end = !gathers};
  const int listed = gathers ? shape.rank() : static_cast<int>(indices.shape[0]);
  kernels::Layout part;
  Shape kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis < listed && (indexed_axes >> axis & 1) != 0) {
      lookup.subscripts.push_back(
          {gathers ? 0 : axis, axis,
           all.strides[axis] * static_cast<int64_t>(size_of(types[0].dtype))});
    } else {
      part.strides[kept.rank()] = all.strides[axis];
      kept.push_back(shape[axis]);
    }
  }
  // The other axes must be taken whole, and in order.
  const Type result(types[0].dtype, kept);
  for (int axis = 0; !gathers && axis < listed; ++axis) {
    const int64_t whole_axes =
        original.attr<int64_t>("begin_mask") & original.attr<int64_t>("end_mask");
    if (((indexed_axes | whole_axes) >> axis & 1) == 0 ||
        Arguments(*node).vector(3, "strides")[axis] != 1)
      return false;
  }
  // Two updates might take their rows along different axes.
  if (adds && tiling_.axes() > 0 &&
      std::exchange(updated_[input(step, 0).updated_variable].is_written, true))
    throw NoSchedule();
  View view = look_up(step, *node, std::move(lookup), result);
  view.layout = part;
  if (!adds) {
    define(step.first_output, result, view);
    return true;
  }
  View term = view_of(step, 4);
  if (tiling_.axes() > 0) std::tie(view, term) = std::pair(partial(view), partial(term));
  code_.map(kernels::add_row(view.dtype), {view, term}, view);
  result_.written_in_place.push_back(source);
  pass_on(step);
  return true;
}

bool LoopLowering::lower_array_change(const Step& step) {
  const int variable = input(step, 0).updated_variable;
  Updated& updated = updated_[variable];
  const Known& index = input(step, 1);
  const bool clears = step.node->op == &kArrayClear;
  if (declared(variable).array_depth != 1 || index.type.shape.rank() != 0 || updated.is_written)
    return false;
  // A write can wait for the end of the loop if it is the only use of its element.
  if (!clears && (updated.cleared >= 0 || !is_plain(input(step, 2).type) ||
                  !never_repeats(*loop_.node, step.node->inputs[1]))) {
    return false;
  }
  const View position = whole(view_of(step, 1));
  if (clears) {
    if (updated.cleared < 0) updated.cleared = code_.kept_tensor();
    const auto mark = [source = loop_.variables[variable], kept = updated.cleared,
                       dtype = position.dtype](Machine& machine, const Instruction& at) {
      const int64_t size = Array::of(machine.slots()[source]).size();
      Tensor& marks = machine.kept(kept);
      if (!marks.has_value()) marks = machine.device().zeros(boolean, {size});
      const int64_t cleared = read_index(at.operands[0], dtype);
      if (cleared >= 0 && cleared < size) marks.mutable_data<bool>()[cleared] = true;
    };
    code_.act(mark, {position});
  } else {
    updated.is_written = true;
    view_of(step, 2);
  }
  if (!clears || loop_.is_output_used[variable]) {
    result_.changes.push_back(
        {&step, variable, {}, clears ? std::nullopt : std::optional(LoopCode::Series())});
  }
  pass_on(step);
  return true;
}

// Multiplies this machine's rows of the next steps at once, into a window that later steps point
// into.
bool LoopLowering::lower_look_ahead(const Step& step) {
  TypedNode node(*step.node, {input(step, 0).type, input(step, 1).type});
  if (!is_plain(node->input(0)) || !is_plain(node->input(1)) || !node.infer()) return false;
  const Operands in = operands_of(step, *node);
  const View a = in.input(0);
  const View b = in.input(1);
  const std::optional<View> packed = packed_operand(step);
  const int64_t most_steps = kernels::StepsAhead::kRowsAhead / a.shape[0];
  const std::optional<int> source = fixed_source(step, 4);
  const bool is_array = step.node->input(4).array_depth > 0;
  if (most_steps < 2 || !packed || !source || *source != step.inputs[4].slot ||
      input(step, 0).is_from_kernel || !a.is_contiguous()) {
    const View result = in.new_result();
    multiply(a, b, packed ? &*packed : nullptr, nullptr, result);
    define(step.first_output, node->outputs[0], result);
    return true;
  }
  View result = code_.placed(a.dtype, in.shape());
  result.is_partial = a.is_partial;
  const View steps = code_.lasting(a.dtype, Shape{most_steps} + a.shape);
  const View window = code_.lasting(a.dtype, Shape{most_steps} + result.shape);
  const View bounds = code_.lasting(int64, {2});  // Of the steps in the window.
  code_.clear_at_start(bounds);
  const View index = whole(view_of(step, 5));
  const int64_t step_bytes = node->input(0).shape.num_elements() * a.element_bytes();
  multiplications_ += a.shape.num_elements() * b.shape[1];

  dispatch_float(a.dtype, [&]<class T>() {
    kernels::Gemm<T> sizes;
    sizes.depth = sizes.a.row_stride = a.shape[1];
    sizes.columns = sizes.out_stride = b.shape[1];
    const auto look_ahead = [=, a_bytes = a.byte_size(), result_bytes = result.byte_size(),
                             source = *source](Machine& machine, const Instruction& at) {
      const int64_t now = read_index(at.operands[2], index.dtype);
      auto* range = reinterpret_cast<int64_t*>(machine.in_arena(bounds.storage));
      if (now < range[0] || now >= range[1]) {
        std::byte* gathered = machine.in_arena(steps.storage);
        int64_t count = 0;
        for (const std::byte* rows = at.operands[0]; rows != nullptr;) {
          std::memcpy(gathered + count++ * a_bytes, rows, a_bytes);
          rows = count < most_steps
                     ? step_of(machine.slots()[source], is_array, now + count, step_bytes)
                     : nullptr;
          if (rows != nullptr) rows += machine.first_row() * a.row_bytes;
        }
        kernels::Gemm<T> product = sizes;
        product.rows = count * a.shape[0];
        product.a.data = reinterpret_cast<const T*>(gathered);
        product.packed_b = at.operand<T>(1);
        product.out = at.out<T>();
        kernels::gemm(machine.device(), product);
        range[0] = now;
        range[1] = now + count;
      }
      machine.place(result.storage, at.result + (now - range[0]) * result_bytes);
    };
    code_.act(look_ahead, {a, *packed, index}, &window);
  });
  define(step.first_output, node->outputs[0], result);
  return true;
}

// Each machine adds its own rows to its own part of the sum.
bool LoopLowering::lower_sum_of_products(const Step& step) {
  const Type a = input(step, 1).type;
  const Type b = input(step, 2).type;
  if (!is_plain(a) || !is_plain(b)) return false;
  const auto rows = [&](int i) {
    return code_.contiguous(tiling_.axes() > 0 ? partial(view_of(step, i)) : view_of(step, i));
  };
  const View left = rows(1);
  const View right = step.inputs[1].slot == step.inputs[2].slot ? left : rows(2);
  const int source = loop_.variables[input(step, 0).updated_variable];
  code_.act(
      [a = a.shape, b = b.shape, source, size = right.shape.num_elements()](Machine& machine,
                                                                            const Instruction& at) {
        auto& sum = held<kernels::ProductSum>(machine.slots()[source]);
        sum.check(a, b);
        sum.add(machine.device(), machine.part(), at.operands[0], at.operands[1], size);
      },
      {left, right});
  multiplications_ += left.shape.num_elements() * b.shape.dim(-1);
  result_.sums_over_batch = true;
  pass_on(step);
  return true;
}

// The gradient of a gather puts an axis before the batch's. Machines that share the batch can use
// that value only to log it, as its bytes are those of the op's input.
bool LoopLowering::lower_new_axis(const Step& step) {
  const Known& rows = input(step, 0);
  if (!rows.view || !rows.view->is_partial || step.node->input(1).as_index() != 0) return false;
  const Type result(rows.type.dtype, Shape{1} + rows.type.shape);
  if (!is_plain(result)) return false;
  define(step.first_output, result);
  unexpanded_[step.first_output] = step.inputs[0].slot;
  return true;
}

int LoopLowering::add_log(const Type& type, bool is_of_variable) {
  const auto new_row = [&] { return code_.placed(type.dtype, type.shape).storage; };
  result_.logs.push_back({type.dtype, type.shape,
                          type.shape.num_elements() * static_cast<int64_t>(size_of(type.dtype)),
                          new_row(), is_of_variable ? new_row() : -1});
  return static_cast<int>(result_.logs.size()) - 1;
}

LoopCode::Series LoopLowering::series_of(int slot) {
  Known& value = known_.at(slot);
  if (value.type.value.has_value())
    return {.constant = value.type.value, .shape = value.type.shape};
  if (value.is_outer) return {.slot = slot, .shape = value.type.shape};
  if (const auto found = unexpanded_.find(slot); found != unexpanded_.end()) {
    const LoopCode::Series rows = series_of(found->second);
    return {.log = rows.log, .first = rows.first, .shape = value.type.shape};
  }
  const View view = view_of(slot, value);
  for (int i = 0; code_.is_whole(view) && i < std::ssize(result_.logs); ++i) {
    const LoopCode::Log& log = result_.logs[i];
    const int home = code_.home(view);
    if (home != log.current && home != log.previous) continue;
    return {.log = i,
            .first = home == log.current && log.previous >= 0 ? 1 : 0,
            .shape = value.type.shape};
  }
  const int log = add_log(value.type, false);
  store(view, View::of(result_.logs[log].current, view.dtype, value.type.shape));
  return {.log = log, .shape = value.type.shape};
}

}  // namespace runnel::internal
