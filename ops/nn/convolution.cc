#include "runnel/ops/nn/convolution.h"

#include "runnel/kernels/dense/convolution.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/convolution_op.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using kernels::Slides;

// Keeps all products of sizes, strides and dilations within 64 bits.
constexpr int64_t kLargestSetting = int64_t{1} << 30;

// The height and width from an attribute that has an entry for each of the four axes.
Size2D spatial_attr(const Node& node, std::string_view name) {
  const auto* list = node.find_attr<std::vector<int64_t>>(name);
  if (list == nullptr && name != "strides") return {1, 1};
  const auto& sizes = node.attr<std::vector<int64_t>>(name);
  const auto is_valid = [](int64_t size) { return size >= 1 && size <= kLargestSetting; };
  if (name == "ksize" && sizes.size() == 4 && sizes[3] > 1) {
    fail_with(absl::StatusCode::kUnimplemented, "Pooling across channels is not supported.");
  }
  if (sizes.size() != 4 || sizes[0] != 1 || sizes[3] != 1 || !is_valid(sizes[1]) ||
      !is_valid(sizes[2])) {
    fail("Expected ", name, " to be [1, height, width, 1], all positive, but got ",
         format_values(sizes), ".");
  }
  return {sizes[1], sizes[2]};
}

// A node's attributes, which all the ops here share.
struct Settings {
  explicit Settings(const Node& node)
      : pool_window(spatial_attr(node, "ksize")),
        strides(spatial_attr(node, "strides")),
        dilations(spatial_attr(node, "dilations")) {
    const std::string* format = node.find_attr<std::string>("data_format");
    if (format != nullptr && *format != "NHWC") {
      fail_with(absl::StatusCode::kUnimplemented, "Images must be NHWC, but are ", *format, ".");
    }
    const auto& padding = node.attr<std::string>("padding");
    same = padding == "SAME";
    if (same || padding == "VALID") return;
    if (padding != "EXPLICIT") fail("There is no padding called '", padding, "'.");
    const auto& listed = node.attr<std::vector<int64_t>>("explicit_paddings");
    bool valid = listed.size() == 8;
    for (int i = 0; valid && i < 8; ++i) {
      valid = listed[i] >= 0 && listed[i] <= (i >= 2 && i < 6 ? kLargestSetting : 0);
    }
    if (!valid) {
      fail("Only the height and width can be padded, but got ", format_values(listed), ".");
    }
    std::copy_n(listed.begin() + 2, 4, paddings.begin());
  }

  Slides slides(const Shape& images, Size2D window) const {
    Slides both;
    for (int axis = 0; axis < 2; ++axis) {
      kernels::Slide& slide = both[axis];
      slide = {images[axis + 1], unknown, window[axis], strides[axis], dilations[axis]};
      if (slide.size == unknown || slide.window == unknown) continue;
      if (slide.window == 0 || slide.window > kLargestSetting || slide.size > int64_t{1} << 48) {
        fail("Cannot slide a window of ", slide.window, " over shape ", images, ".");
      }
      const int64_t reach = (slide.window - 1) * slide.dilation + 1;
      if (same) {
        slide.count = (slide.size + slide.stride - 1) / slide.stride;
        slide.before =
            std::max<int64_t>((slide.count - 1) * slide.stride + reach - slide.size, 0) / 2;
      } else {
        slide.before = paddings[2 * axis];
        const int64_t padded = slide.before + slide.size + paddings[2 * axis + 1];
        slide.count = (padded - reach + slide.stride) / slide.stride;
        if (slide.count < 0) {
          fail("A window that spans ", reach, " does not fit shape ", images, ".");
        }
      }
    }
    return both;
  }

  Size2D pool_window, strides, dilations;
  bool same = false;
  std::array<int64_t, 4> paddings{};
};

// What a shape rule finds out, which its kernel needs too.
struct Geometry {
  Slides slides;
  Shape result;
};

// An op with `kInputs` inputs, whose result has the dtype of input `kLike`.
template <int kInputs, Geometry (*kRule)(const Settings&, Arguments),
          Tensor (*kCompute)(KernelContext&, const Geometry&), int kLike = 0>
constexpr OpDef window_op(std::string_view name, void (*gradient)(Backward&)) {
  return {
      .name = name,
      .infer = [](const Node& node) -> Types {
        internal::require_inputs(node, kInputs);
        require_float(node.input(kLike).dtype);
        return {{node.input(kLike).dtype, kRule(Settings(node), node).result}};
      },
      .bind = [](const Node& node, Resources&) -> Kernel {
        return [settings = Settings(node)](KernelContext& context) {
          context.output() = kCompute(context, kRule(settings, context));
        };
      },
      .gradient = gradient,
  };
}

// The geometry of a gradient op, whose input `i` must be shaped like the forward op's result.
Geometry reversed(const Geometry& forward, Arguments args, int i, const Shape& result) {
  if (!args.shape(i).compatible_with(forward.result)) {
    fail("Expected a gradient of shape ", forward.result, ", but got ", args.shape(i), ".");
  }
  return {forward.slides, result.with_rank(4, "the result")};
}

