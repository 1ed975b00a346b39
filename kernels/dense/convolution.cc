// A convolution is a product of matrices: the image's patches, one to a row, and the filters. The
// patches overlap, so they are not written out. The pixels under a tile of the result are copied
// once, with their padding, and the product finds each patch among them by its offsets.
#include "runnel/kernels/dense/convolution.h"

#include <algorithm>
#include <bit>

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/depthwise.h"
#include "runnel/kernels/dense/gemm.h"
#include "runnel/kernels/dense/reduce.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/dense/winograd.h"

namespace runnel::kernels {
namespace {

// A tile has enough pixels to repay reading the filters, and few enough to stay in the cache.
constexpr int64_t kFewestPixels = 96;
constexpr int64_t kMostPixels = 384;

// Where there are this many tasks for the threads, each does its products alone.
constexpr int64_t kManyTasks = 8;

Device device_for_task(const Device& device, int64_t tasks) {
  return tasks >= kManyTasks ? Access::without_threads(device) : device;
}

// The sizes of one group's product.
struct Sizes {
  Sizes(const Slides& slides, const Shape& images, const Shape& filters)
      : batch(images[0]),
        rows_in_image(slides[0].count * slides[1].count),
        channels(images[3]),
        group_channels(filters[2]),
        groups(channels / group_channels),
        depth(filters[0] * filters[1] * group_channels),
        outputs(filters[3]),
        group_outputs(outputs / groups) {}

  int64_t batch, rows_in_image, channels, group_channels, groups, depth, outputs, group_outputs;
};

// One axis of a tile's copy. It holds the stretch of the image that the windows cover or, if that
// is mostly skipped, the taps of each window in turn.
struct CopiedAxis {
  CopiedAxis(const Slide& slide, int64_t most_positions)
      : slide(slide),
        tiles(divide_up(slide.count, most_positions)),
        positions(divide_up(slide.count, tiles)),
        is_stretch((positions - 1) * slide.stride + (slide.window - 1) * slide.dilation <
                   positions * slide.window),
        position_step(is_stretch ? slide.stride : slide.window),
        tap_step(is_stretch ? slide.dilation : 1) {}

  Range positions_of(int64_t tile) const {
    return {tile * positions, std::min((tile + 1) * positions, slide.count)};
  }
  int64_t length(int64_t count) const {
    return (count - 1) * position_step + (slide.window - 1) * tap_step + 1;
  }
  // Where place `i` of the copy is in the image, which is outside it for padding.
  int64_t source(int64_t first_position, int64_t i) const {
    const int64_t start = first_position * slide.stride - slide.before;
    if (is_stretch) return start + i;
    return start + i / slide.window * slide.stride + i % slide.window * slide.dilation;
  }

  Slide slide;
  int64_t tiles;
  int64_t positions;  // In a whole tile.
  bool is_stretch;
  int64_t position_step, tap_step;
};

// The patches of a tile, which is part of a row of the result, or whole rows, or whole images.
template <class T>
struct Tile {
  int64_t first_row;  // Of the product.
  int64_t rows;
  const T* pixels;
  const int64_t* patch_offsets;
  const int64_t* tap_offsets;  // From a patch's offset, for each row of the filters.
};

template <class T>
class Tiling {
 public:
  Tiling(const Device& device, const Slides& slides, const Sizes& sizes)
      : device_(device),
        sizes_(sizes),
        most_pixels_(std::clamp(
            std::min(sizes.batch * sizes.rows_in_image / 32, (1 << 16) / sizes.group_channels),
            kFewestPixels, kMostPixels)),
        across_(slides[1], most_pixels_),
        down_(slides[0], across_.tiles > 1 ? 1 : most_pixels_ / slides[1].count),
        images_(std::clamp<int64_t>(most_pixels_ / sizes.rows_in_image, 1, sizes.batch)),
        // Pixels that are a round number of bytes apart compete for a few places in the cache.
        pixel_step_(sizes.group_channels +
                    (sizes.group_channels * sizeof(T) % 256 == 0 ? 64 / sizeof(T) : 0)),
        row_step_(across_.length(across_.positions) * pixel_step_),
        image_step_(down_.length(down_.positions) * row_step_),
        tap_offsets_(device.allocate(int64, {sizes.depth})) {
    int64_t* offset = tap_offsets_.mutable_data<int64_t>();
    for (int64_t i = 0; i < slides[0].window; ++i) {
      for (int64_t j = 0; j < slides[1].window; ++j) {
        const int64_t tap = i * down_.tap_step * row_step_ + j * across_.tap_step * pixel_step_;
        for (int64_t c = 0; c < sizes.group_channels; ++c) *offset++ = tap + c;
      }
    }
  }

