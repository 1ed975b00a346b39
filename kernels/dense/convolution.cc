// A convolution is a product of matrices: the filters, and the image's patches, one to a row. The
// patches are made a tile at a time, so that they stay in the cache.
#include "runnel/kernels/dense/convolution.h"

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/gemm.h"

namespace runnel::kernels {
namespace {

// Enough to repay reading the filters.
constexpr int64_t kMostRowsInTile = 192;

// The sizes of one group's product.
struct Patches {
  Patches(const Slides& slides, const Shape& images, const Shape& filters)
      : slides(slides),
        rows_in_image(slides[0].count * slides[1].count),
        rows(images[0] * rows_in_image),
        channels(images[3]),
        group_channels(filters[2]),
        groups(channels / group_channels),
        depth(filters[0] * filters[1] * group_channels),
        outputs(filters[3]),
        group_outputs(outputs / groups),
        rows_in_tile(std::min(rows, kMostRowsInTile)) {}

  // Whether the images already are their patches.
  bool are_pixels() const {
    return std::all_of(slides.begin(), slides.end(), [](const Slide& slide) {
      return slide.window == 1 && slide.stride == 1 && slide.count == slide.size;
    });
  }

  // Calls `visit(in_tile, in_images)` with the offsets of each tap's channels, for `count` rows
  // from `first`. In the padding, the second is negative.
  template <class Visit>
  void for_each_tap(int64_t group, int64_t first, int64_t count, Visit visit) const {
    const auto& [down, across] = slides;
    int64_t in_tile = 0;
    for (int64_t row = first; row < first + count; ++row) {
      const int64_t image = row / rows_in_image;
      const int64_t top = row % rows_in_image / across.count * down.stride - down.before;
      const int64_t left = row % across.count * across.stride - across.before;
      for (int64_t i = 0; i < down.window; ++i) {
        for (int64_t j = 0; j < across.window; ++j, in_tile += group_channels) {
          const int64_t y = top + i * down.dilation;
          const int64_t x = left + j * across.dilation;
          const bool inside = y >= 0 && y < down.size && x >= 0 && x < across.size;
          const int64_t pixel = inside ? (image * down.size + y) * across.size + x : -1;
          visit(in_tile, pixel * channels + group * group_channels);
        }
      }
    }
  }

  // The patches of these rows, which are in `images` itself or are copied to `tile`.
  template <class T>
  MatrixView<T> read(const Device& device, const Tensor& images, int64_t group, int64_t first,
                     int64_t count, Tensor& tile) const {
    const T* in = images.data<T>();
    if (are_pixels()) return {in + first * channels + group * group_channels, channels};
    if (!tile.has_value()) tile = device.allocate(images.dtype(), {rows_in_tile, depth});
    T* out = tile.mutable_data<T>();
    for_each_tap(group, first, count, [&](int64_t in_tile, int64_t in_images) {
      if (in_images < 0) {
        std::fill_n(out + in_tile, group_channels, T{0});
      } else {
        std::copy_n(in + in_images, group_channels, out + in_tile);
      }
    });
    return {out, depth};
  }