// Adds a relative of the node that is being differentiated, with the same settings.
Value relative(Backward& b, const OpDef& op, const Operands& inputs) {
  return add_op(op, inputs, b.node().attrs);
}

// Convolution. Each of its three ops is linear in two operands, and its gradients are the other
// two.

Geometry convolution(const Settings& settings, const Shape& any_images, const Shape& any_filters) {
  const Shape images = any_images.with_rank(4, "the images");
  const Shape filters = any_filters.with_rank(4, "the filters");
  if (images[3] != unknown && filters[2] != unknown) {
    const int64_t groups = filters[2] == 0 ? 0 : images[3] / filters[2];
    if (groups == 0 || images[3] % filters[2] != 0 ||
        std::max<int64_t>(filters[3], 0) % groups != 0) {
      fail("The channels of images of shape ", images, " do not suit filters of shape ", filters,
           ".");
    }
  }
  const Slides slides = settings.slides(images, {filters[0], filters[1]});
  return {slides, {images[0], slides[0].count, slides[1].count, filters[3]}};
}

Geometry conv_rule(const Settings& settings, Arguments args) {
  require_same(args.dtype(0), args.dtype(1));
  return convolution(settings, args.shape(0), args.shape(1));
}

Geometry to_images_rule(const Settings& settings, Arguments args) {
  require_same(args.dtype(1), args.dtype(2));
  return reversed(convolution(settings, args.sizes(0), args.shape(1)), args, 2, args.sizes(0));
}

Geometry to_filters_rule(const Settings& settings, Arguments args) {
  require_same(args.dtype(0), args.dtype(2));
  return reversed(convolution(settings, args.shape(0), args.sizes(1)), args, 2, args.sizes(1));
}

Tensor compute_conv(KernelContext& c, const Geometry& geometry) {
  return kernels::convolve(c.device(), geometry.slides, c.input(0), c.input(1));
}

Tensor compute_to_images(KernelContext& c, const Geometry& geometry) {
  return kernels::convolve_to_images(c.device(), geometry.slides, geometry.result, c.input(1),
                                     c.input(2));
}

Tensor compute_to_filters(KernelContext& c, const Geometry& geometry) {
  return kernels::convolve_to_filters(c.device(), geometry.slides, c.input(0), geometry.result,
                                      c.input(2));
}

extern const OpDef kToImages;
extern const OpDef kToFilters;

const OpDef kConv = window_op<2, conv_rule, compute_conv>("Conv2D", [](Backward& b) {
  if (b.needs(0)) b.add(0, relative(b, kToImages, {shape_of(b.input(0)), b.input(1), b.grad()}));
  if (b.needs(1)) b.add(1, relative(b, kToFilters, {b.input(0), shape_of(b.input(1)), b.grad()}));
});

const OpDef kToImages =
    window_op<3, to_images_rule, compute_to_images, 2>("Conv2DBackpropInput", [](Backward& b) {
      if (b.needs(1)) {
        b.add(1, relative(b, kToFilters, {b.grad(), shape_of(b.input(1)), b.input(2)}));
      }
      if (b.needs(2)) b.add(2, relative(b, kConv, {b.grad(), b.input(1)}));
    });

const OpDef kToFilters =
    window_op<3, to_filters_rule, compute_to_filters>("Conv2DBackpropFilter", [](Backward& b) {
      if (b.needs(0)) {
        b.add(0, relative(b, kToImages, {shape_of(b.input(0)), b.grad(), b.input(2)}));
      }
      if (b.needs(2)) b.add(2, relative(b, kConv, {b.input(0), b.grad()}));
    });

// Pooling. The two gradient ops of MaxPool take the images, the pooled images and a gradient.

Geometry pooling(const Settings& settings, const Shape& any_images) {
  const Shape images = any_images.with_rank(4, "the images");
  const Slides slides = settings.slides(images, settings.pool_window);
  for (const kernels::Slide& slide : slides) {
    const int64_t last_start = (slide.count - 1) * slide.stride - slide.before;
    if (slide.dilation != 1 ||
        (slide.count > 0 &&
         (slide.before >= slide.window || std::max<int64_t>(last_start, 0) >= slide.size))) {
      fail("Each window must cover some adjacent pixels of shape ", images, ", not padding alone.");
    }
  }
  return {slides, {images[0], slides[0].count, slides[1].count, images[3]}};
}

Geometry pool_rule(const Settings& settings, Arguments args) {
  return pooling(settings, args.shape(0));
}

Geometry avg_unpool_rule(const Settings& settings, Arguments args) {
  return reversed(pooling(settings, args.sizes(0)), args, 1, args.sizes(0));
}

Geometry add_at_maxima_rule(const Settings& settings, Arguments args) {
  require_same(args.dtype(0), args.dtype(2));
  return reversed(pooling(settings, args.shape(0)), args, 2, args.shape(0));
}

Geometry pick_at_maxima_rule(const Settings& settings, Arguments args) {
  require_same(args.dtype(0), args.dtype(2));
  return pooling(settings, args.shape(0).merge(args.shape(2)));
}