  int64_t count() const { return divide_up(sizes_.batch, images_) * down_.tiles * across_.tiles; }
  int64_t cost_of_tile() const {
    return most_pixels_ * sizes_.depth * (1 + sizes_.group_outputs / kProductsInUnitCost);
  }

  void visit(const Tensor& images, int64_t group, Range tiles,
             absl::FunctionRef<void(const Tile<T>&)> use) const {
    Tensor copy = device_.allocate(dtype_of<T>, {images_, image_step_});
    for (int64_t tile = tiles.first; tile < tiles.last; ++tile) {
      device_.stop_if_interrupted();
      const Range columns = across_.positions_of(tile % across_.tiles);
      const Range rows = down_.positions_of(tile / across_.tiles % down_.tiles);
      const int64_t first_image = tile / across_.tiles / down_.tiles * images_;
      int64_t patch_offsets[kMostPixels];
      int64_t count = 0;
      for (int64_t n = 0; n < std::min(images_, sizes_.batch - first_image); ++n) {
        const T* image = images.data<T>() + (first_image + n) * (images.size() / sizes_.batch);
        copy_pixels(image + group * sizes_.group_channels, rows, columns,
                    copy.mutable_data<T>() + n * image_step_);
        for (int64_t y = 0; y < rows.last - rows.first; ++y) {
          const int64_t start = n * image_step_ + y * down_.position_step * row_step_;
          for (int64_t x = 0; x < columns.last - columns.first; ++x) {
            patch_offsets[count++] = start + x * across_.position_step * pixel_step_;
          }
        }
      }
      use({.first_row = first_image * sizes_.rows_in_image + rows.first * across_.slide.count +
                        columns.first,
           .rows = count,
           .pixels = copy.data<T>(),
           .patch_offsets = patch_offsets,
           .tap_offsets = tap_offsets_.data<int64_t>()});
    }
  }

 private:
  void copy_pixels(const T* image, Range rows, Range columns, T* copy) const {
    const int64_t width = across_.slide.size;
    const int64_t length = across_.length(columns.last - columns.first);
    const bool is_contiguous =
        across_.is_stretch && pixel_step_ == sizes_.channels && sizes_.groups == 1;
    for (int64_t i = 0; i < down_.length(rows.last - rows.first); ++i) {
      const int64_t y = down_.source(rows.first, i);
      T* const to = copy + i * row_step_;
      if (y < 0 || y >= down_.slide.size) {
        std::fill_n(to, length * pixel_step_, T{0});
        continue;
      }
      for (int64_t j = 0; j < length;) {
        const int64_t x = across_.source(columns.first, j);
        if (x < 0 || x >= width) {
          std::fill_n(to + j++ * pixel_step_, sizes_.group_channels, T{0});
          continue;
        }
        const int64_t run = is_contiguous ? std::min(length - j, width - x) : 1;
        std::copy_n(image + (y * width + x) * sizes_.channels, run * sizes_.group_channels,
                    to + j * pixel_step_);
        j += run;
      }
    }
  }