  const Slides& slides;
  int64_t rows_in_image, rows, channels, group_channels, groups, depth, outputs, group_outputs;
  int64_t rows_in_tile;
};

// Where there are enough tasks for the threads, each does its products alone.
Device device_for_task(const Device& device, int64_t tasks) {
  return tasks >= 8 ? Access::without_threads(device) : device;
}

template <class T>
void convolve_group(const Device& device, const Patches& patches, int64_t group,
                    const Tensor& images, const Tensor& filters, Tensor& result) {
  const int64_t first_output = group * patches.group_outputs;
  const MatrixView<T> weights = {filters.data<T>() + first_output, patches.outputs};
  const Tensor packed = pack_panels(device, weights, patches.depth, patches.group_outputs);
  const int64_t tiles = (patches.rows + patches.rows_in_tile - 1) / patches.rows_in_tile;
  const int64_t cost = patches.rows_in_tile * (patches.depth + patches.group_outputs);
  device.parallel_for(tiles, cost, [&](int64_t first_tile, int64_t last_tile) {
    Tensor tile;
    for (int64_t t = first_tile; t < last_tile; ++t) {
      const int64_t first = t * patches.rows_in_tile;
      const int64_t count = std::min(patches.rows_in_tile, patches.rows - first);
      gemm<T>(device_for_task(device, tiles),
              {.rows = count,
               .depth = patches.depth,
               .columns = patches.group_outputs,
               .a = patches.read<T>(device, images, group, first, count, tile),
               .b = weights,
               .packed_b = packed.data<T>(),
               .out = result.mutable_data<T>() + first * patches.outputs + first_output,
               .out_stride = patches.outputs});
    }
  });
}

// Patches overlap, so each image is one thread's.
template <class T>
void convolve_group_to_images(const Device& device, const Patches& patches, int64_t group,
                              const Tensor& filters, const Tensor& grad, Tensor& result) {
  const int64_t first_output = group * patches.group_outputs;
  const MatrixView<T> transposed = {filters.data<T>() + first_output, 1, patches.outputs};
  const Tensor packed = pack_panels(device, transposed, patches.group_outputs, patches.depth);
  const int64_t cost = patches.rows_in_image * patches.outputs;
  device.parallel_for(result.dim(0), cost, [&](int64_t first_image, int64_t last_image) {
    Tensor tile = device.allocate(grad.dtype(), {patches.rows_in_tile, patches.depth});
    const T* from = tile.data<T>();
    T* to = result.mutable_data<T>();
    const int64_t last = last_image * patches.rows_in_image;
    for (int64_t first = first_image * patches.rows_in_image; first < last;
         first += patches.rows_in_tile) {
      device.stop_if_interrupted();
      const int64_t count = std::min(patches.rows_in_tile, last - first);
      gemm<T>(device_for_task(device, result.dim(0)),
              {.rows = count,
               .depth = patches.group_outputs,
               .columns = patches.depth,
               .a = {grad.data<T>() + first * patches.outputs + first_output, patches.outputs},
               .b = transposed,
               .packed_b = packed.data<T>(),
               .out = tile.mutable_data<T>(),
               .out_stride = patches.depth});
      patches.for_each_tap(group, first, count, [&](int64_t in_tile, int64_t in_images) {
        if (in_images < 0) return;
        for (int64_t c = 0; c < patches.group_channels; ++c) to[in_images + c] += from[in_tile + c];
      });
    }
  });
}

template <class T>
void convolve_group_to_filters(const Device& device, const Patches& patches, int64_t group,
                               const Tensor& images, const Tensor& grad, Tensor& result) {
  const int64_t first_output = group * patches.group_outputs;
  T* sum = result.mutable_data<T>() + first_output;
  Tensor tile;
  for (int64_t first = 0; first < patches.rows; first += patches.rows_in_tile) {
    device.stop_if_interrupted();
    const int64_t count = std::min(patches.rows_in_tile, patches.rows - first);
    const MatrixView<T> rows = patches.read<T>(device, images, group, first, count, tile);
    gemm<T>(device,
            {.rows = patches.depth,
             .depth = count,
             .columns = patches.group_outputs,
             .a = {rows.data, 1, rows.row_stride},
             .b = {grad.data<T>() + first * patches.outputs + first_output, patches.outputs},
             .addend = sum,
             .addend_stride = patches.outputs,
             .out = sum,
             .out_stride = patches.outputs});
  }
}

}  // namespace

Tensor convolve(const Device& device, const Slides& slides, const Tensor& images,
                const Tensor& filters) {
  const Shape shape = {images.dim(0), slides[0].count, slides[1].count, filters.dim(3)};
  if (images.size() == 0 || shape.num_elements() == 0) return device.zeros(images.dtype(), shape);
  Tensor result = device.allocate(images.dtype(), shape);
  const Patches patches(slides, images.shape(), filters.shape());
  for (int64_t group = 0; group < patches.groups; ++group) {
    dispatch_float(images.dtype(), [&]<class T>() {
      convolve_group<T>(device, patches, group, images, filters, result);
    });
  }
  return result;
}

Tensor convolve_to_images(const Device& device, const Slides& slides, const Shape& shape,
                          const Tensor& filters, const Tensor& grad) {
  Tensor result = device.zeros(grad.dtype(), shape);
  if (result.size() == 0 || grad.size() == 0) return result;
  const Patches patches(slides, shape, filters.shape());
  for (int64_t group = 0; group < patches.groups; ++group) {
    dispatch_float(grad.dtype(), [&]<class T>() {
      convolve_group_to_images<T>(device, patches, group, filters, grad, result);
    });
  }
  return result;
}

Tensor convolve_to_filters(const Device& device, const Slides& slides, const Tensor& images,
                           const Shape& shape, const Tensor& grad) {
  Tensor result = device.zeros(grad.dtype(), shape);
  if (images.size() == 0 || grad.size() == 0) return result;
  const Patches patches(slides, images.shape(), shape);
  for (int64_t group = 0; group < patches.groups; ++group) {
    dispatch_float(grad.dtype(), [&]<class T>() {
      convolve_group_to_filters<T>(device, patches, group, images, grad, result);
    });
  }
  return result;
}

}  // namespace runnel::kernels