template <Tensor (*kKernel)(const Device&, const Slides&, const Tensor&), int kInput = 0>
Tensor compute_pool(KernelContext& c, const Geometry& geometry) {
  return kKernel(c.device(), geometry.slides, c.input(kInput));
}

template <Tensor (*kKernel)(const Device&, const Slides&, const Tensor&, const Tensor&)>
Tensor compute_at_maxima(KernelContext& c, const Geometry& geometry) {
  return kKernel(c.device(), geometry.slides, c.input(0), c.input(2));
}

extern const OpDef kAvgUnpool;
extern const OpDef kAddAtMaxima;

const OpDef kAvgPool =
    window_op<1, pool_rule, compute_pool<kernels::avg_pool>>("AvgPool", [](Backward& b) {
      b.add(0, relative(b, kAvgUnpool, {shape_of(b.input(0)), b.grad()}));
    });

const OpDef kAvgUnpool = window_op<2, avg_unpool_rule, compute_pool<kernels::avg_unpool, 1>, 1>(
    "AvgPoolGrad", [](Backward& b) { b.add(1, relative(b, kAvgPool, {b.grad()})); });

const OpDef kMaxPool =
    window_op<1, pool_rule, compute_pool<kernels::max_pool>>("MaxPool", [](Backward& b) {
      b.add(0, relative(b, kAddAtMaxima, {b.input(0), b.output(), b.grad()}));
    });

const OpDef kPickAtMaxima =
    window_op<3, pick_at_maxima_rule, compute_at_maxima<kernels::pick_at_maxima>>(
        "MaxPoolGradGrad", [](Backward& b) {
          b.add(2, relative(b, kAddAtMaxima, {b.input(0), b.input(1), b.grad()}));
        });

const OpDef kAddAtMaxima =
    window_op<3, add_at_maxima_rule, compute_at_maxima<kernels::add_at_maxima>>(
        "MaxPoolGrad", [](Backward& b) {
          b.add(2, relative(b, kPickAtMaxima, {b.input(0), b.input(1), b.grad()}));
        });

Attr spatial(std::string_view name, Size2D sizes) {
  return {name, std::vector<int64_t>{1, sizes[0], sizes[1], 1}};
}

Attr padding_attr(Padding padding) {
  return {"padding", padding == Padding::same ? "SAME" : "VALID"};
}

}  // namespace

bool internal::is_convolution(const Node& node) { return node.op == &kConv; }

Types internal::infer_convolution(const Node& node) {
  return {{node.input(0).dtype, conv_rule(Settings(node), node).result}};
}

Kernel internal::bind_convolution(const Node& node, kernels::RowFunction activation) {
  return [settings = Settings(node), activation](KernelContext& c) {
    const kernels::Epilogue epilogue = {c.input_count() > 2 ? c.input(2) : Tensor(), activation};
    c.output() = kernels::convolve(c.device(), conv_rule(settings, c).slides, c.input(0),
                                   c.input(1), epilogue);
  };
}

Value conv2d(const Operand& images, const Operand& filters, const ConvOptions& options) {
  return add_op(kConv, Operands{images, filters}.matched(),
                {spatial("strides", options.strides), spatial("dilations", options.dilations),
                 padding_attr(options.padding)});
}

Value internal::as_grouped_filters(const Value& filters) {
  const std::vector<Value> sizes = unstack(shape(filters), 0, 4);
  return reshape(filters, {sizes[0], sizes[1], 1, sizes[2] * sizes[3]});
}

Value depthwise_conv2d(const Operand& images, const Operand& filters, const ConvOptions& options) {
  const std::vector<Value> in =
      dense_inputs("depthwise_conv2d", Operands{images, filters}.matched());
  const Shape channels = {unknown, unknown, unknown, in[1].shape().dim(2)};
  return conv2d(ensure_shape(in[0], channels), internal::as_grouped_filters(in[1]), options);
}

Value conv1d(const Operand& x, const Operand& filters, int64_t stride, Padding padding) {
  const std::vector<Value> in = dense_inputs("conv1d", Operands{x, filters}.matched());
  const Value images = expand_dims(in[0], 1);
  return squeeze(
      conv2d(images, expand_dims(in[1], 0), {.strides = {1, stride}, .padding = padding}), {1});
}

Value max_pool(const Operand& images, Size2D window, Size2D strides, Padding padding) {
  return add_op(kMaxPool, {images},
                {spatial("ksize", window), spatial("strides", strides), padding_attr(padding)});
}

Value avg_pool(const Operand& images, Size2D window, Size2D strides, Padding padding) {
  return add_op(kAvgPool, {images},
                {spatial("ksize", window), spatial("strides", strides), padding_attr(padding)});
}

OpList internal::convolution_ops() {
  static constexpr std::array kOps = {&kConv,      &kToImages, &kToFilters,   &kAvgPool,
                                      &kAvgUnpool, &kMaxPool,  &kAddAtMaxima, &kPickAtMaxima};
  return kOps;
}

}  // namespace runnel