  const Device& device_;
  const Sizes& sizes_;
  int64_t most_pixels_;
  CopiedAxis across_, down_;
  int64_t images_;  // In a whole tile.
  int64_t pixel_step_, row_step_, image_step_;
  Tensor tap_offsets_;
};

template <class T>
void convolve_tiles(const Device& device, const Slides& slides, const Tensor& images,
                    const Tensor& filters, const Epilogue& epilogue, Tensor& result) {
  const Sizes sizes(slides, images.shape(), filters.shape());
  const Tiling<T> tiling(device, slides, sizes);
  for (int64_t group = 0; group < sizes.groups; ++group) {
    const int64_t first_output = group * sizes.group_outputs;
    const MatrixView<T> weights = {filters.data<T>() + first_output, sizes.outputs};
    const Tensor packed = pack_panels(device, weights, sizes.depth, sizes.group_outputs);
    const auto multiply = [&](const Tile<T>& tile) {
      gemm<T>(
          device_for_task(device, tiling.count()),
          {.rows = tile.rows,
           .depth = sizes.depth,
           .columns = sizes.group_outputs,
           .a = {tile.pixels},
           .b = weights,
           .packed_b = packed.data<T>(),
           .addend = epilogue.bias.has_value() ? epilogue.bias.data<T>() + first_output : nullptr,
           .out = result.mutable_data<T>() + tile.first_row * sizes.outputs + first_output,
           .out_stride = sizes.outputs,
           .a_offsets = {tile.patch_offsets, tile.tap_offsets},
           .activation = epilogue.activation});
    };
    device.parallel_for(tiling.count(), tiling.cost_of_tile(), [&](int64_t first, int64_t last) {
      tiling.visit(images, group, {first, last}, multiply);
    });
  }
}

// The tiles are shared among a few sums, which are then added up in order.
template <class T>
Tensor sum_over_tiles(const Device& device, const Slides& slides, const Tensor& images,
                      const Shape& shape, const Tensor& grad) {
  const Sizes sizes(slides, images.shape(), shape);
  const Tiling<T> tiling(device, slides, sizes);
  const int64_t size = shape.num_elements();
  // The sums take at most half the room of the gradient. A single one is shared out by `gemm`.
  const int64_t room = std::max<int64_t>(grad.size() / 2 / size, 1);
  const int64_t parts = std::bit_floor<uint64_t>(std::min({tiling.count(), room, int64_t{16}}));
  Tensor sums = device.allocate(dtype_of<T>, {parts, size});
  const auto sum_part = [&](int64_t part, int64_t group) {
    const int64_t first_output = group * sizes.group_outputs;
    T* const sum = sums.mutable_data<T>() + part * size + first_output;
    const Range tiles = {tiling.count() * part / parts, tiling.count() * (part + 1) / parts};
    const T* addend = nullptr;
    tiling.visit(images, group, tiles, [&](const Tile<T>& tile) {
      gemm<T>(device_for_task(device, parts),
              {.rows = sizes.depth,
               .depth = tile.rows,
               .columns = sizes.group_outputs,
               .a = {tile.pixels},
               .b = {grad.data<T>() + tile.first_row * sizes.outputs + first_output, sizes.outputs},
               .addend = std::exchange(addend, sum),
               .addend_stride = sizes.outputs,
               .out = sum,
               .out_stride = sizes.outputs,
               .a_offsets = {tile.tap_offsets, tile.patch_offsets}});
    });
  };
  const int64_t cost = tiling.count() / parts * tiling.cost_of_tile();
  device.parallel_for(parts, cost, [&](int64_t first, int64_t last) {
    for (int64_t part = first; part < last; ++part) {
      for (int64_t group = 0; group < sizes.groups; ++group) sum_part(part, group);
    }
  });
  return reduce(device, std::move(sums), AxisSet(1), Reduction::sum).reshaped(shape);
}

// With strides of 1, the gradient of the images is a convolution too: of the result's gradient,
// with the filters turned around and their two kinds of channel swapped.
Tensor convolve_back(const Device& device, Slides slides, const Sizes& sizes, const Tensor& filters,
                     const Tensor& grad) {
  for (Slide& slide : slides) {
    std::swap(slide.size, slide.count);
    slide.before = (slide.window - 1) * slide.dilation - slide.before;
  }
  const int64_t taps = slides[0].window * slides[1].window;
  const int64_t tap_size = sizes.group_channels * sizes.outputs;
  const Layout turned = {(taps - 1) * tap_size, {-tap_size, 1, sizes.group_outputs, sizes.outputs}};
  const Tensor turned_filters =
      read_strided(device, filters, turned,
                   {taps, sizes.group_outputs, sizes.groups, sizes.group_channels})
          .reshaped({slides[0].window, slides[1].window, sizes.group_outputs, sizes.channels});
  return convolve(device, slides, grad, turned_filters);
}

// Adds the gradients of `count` patches, from row `first` of the product on, to their pixels'.
template <class T>
void add_patches(const Slides& slides, const Sizes& sizes, int64_t first, int64_t count,
                 const T* patches, T* images) {
  vectorised([=, down = slides[0], across = slides[1]] {
    const T* from = patches;
    for (int64_t row = first; row < first + count; ++row) {
      const int64_t image = row / sizes.rows_in_image;
      const int64_t top = row % sizes.rows_in_image / across.count * down.stride - down.before;
      const int64_t left = row % across.count * across.stride - across.before;
      for (int64_t i = 0; i < down.window; ++i) {
        for (int64_t j = 0; j < across.window; ++j, from += sizes.group_channels) {
          const int64_t y = top + i * down.dilation;
          const int64_t x = left + j * across.dilation;
          if (y < 0 || y >= down.size || x < 0 || x >= across.size) continue;
          T* const to = images + ((image * down.size + y) * across.size + x) * sizes.channels;
          for (int64_t c = 0; c < sizes.group_channels; ++c) to[c] += from[c];
        }
      }
    }
  });
}

// Patches overlap, so each image is one thread's.
template <class T>
void spread_patches(const Device& device, const Slides& slides, const Sizes& sizes, int64_t group,
                    const Tensor& filters, const Tensor& grad, Tensor& result) {
  const int64_t first_output = group * sizes.group_outputs;
  const MatrixView<T> transposed = {filters.data<T>() + first_output, 1, sizes.outputs};
  const Tensor packed = pack_panels(device, transposed, sizes.group_outputs, sizes.depth);
  const int64_t cost = sizes.rows_in_image * sizes.outputs;
  device.parallel_for(sizes.batch, cost, [&](int64_t first_image, int64_t last_image) {
    const Range rows = {first_image * sizes.rows_in_image, last_image * sizes.rows_in_image};
    Tensor patches = device.allocate(
        grad.dtype(), {std::min(kFewestPixels, rows.last - rows.first), sizes.depth});
    for (int64_t first = rows.first; first < rows.last; first += kFewestPixels) {
      device.stop_if_interrupted();
      const int64_t count = std::min(kFewestPixels, rows.last - first);
      gemm<T>(device_for_task(device, sizes.batch),
              {.rows = count,
               .depth = sizes.group_outputs,
               .columns = sizes.depth,
               .a = {grad.data<T>() + first * sizes.outputs + first_output, sizes.outputs},
               .b = transposed,
               .packed_b = packed.data<T>(),
               .out = patches.mutable_data<T>(),
               .out_stride = sizes.depth});
      add_patches(slides, sizes, first, count, patches.data<T>(),
                  result.mutable_data<T>() + group * sizes.group_channels);
    }
  });
}

}  // namespace

Tensor convolve(const Device& device, const Slides& slides, const Tensor& images,
                const Tensor& filters, const Epilogue& epilogue) {
  Tensor result = device.allocate(
      images.dtype(), {images.dim(0), slides[0].count, slides[1].count, filters.dim(3)});
  if (result.size() == 0) return result;
  if (is_depthwise(images.shape(), filters.shape())) {
    convolve_depthwise(device, slides, images, filters, epilogue, result);
    return result;
  }
  if (convolve_by_winograd(device, slides, images, filters, epilogue, result)) return result;
  dispatch_float(images.dtype(), [&]<class T>() {
    convolve_tiles<T>(device, slides, images, filters, epilogue, result);
  });
  return result;
}

Tensor convolve_to_images(const Device& device, const Slides& slides, const Shape& shape,
                          const Tensor& filters, const Tensor& grad) {
  if (shape.num_elements() == 0 || grad.size() == 0) return device.zeros(grad.dtype(), shape);
  if (is_depthwise(shape, filters.shape())) {
    return depthwise_to_images(device, slides, shape, filters, grad);
  }
  const Sizes sizes(slides, shape, filters.shape());
  // Few channels would leave the registers of a convolution part empty, and it would multiply
  // mostly padding if the result is much smaller than the images.
  if (slides[0].stride == 1 && slides[1].stride == 1 && sizes.group_channels >= 16 &&
      4 * slides[0].size * slides[1].size <= 5 * sizes.rows_in_image) {
    return convolve_back(device, slides, sizes, filters, grad);
  }
  Tensor result = device.zeros(grad.dtype(), shape);
  for (int64_t group = 0; group < sizes.groups; ++group) {
    dispatch_float(grad.dtype(), [&]<class T>() {
      spread_patches<T>(device, slides, sizes, group, filters, grad, result);
    });
  }
  return result;
}

Tensor convolve_to_filters(const Device& device, const Slides& slides, const Tensor& images,
                           const Shape& shape, const Tensor& grad) {
  if (images.size() == 0 || grad.size() == 0) return device.zeros(grad.dtype(), shape);
  if (is_depthwise(images.shape(), shape)) {
    return depthwise_to_filters(device, slides, images, shape, grad);
  }
  return dispatch_float(grad.dtype(), [&]<class T>() {
    return sum_over_tiles<T>(device, slides, images, shape, grad);
  });
}

}  // namespace runnel::kernels
