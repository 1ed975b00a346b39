#include "runnel/ops/nn/nn.h"

#include "runnel/core/scopes.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/softmax.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/debug.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;

// Softmax and LogSoftmax.

Shape logits_shape(Arguments args) {
  require_float(args.dtype(0));
  args.shape(0).require_rank_at_least(1, "the logits");
  return args.shape(0);
}

template <Tensor (*kKernel)(const Device&, Tensor)>
void compute_on_logits(KernelContext& context) {
  logits_shape(context);
  context.output() = kKernel(context.device(), context.take(0));
}

Value sum_classes(const Value& x) { return reduce_sum(x, -1, {.keepdims = true}); }

// A masked class passes nothing on, even if its gradient is infinite, as that of a logarithm is.
Value softmax_gradient(const Value& probabilities, const Value& grad) {
  return multiply_no_nan(grad - sum_classes(multiply_no_nan(grad, probabilities)), probabilities);
}

const OpDef kSoftmax = {
    .name = "Softmax",
    .infer = internal::infer_with<logits_shape, 1>,
    .compute = compute_on_logits<kernels::softmax>,
    .gradient = [](Backward& b) { b.add(0, softmax_gradient(b.output(), b.grad())); },
    .traits = &internal::kTraits<internal::Role::softmax, internal::rows_before_last_axis>,
};

const OpDef kLogSoftmax = {
    .name = "LogSoftmax",
    .infer = internal::infer_with<logits_shape, 1>,
    .compute = compute_on_logits<kernels::log_softmax>,
    .gradient = [](Backward& b) { b.add(0, b.grad() - sum_classes(b.grad()) * exp(b.output())); },
    .traits = &internal::kTraits<internal::Role::log_softmax, internal::rows_before_last_axis>,
};

// The two cross entropies take (logits, labels), and give the loss and its gradient by the logits.

Shape dense_examples_shape(Arguments args) {
  require_float(args.dtype(0));
  require_same(args.dtype(0), args.dtype(1));
  return kernels::broadcast_shapes(args.shape(0), args.shape(1)).with_rank(2, "the logits");
}

Shape sparse_examples_shape(Arguments args) {
  require_float(args.dtype(0));
  const Shape logits = args.shape(0).with_rank(2, "the logits");
  const Shape labelled = {args.vector(1, "the labels").count(), unknown};
  if (!logits.compatible_with(labelled)) {
    fail("Expected a label for each row of the logits, but their shapes are ", args.shape(1),
         " and ", logits, ".");
  }
  return logits.merge(labelled);
}

template <Shape (*kRule)(Arguments)>
Types infer_cross_entropy(const Node& node) {
  internal::require_inputs(node, 2);
  const Shape shape = kRule(node);
  return {{node.input(0).dtype, {shape[0]}}, {node.input(0).dtype, shape}};
}

void set_outputs(KernelContext& context, kernels::CrossEntropy result) {
  context.output(0) = std::move(result.loss);
  context.output(1) = std::move(result.backprop);
}

// The second output has a gradient only in a second derivative.
Value logits_gradient(Backward& b) {
  Value grad = expand_dims(b.grad(0), -1) * b.output(1);
  if (!b.raw_grad(1)) return grad;
  const Value logits = broadcast_to(b.input(0), shape_of(b.output(1)));
  return grad + softmax_gradient(softmax(logits), b.grad(1));
}

void cross_entropy_gradient(Backward& b) {
  if (b.needs(0)) b.add(0, sum_to_shape_of(logits_gradient(b), b.input(0)));
  if (!b.needs(1)) return;
  const Value logits = broadcast_to(b.input(0), shape_of(b.output(1)));
  Value grad = multiply_no_nan(-log_softmax(logits), expand_dims(b.grad(0), -1));
  if (b.raw_grad(1)) grad = grad - b.grad(1);
  b.add(1, sum_to_shape_of(grad, b.input(1)));
}

const OpDef kCrossEntropy = {
    .name = "SoftmaxCrossEntropyWithLogits",
    .infer = infer_cross_entropy<dense_examples_shape>,
    .compute =
        [](KernelContext& context) {
          const Device& device = context.device();
          const Shape shape = dense_examples_shape(context);
          const Tensor labels = kernels::broadcast_to(device, context.input(1), shape);
          Tensor logits = kernels::broadcast_to(device, context.take(0), shape);
          set_outputs(context, kernels::cross_entropy(device, std::move(logits), labels));
        },
    .gradient = cross_entropy_gradient,
};

const OpDef kSparseCrossEntropy = {
    .name = "SparseSoftmaxCrossEntropyWithLogits",
    .infer = infer_cross_entropy<sparse_examples_shape>,
    .compute =
        [](KernelContext& context) {
          sparse_examples_shape(context);
          set_outputs(context, kernels::sparse_cross_entropy(context.device(), context.take(0),
                                                             context.input(1)));
        },
    .gradient = [](Backward& b) { b.add(0, logits_gradient(b)); },
};

// The ops take matrices, so any other examples are flattened, and their losses shaped back.

Value example_sizes(const Value& logits) { return subscript(shape(logits), {Range{0, -1}}); }

