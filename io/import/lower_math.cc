// Lowerings of arithmetic: older spellings of ops, and ops that others can express.
#include "runnel/io/import/lowering.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/einsum.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/function_gradients.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/nn/convolution_op.h"
#include "runnel/ops/nn/nn.h"

namespace runnel::internal {
namespace {

void require_channels_last(const SourceNode& node) {
  const std::string& format = node.attr("data_format").s();
  if (format != "NHWC") refuse_feature("data_format " + format);
}

Items lower_div(const SourceNode& node) {
  if (is_float(node.input(0).dtype())) return node.add_as("RealDiv");
  return {truncated_quotient(node.input(0), node.input(1))};
}

// The remainder has the dividend's sign.
Items lower_truncated_mod(const SourceNode& node) {
  const Value x = node.input(0), y = node.input(1);
  if (is_float(x.dtype())) return {sign(x) * floormod(abs(x), abs(y))};
  return {x - truncated_quotient(x, y) * y};
}

Items lower_truncated_div(const SourceNode& node) {
  const Value quotient = truncated_quotient(node.input(0), node.input(1));
  return {is_float(quotient.dtype()) ? where(quotient < 0, ceil(quotient), floor(quotient))
                                     : quotient};
}

// These give 0 wherever x is 0. There, y is replaced first, so that no gradient is NaN.
template <Value (*kFunction)(const Operand&)>
Items lower_x_times(const SourceNode& node) {
  const Value x = node.input(0), y = node.input(1);
  return {multiply_no_nan(kFunction(where(equal(x, 0) & ~is_finite(kFunction(y)), 1, y)), x)};
}

Items lower_euclidean_norm(const SourceNode& node) {
  const Value x = node.input(0);
  const Value sum =
      reduce_sum(square(cast(x, float64)), node.input(1), {node.attr("keep_dims").b()});
  return {cast(sqrt(sum), x.dtype())};
}

// Each is the convolution, or its gradient, that has a group for each channel.
Items lower_depthwise(const SourceNode& node) {
  std::vector<Value> in = node.inputs();
  if (!node.op().ends_with("Filter")) {
    if (in.size() == 2)
      in[0] = ensure_shape(in[0], {unknown, unknown, unknown, in[1].shape().dim(2)});
    in[1] = as_grouped_filters(in[1]);
    return node.add(in.size() == 2 ? "Conv2D" : "Conv2DBackpropInput", in);
  }
  const Value wanted = in[1];
  const std::vector<Value> sizes = unstack(wanted, 0, 4);
  in[1] = stack({sizes[0], sizes[1], 1, sizes[2] * sizes[3]});
  return {reshape(node.add("Conv2DBackpropFilter", in)[0].value, wanted)};
}

// The condition is a scalar, has the shape of the choices, or is a vector that chooses whole rows.
Items lower_select(const SourceNode& node) {
  Value condition = node.input(0);
  const Value x = node.input(1), y = node.input(2);
  const Shape choices = x.shape().merge(y.shape());
  const int given = condition.shape().rank();
  if (given == unknown || (given == 1 && !choices.has_rank())) {
    const Value ones = fill({rank(x) - rank(condition)}, 1);
    condition = reshape(condition, concat({shape(condition), ones}, 0));
  } else if (given == 1 && choices.rank() > 1) {
    std::vector<int32_t> column(choices.rank(), 1);
    column[0] = -1;
    condition = reshape(condition, column);
  } else if (given > 0) {
    condition.shape().merge(choices);  // Throws if they differ.
  }
  return node.add("SelectV2", {condition, x, y});
}

// The axes along which each of two shapes is broadcast; none if they are equal.
Items lower_broadcast_gradient_args(const SourceNode& node) {
  const std::vector<Value> shapes = node.inputs();
  const Value axes = maximum(size(shapes[0]), size(shapes[1]));
  std::vector<Value> padded;
  padded.reserve(2);
  for (const Value& sizes : shapes) {
    padded.push_back(concat({node.graph.ones({axes - size(sizes)}, sizes.dtype()), sizes}, 0));
  }
  const Value differ =
      not_equal(size(shapes[0]), size(shapes[1])) | reduce_any(not_equal(padded[0], padded[1]));
  Items reduced;
  for (const Value& sizes : padded) {
    reduced.emplace_back(cast(reshape(where(equal(sizes, 1) & differ), {-1}), sizes.dtype()));
  }
  return reduced;
}

// TensorFlow's gradients of activations. This takes the gradient g and the result y.

Items lower_elu_grad(const SourceNode& node) {
  const Value g = node.input(0), y = node.input(1);
  return {where(y < 0, g * (y + 1), g)};
}

// These take the argument x instead.

Items lower_relu6_grad(const SourceNode& node) {
  const Value g = node.input(0), x = node.input(1);
  return {where((x > 0) & (x < 6), g, 0)};
}

Items lower_leaky_relu_grad(const SourceNode& node) {
  const Value g = node.input(0), x = node.input(1);
  return {where(x > 0, g, g * node.attr("alpha").f())};
}

constexpr double kSeluScale = 1.0507009873554804934, kSeluAlpha = 1.6732632423543772848;

Items lower_selu(const SourceNode& node) {
  const Value x = node.input(0);
  return {kSeluScale * where(x < 0, kSeluAlpha * elu(x), x)};
}

Items lower_selu_grad(const SourceNode& node) {
  const Value g = node.input(0), y = node.input(1);
  return {g * where(y < 0, y + kSeluScale * kSeluAlpha, kSeluScale)};
}

Items lower_bias_add(const SourceNode& node) {
  if (node.op() == "BiasAdd") require_channels_last(node);
  return {bias_add(node.input(0), node.input(1))};
}

Items lower_bias_add_grad(const SourceNode& node) {
  require_channels_last(node);
  const Value grad = node.input(0);
  return {reduce_sum(grad, range(rank(grad) - 1))};
}

// Composed, so that its arithmetic fuses with its neighbours'.
Items lower_batch_norm(const SourceNode& node) {
  const bool channels_first = node.attr("data_format").s() == "NCHW";
  if (!channels_first) require_channels_last(node);
  Value x = ensure_shape(node.input(0), Shape::of_rank(4));
  if (channels_first) x = transpose(x, {0, 2, 3, 1});
  Value mean = stop_gradient(node.input(3)), variance = stop_gradient(node.input(4));
  Value running_mean = mean, running_variance = variance;
  if (node.attr("is_training").b()) {
    const Moments batch = moments(x, {0, 1, 2});
    mean = batch.mean;
    variance = batch.variance;
    const Value count = cast(dim(x, 0) * dim(x, 1) * dim(x, 2), x.dtype());
    const double factor = node.attr("exponential_avg_factor").f();
    // With a factor of 1 the old statistics may be empty.
    const auto blend = [&](const Value& old, const Value& fresh) {
      return stop_gradient(factor == 1 ? fresh : old * (1 - factor) + fresh * factor);
    };
    running_mean = blend(running_mean, mean);
    running_variance = blend(running_variance, variance * count / maximum(count - 1, 1));
  }
  const double epsilon = node.attr("epsilon").f();
  const Value y = batch_normalization(x, mean, variance, node.input(2), node.input(1), epsilon);
  Items outputs = {channels_first ? transpose(y, {0, 3, 1, 2}) : y, running_mean, running_variance,
                   mean, variance};
  if (node.op() == "FusedBatchNormV3") outputs.emplace_back(node.graph.constant(0.f));
  return outputs;
}

using Source = const SourceNode&;

constexpr Lowering kLowerings[] = {
    {"Add", [](Source n) { return n.add_as("AddV2"); }},
    {"BatchMatMul", [](Source n) { return n.add_as("BatchMatMulV2"); }},
    {"BiasAdd", lower_bias_add},
    {"BiasAddGrad", lower_bias_add_grad},
    {"BiasAddV1", lower_bias_add},
    {"BroadcastGradientArgs", lower_broadcast_gradient_args},
    {"ClipByValue",
     [](Source n) -> Items { return {clip_by_value(n.input(0), n.input(1), n.input(2))}; }},
    {"DepthwiseConv2dNative", lower_depthwise},
    {"DepthwiseConv2dNativeBackpropFilter", lower_depthwise},
    {"DepthwiseConv2dNativeBackpropInput", lower_depthwise},
    {"Div", lower_div},
    {"Einsum", [](Source n) -> Items { return {einsum(n.attr("equation").s(), n.inputs())}; }},
    {"EluGrad", lower_elu_grad},
    {"EuclideanNorm", lower_euclidean_norm},
    {"FusedBatchNorm", lower_batch_norm},
    {"FusedBatchNormV2", lower_batch_norm},
    {"FusedBatchNormV3", lower_batch_norm},
    {"Inv", [](Source n) { return n.add_as("Reciprocal"); }},
    {"L2Loss", [](Source n) -> Items { return {l2_loss(n.input(0))}; }},
    {"LeakyRelu", [](Source n) -> Items { return {leaky_relu(n.input(0), n.attr("alpha").f())}; }},
    {"LeakyReluGrad", lower_leaky_relu_grad},
    {"Mod", lower_truncated_mod},
    {"ReciprocalGrad", [](Source n) -> Items { return {reciprocal_grad(n.input(0), n.input(1))}; }},
    {"Relu6Grad", lower_relu6_grad},
    {"Rint", [](Source n) { return n.add_as("Round"); }},
    {"RsqrtGrad", [](Source n) -> Items { return {rsqrt_grad(n.input(0), n.input(1))}; }},
    {"SegmentMean", [](Source n) -> Items { return {segment_mean(n.input(0), n.input(1))}; }},
    {"Select", lower_select},
    {"Selu", lower_selu},
    {"SeluGrad", lower_selu_grad},
    {"SoftplusGrad", [](Source n) -> Items { return {n.input(0) * sigmoid(n.input(1))}; }},
    {"SoftsignGrad", [](Source n) -> Items { return {n.input(0) / square(1 + abs(n.input(1)))}; }},
    {"SqrtGrad", [](Source n) -> Items { return {sqrt_grad(n.input(0), n.input(1))}; }},
    {"ToBool", [](Source n) -> Items { return {truth_of(n.input(0))}; }},
    {"TruncateDiv", lower_truncated_div},
    {"TruncateMod", lower_truncated_mod},
    {"Xdivy", lower_x_times<reciprocal>},
    {"Xlog1py", lower_x_times<log1p>},
    {"Xlogy", lower_x_times<log>},
};

}  // namespace

Lowerings math_lowerings() { return kLowerings; }

Value truncated_quotient(const Operand& x, const Operand& y) {
  if (is_float(x.dtype())) return x / y;
  const Value floored = floor_div(x, y);
  return floored + cast((floored < 0) & not_equal(floormod(x, y), 0), x.dtype());
}

}  // namespace runnel::internal
