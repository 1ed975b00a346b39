// Lowerings of ops on complex numbers, as spectra need them. Between nodes, a complex tensor is a
// real one with a new first axis: its real part, and its imaginary part.
#include <algorithm>

#include "runnel/io/import/lowering.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/signal.h"
#include "runnel/ops/math/trigonometry.h"

namespace runnel::internal {
namespace {

using Source = const SourceNode&;

// Each acts on the two parts separately.
constexpr std::string_view kLinearOps[] = {
    "Add",      "AddN",  "AddV2", "BroadcastTo", "ConcatV2", "EnsureShape",  "ExpandDims",
    "GatherV2", "Mean",  "Neg",   "Pack",        "Pad",      "Reshape",      "ReverseV2",
    "SelectV2", "Slice", "Split", "SplitV",      "Squeeze",  "StopGradient", "StridedSlice",
    "Sub",      "Sum",   "Tile",  "Transpose",   "Unpack",   "ZerosLike"};

Spectrum parts_of(Source node, int i) {
  if (!node.item(i).is_data()) fail("Input ", i, " must be a tensor.");
  const std::vector<Value> parts = unstack(node.item(i).value, 0, 2);
  return {parts[0], parts[1]};
}

Items joined(const Value& real, const Value& imaginary) { return {stack({real, imaginary})}; }

Items on_part(Source node, bool is_imaginary) {
  Items inputs;
  for (int i = 0; i < node.input_count(); ++i) {
    inputs.push_back(node.item(i));
    if (!is_complex(node.input_types()[i])) continue;
    const Spectrum x = parts_of(node, i);
    inputs.back() = is_imaginary ? x.imaginary : x.real;
  }
  return node.as_real(inputs);
}

Items lower_linear(Source node) {
  Items outputs = on_part(node, false);
  const Items imaginary = on_part(node, true);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = joined(outputs[i].value, imaginary[i].value)[0];
  }
  return outputs;
}

// The message lists each element's two parts in turn.
Items lower_const(Source node) {
  proto::TensorProto message = node.attr("value").tensor();
  const Shape shape = from_proto(message.tensor_shape());
  message.set_dtype(real_type(message.dtype()));
  *message.mutable_float_val() = message.scomplex_val();
  *message.mutable_double_val() = message.dcomplex_val();
  const int64_t listed = (message.float_val_size() + message.double_val_size()) / 2;
  const bool repeats = message.tensor_content().empty() && listed <= 1;
  if (!repeats && message.tensor_content().empty() && listed != shape.num_elements()) {
    refuse_feature("a complex constant that repeats its last element");
  }
  *message.mutable_tensor_shape() = to_proto((repeats ? Shape() : shape) + Shape{2});
  const std::vector<Value> parts = unstack(node.graph.constant(from_proto(message)), -1);
  return joined(broadcast_to(parts[0], shape), broadcast_to(parts[1], shape));
}

Items lower_cast(Source node) {
  const proto::DataType to = node.attr("DstT").type();
  const DType dtype = from_proto(real_type(to));
  if (!is_complex(to)) return {cast(parts_of(node, 0).real, dtype)};
  if (is_complex(node.input_types()[0])) return {cast(node.item(0).value, dtype)};
  const Value real = cast(node.input(0), dtype);
  return joined(real, zeros_like(real));
}

// In float64, the squares of float32 neither overflow nor underflow. The gradient at 0 is 0.
Items lower_abs(Source node) {
  const auto [real, imaginary] = parts_of(node, 0);
  const Value squares = square(cast(real, float64)) + square(cast(imaginary, float64));
  return {cast(where(equal(squares, 0), 0, sqrt(squares)), real.dtype())};
}

Items lower_exp(Source node) {
  const auto [real, imaginary] = parts_of(node, 0);
  return joined(exp(real) * cos(imaginary), exp(real) * sin(imaginary));
}

Items times(const Spectrum& a, const Spectrum& b) {
  return joined(a.real * b.real - a.imaginary * b.imaginary,
                a.real * b.imaginary + a.imaginary * b.real);
}

Items lower_divide(Source node) {
  const auto [real, imaginary] = parts_of(node, 1);
  const Value scale = maximum(abs(real), abs(imaginary));
  const Value a = real / scale, b = imaginary / scale, divisor = a * real + b * imaginary;
  return times(parts_of(node, 0), {a / divisor, -b / divisor});
}

Value fft_length(Source node) { return reshape(node.input(1), Shape()); }

constexpr Lowering kLowerings[] = {
    {"Angle",
     [](Source n) -> Items {
       const auto [real, imaginary] = parts_of(n, 0);
       return {atan2(imaginary, real)};
     }},
    {"Complex",
     [](Source n) {
       const Value zeros = zeros_like(n.input(0) + n.input(1));
       return joined(broadcast_to(n.input(0), shape(zeros)),
                     broadcast_to(n.input(1), shape(zeros)));
     }},
    {"ComplexAbs", lower_abs},
    {"Conj",
     [](Source n) {
       const auto [real, imaginary] = parts_of(n, 0);
       return joined(real, -imaginary);
     }},
    {"IRFFT", [](Source n) -> Items { return {irfft(parts_of(n, 0), fft_length(n))}; }},
    {"Imag", [](Source n) -> Items { return {parts_of(n, 0).imaginary}; }},
    {"RFFT",
     [](Source n) {
       const auto [real, imaginary] = rfft(n.input(0), fft_length(n));
       return joined(real, imaginary);
     }},
    {"Real", [](Source n) -> Items { return {parts_of(n, 0).real}; }},
};

}  // namespace

Lowerings complex_lowerings() { return kLowerings; }

std::optional<Items> lower_on_complex(const SourceNode& node) {
  const std::string& op = node.op();
  if (op == "Const") return lower_const(node);
  if (op == "Cast") return lower_cast(node);
  if (op == "Exp") return lower_exp(node);
  if (op == "Mul") return times(parts_of(node, 0), parts_of(node, 1));
  if (op == "RealDiv") return lower_divide(node);
  if (op == "Square") return times(parts_of(node, 0), parts_of(node, 0));
  if (op == "Shape" || op == "Size" || op == "Rank") return on_part(node, false);
  if (std::ranges::count(kLinearOps, op) > 0) return lower_linear(node);
  const auto* own = std::ranges::find(kLowerings, op, &Lowering::op);
  if (own == std::end(kLowerings)) return std::nullopt;
  return own->build(node);
}

}  // namespace runnel::internal