Value as_matrix(const Value& x) { return reshape(x, {-1, dim(x, -1)}); }

// `labels`, after a check that it has the shape `sizes`, which flattening would hide.
Value checked_labels(const char* op_name, const Value& labels, const Value& sizes) {
  const Shape wanted = sizes.output().type().as_shape();
  if (!labels.shape().compatible_with(wanted)) {
    refuse(
        labels.graph(), op_name,
        to_string("The logits need labels of shape ", wanted, ", but got ", labels.shape(), "."));
  }
  if (wanted.is_known() && labels.shape().is_known()) return labels;
  const Value actual = shape(labels);
  const Value check = assert_that(reduce_all(equal(actual, sizes)),
                                  {"The logits need labels of shape", sizes, "but got", actual});
  const ControlDependencies after(labels.graph(), {check});
  return identity(labels);
}

}  // namespace

Value bias_add(const Operand& x, const Operand& bias) {
  const std::vector<Value> in = dense_inputs("bias_add", Operands{x, bias}.matched());
  const Shape shape = in[0].shape();
  const Shape channels = {shape.rank() == 0 ? unknown : shape.dim(-1)};
  if (shape.rank() == 0 || !in[1].shape().compatible_with(channels)) {
    refuse(in[0].graph(), "bias_add",
           to_string("The bias must be a vector as long as the last axis of shape ", shape,
                     ", but has shape ", in[1].shape(), "."));
  }
  // Reshaping refuses a size of 1 that would otherwise broadcast.
  const bool checked = channels.is_known() && in[1].shape().is_known();
  return in[0] + (checked ? in[1] : reshape(in[1], {dim(in[0], -1)}));
}

Value softmax(const Operand& logits) { return add_op(kSoftmax, {logits}); }

Value log_softmax(const Operand& logits) { return add_op(kLogSoftmax, {logits}); }

Value softmax_cross_entropy_with_logits(const Operand& labels, const Operand& logits) {
  const char* name = "softmax_cross_entropy_with_logits";
  const std::vector<Value> in = dense_inputs(name, Operands{logits, labels}.matched());
  if (in[0].shape().rank() == 2) return add_op(kCrossEntropy, in);
  const Value flat_labels = as_matrix(checked_labels(name, in[1], shape(in[0])));
  return reshape(add_op(kCrossEntropy, {as_matrix(in[0]), flat_labels}), example_sizes(in[0]));
}

Value sparse_softmax_cross_entropy_with_logits(const Operand& labels, const Operand& logits) {
  const char* name = "sparse_softmax_cross_entropy_with_logits";
  const std::vector<Value> in = dense_inputs(name, {logits, labels});
  if (in[0].shape().rank() == 2) return add_op(kSparseCrossEntropy, in);
  const Value sizes = example_sizes(in[0]);
  const Value flat_labels = reshape(checked_labels(name, in[1], sizes), {-1});
  return reshape(add_op(kSparseCrossEntropy, {as_matrix(in[0]), flat_labels}), sizes);
}

Value sigmoid_cross_entropy_with_logits(const Operand& labels, const Operand& logits) {
  const std::vector<Value> in =
      dense_inputs("sigmoid_cross_entropy_with_logits", Operands{logits, labels}.matched());
  const Value& x = in[0];
  if (!x.shape().compatible_with(in[1].shape())) {
    refuse(
        x.graph(), "sigmoid_cross_entropy_with_logits",
        to_string("The logits need labels of shape ", x.shape(), ", but got ", in[1].shape(), "."));
  }
  // max(x, 0) - x * labels + log(1 + exp(-|x|)), in a form whose gradient is right at 0, and in
  // which an infinite logit that agrees with its label costs nothing.
  const Value positive = x >= 0;
  const Value magnitude = where(positive, x, -x);
  return multiply_no_nan(magnitude, where(positive, 1 - in[1], in[1])) + log1p(exp(-magnitude));
}

Value l2_loss(const Operand& x) { return reduce_sum(square(dense_input("l2_loss", x))) / 2; }

Moments moments(const Operand& x, const Operand& axes, ReduceOptions options) {
  const std::vector<Value> in = dense_inputs("moments", {x, axes});
  const Value mean = reduce_mean(in[0], in[1], {.keepdims = true});
  const Value variance = reduce_mean(squared_difference(in[0], mean), in[1], options);
  // Summing over axes of size 1 only drops them.
  return {options.keepdims ? mean : reduce_sum(mean, in[1]), variance};
}

Value batch_normalization(const Operand& x, const Operand& mean, const Operand& variance,
                          const Operand& offset, const Operand& scale, double epsilon) {
  const std::vector<Value> in =
      dense_inputs("batch_normalization", Operands{x, mean, variance, offset, scale}.matched());
  return (in[0] - in[1]) * (rsqrt(in[2] + epsilon) * in[4]) + in[3];
}

OpList internal::nn_ops() {
  static constexpr std::array kOps = {&kSoftmax, &kLogSoftmax, &kCrossEntropy,
                                      &kSparseCrossEntropy};
  return kOps;
}

}  // namespace runnel
