#include "runnel/ops/support/arguments.h"

#include <algorithm>
#include <utility>

#include "runnel/core/access.h"
#include "runnel/core/evaluate.h"
#include "runnel/core/resources.h"

namespace runnel::internal {
namespace {

// Far more than any real graph needs; it keeps a corrupt file from exhausting memory.
constexpr int64_t kMostOutputs = 100'000;

bool could_list_sizes(const Type& type) {
  return is_index(type.dtype) && type.shape.is_known() && type.shape.rank() <= 1 &&
         type.shape.num_elements() <= Shape::kMaxRank;
}

// Unknown sizes become -1.
Tensor as_tensor(const Shape& sizes, DType dtype, const Shape& shape) {
  return dispatch_index(
      dtype, [&]<class T>() { return Tensor(std::vector<T>(sizes.begin(), sizes.end()), shape); });
}

}  // namespace

Shape Arguments::sizes(int i) const {
  const Integers listed = vector(i, "the shape");
  if (value(i).has_value()) return to_shape(value(i));
  Shape shape = Shape::of_rank(listed.count());
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = listed[axis].value_or(unknown);
  return shape;
}

void Arguments::refuse(int i, const char* what, int least_rank, int most_rank) const {
  const char* kind = most_rank == 0    ? "scalar"
                     : least_rank == 0 ? "scalar or vector"
                     : least_rank == 1 ? "vector"
                                       : "matrix";
  fail("Expected ", what, " to be an integer ", kind, ", but got ", dtype(i), " of shape ",
       shape(i), ".");
}

std::optional<std::bitset<Shape::kMaxRank>> axis_set(Arguments args, const Integers& axes) {
  const Shape& x = args.shape(0);
  if (!x.has_rank() || !axes.is_known()) return std::nullopt;
  std::bitset<Shape::kMaxRank> listed;
  for (int64_t i = 0; i < axes.count(); ++i) {
    const int axis = x.axis_index(*axes[i]);
    if (listed[axis]) {
      fail("Axis ", axis, " is listed twice in ", format_values(args.value(1)), ".");
    }
    listed.set(axis);
  }
  return listed;
}

void require_inputs(const Node& node, int count) {
  if (node.input_count() != count) {
    fail("Expected ", count, " inputs, but got ", node.input_count(), ".");
  }
}

DType index_attr(const Node& node, std::string_view name) {
  const DType dtype = node.attr<DType>(name);
  require_index(dtype);
  return dtype;
}

int output_count_attr(const Node& node, std::string_view name, int least) {
  const int64_t count = node.attr<int64_t>(name);
  if (count < least || count > kMostOutputs) {
    fail("The number of parts must be from ", least, " to ", kMostOutputs, ", but is ", count, ".");
  }
  return static_cast<int>(count);
}

Type type_listing(const Shape& sizes, DType dtype, const Shape& shape) {
  Type type(dtype, shape);
  const auto fits = [&](int64_t size) { return dtype == int64 || std::in_range<int32_t>(size); };
  if (!sizes.has_rank() || !std::all_of(sizes.begin(), sizes.end(), fits)) return type;
  type.sizes = sizes;
  if (sizes.is_known()) type.value = as_tensor(sizes, dtype, shape);
  return type;
}

// The op's own kernel does the moving, on tensors in which -1 stands for each unknown size.
Types carry_sizes(const Node& node, Types outputs, int first, int last) {
  if (!std::all_of(outputs.begin(), outputs.end(), could_list_sizes)) return outputs;
  std::vector<Tensor> slots(outputs.size());
  std::vector<Access::Input> inputs;
  for (int i = 0; i < node.input_count(); ++i) {
    const Type& input = node.input(i);
    inputs.push_back({static_cast<int>(slots.size()), false});
    if (input.value.has_value()) {
      slots.push_back(input.value);
    } else if (i >= first && i < last && could_list_sizes(input)) {
      const Shape nothing = Shape::of_rank(input.shape.num_elements());
      slots.push_back(as_tensor(input.sizes.value_or(nothing), input.dtype, input.shape));
    } else {
      return outputs;
    }
  }
  try {
    Resources resources = Access::resources(throw_warning);
    const Device device;
    KernelContext context = Access::context(device, slots.data(), inputs, 0);
    bind_kernel(node, resources)(context);
  } catch (const Error&) {
    return outputs;  // It is an error only if a run reaches the node.
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    Shape sizes;
    for (int64_t j = 0; j < slots[i].size(); ++j) {
      sizes.push_back(std::max(index_at(slots[i], j), unknown));
    }
    outputs[i] = type_listing(sizes, outputs[i].dtype, outputs[i].shape);
  }
  return outputs;
}

}  // namespace runnel::internal
