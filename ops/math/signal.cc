#include "runnel/ops/math/signal.h"

#include <bit>
#include <numbers>

#include "runnel/kernels/dense/fourier.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/signal_ops.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"

namespace runnel {
namespace {

using internal::Arguments;

constexpr int64_t kLongestFrame = 1 << 22;

// The shape of a transform's result. Its last input is the signal's length.
Shape transformed(Arguments args, bool is_inverse) {
  require_float(args.dtype(0));
  Shape shape = args.shape(0);
  if (is_inverse) {
    require_same(args.dtype(0), args.dtype(1));
    shape = shape.merge(args.shape(1));
  }
  shape.require_rank_at_least(1, "a signal or a spectrum");
  const std::optional<int64_t> length = args.scalar(args.count() - 1, "fft_length");
  if (length && *length < 1) fail("fft_length must be positive, but is ", *length, ".");
  if (!shape.has_rank()) return shape;
  const int64_t samples = length.value_or(unknown), bins = length ? *length / 2 + 1 : unknown;
  int64_t& last = shape[shape.rank() - 1];
  if (length && last != unknown && last != (is_inverse ? bins : samples)) {
    fail("The shape ", shape, " is too short for an fft_length of ", samples, ".");
  }
  last = is_inverse ? samples : bins;
  return shape;
}

// Each frequency stands for its mirror image too, but for the first and, in an even length, the
// last.
Value multiplicities(const Value& length, DType dtype) {
  const Value frequencies = range(floor_div(length, 2) + 1);
  return 2 - cast(equal(frequencies, 0) | equal(frequencies * 2, length), dtype);
}

void forward_gradient(Backward& b) {
  const Value length = b.input(1);
  const DType dtype = b.input(0).dtype();
  const Value weights = cast(length, dtype) / multiplicities(length, dtype);
  b.add(0, add_op(internal::kInverseFourier, {b.grad(0) * weights, b.grad(1) * weights, length}));
}

void inverse_gradient(Backward& b) {
  const Value length = b.input(2);
  const DType dtype = b.input(0).dtype();
  const Value weights = multiplicities(length, dtype) / cast(length, dtype);
  const std::vector<Value> parts = add_op_with_outputs(internal::kFourier, {b.grad(), length});
  for (const int i : {0, 1}) b.add(i, parts[i] * weights);
}

Value first_entries(const Value& x, const Value& count) {
  const std::optional<int64_t> known = count.output().type().as_index();
  if (known && x.shape().rank() > 0 && x.shape().dim(-1) == *known) return x;
  return subscript(x, {Ellipsis{}, Range{0, count}});
}

}  // namespace

const OpDef internal::kFourier = {
    .name = "RFFT",
    .infer =
        [](const Node& node) {
          return Types(2, {node.input(0).dtype, transformed(node, false)});
        },
    .compute =
        [](KernelContext& c) {
          transformed(c, false);
          std::tie(c.output(0), c.output(1)) = kernels::real_fourier(c.device(), c.input(0));
        },
    .gradient = forward_gradient,
};

const OpDef internal::kInverseFourier = {
    .name = "IRFFT",
    .infer =
        [](const Node& node) {
          return Types(1, {node.input(0).dtype, transformed(node, true)});
        },
    .compute =
        [](KernelContext& c) {
          const int64_t length = transformed(c, true).dim(-1);
          c.output() = kernels::inverse_real_fourier(c.device(), c.input(0), c.input(1), length);
        },
    .gradient = inverse_gradient,
};

Spectrum rfft(const Operand& signal, const Operand& length) {
  const std::vector<Value> in = dense_inputs("rfft", {signal, length});
  const std::vector<Value> parts =
      add_op_with_outputs(internal::kFourier, {first_entries(in[0], in[1]), in[1]});
  return {parts[0], parts[1]};
}

Value irfft(const Spectrum& spectrum, const Operand& length) {
  const std::vector<Value> in = dense_inputs("irfft", {spectrum.real, spectrum.imaginary, length});
  const Value bins = floor_div(in[2], 2) + 1;
  return add_op(internal::kInverseFourier,
                {first_entries(in[0], bins), first_entries(in[1], bins), in[2]});
}

Spectrum internal::frame_spectra(const Operand& signal, int64_t frame_length, int64_t frame_step,
                                 bool is_periodic) {
  const Value x = dense_input("stft", signal);
  if (std::min(frame_length, frame_step) < 1 ||
      std::max(frame_length, frame_step) > kLongestFrame) {
    refuse(x.graph(), "stft",
           to_string("A frame's length and step must be in [1, ", kLongestFrame, "], but are ",
                     frame_length, " and ", frame_step, "."));
  }
  const Value count = maximum(floor_div(dim(x, -1) - frame_length, frame_step) + 1, 0);
  const Value offsets = range(x.graph().constant(frame_length, int32));
  const Value frames = gather(x, expand_dims(range(count) * frame_step, 1) + offsets, -1);
  const auto period = static_cast<double>(is_periodic ? frame_length : frame_length - 1);
  const Value window =
      period == 0 ? x.graph().ones({1}, x.dtype())
                  : 0.5 - 0.5 * cos(cast(offsets, x.dtype()) * (2 * std::numbers::pi / period));
  const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(frame_length));
  const Value padding = concat({x.graph().zeros({rank(x), 2}, int32),
                                x.graph().constant({{0, length - frame_length}}, int32)},
                               0);
  return rfft(pad(frames * window, padding), length);
}

Spectrum stft(const Operand& signal, int64_t frame_length, int64_t frame_step) {
  return internal::frame_spectra(signal, frame_length, frame_step, frame_length % 2 == 0);
}

}  // namespace runnel
