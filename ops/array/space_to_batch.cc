#include "runnel/ops/array/space_to_batch.h"

#include "runnel/core/access.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel::internal {
namespace {

// Keeps their products with each other, and with sizes, within 64 bits.
constexpr int64_t kLargestBlock = 1 << 20;
constexpr int64_t kLargestSize = int64_t{1} << 40;

Shape rearranged(Arguments args, bool to_batch) {
  const Integers block = args.vector(1, "block_shape");
  const Integers edges = args.integers(2, "the paddings or crops", 2, 2);
  args.shape(2).merge({block.count(), 2});
  Shape shape = args.shape(0);
  shape.require_rank_at_least(1 + std::clamp<int64_t>(block.count(), 0, Shape::kMaxRank), "x");
  if (!shape.has_rank() || !block.is_known()) return Shape::of_rank(shape.rank());
  int64_t images = 1;
  for (int i = 0; i < block.count(); ++i) {
    const int64_t step = block[i].value_or(0);
    if (step < 1 || step > kLargestBlock / images) {
      fail("A block's sizes must be positive, with a product of at most ", kLargestBlock, ".");
    }
    images *= step;
    int64_t& size = shape[i + 1];
    const int64_t before = edges[2 * i].value_or(0), after = edges[2 * i + 1].value_or(0);
    if (std::min(before, after) < 0 || std::max({before, after, size}) > kLargestSize) {
      fail("Cannot pad or crop an axis of ", size, " by ", before, " and ", after, ".");
    }
    if (size == unknown || !edges.is_known()) {
      size = unknown;
    } else if (to_batch ? (size + before + after) % step != 0 : size * step < before + after) {
      fail("Axis ", i + 1, " of ", args.shape(0), " does not suit blocks of ", step, " with edges ",
           "of ", before, " and ", after, ".");
    } else {
      size = to_batch ? (size + before + after) / step : size * step - before - after;
    }
  }
  if (shape[0] == unknown) return shape;
  if (to_batch ? shape[0] > kLargestSize : shape[0] % images != 0) {
    fail("A batch of ", shape[0], " does not suit blocks of ", images, " pixels.");
  }
  shape[0] = to_batch ? shape[0] * images : shape[0] / images;
  return shape;
}

// Each place in the block is one strided copy, of the pixels there that are not padding.
template <bool kToBatch>
void rearrange(KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor result = c.device().zeros(x.dtype(), rearranged(c, kToBatch));
  const Shape space = kToBatch ? x.shape() : result.shape();
  const Shape batch = kToBatch ? result.shape() : x.shape();
  const int64_t places = space.num_elements() == 0 ? 0 : batch[0] / space[0];
  kernels::Pacer pacer(c.device());
  for (int64_t place = 0; place < places; ++place) {
    kernels::Layout in_space = kernels::Layout::of(space), in_batch = kernels::Layout::of(batch);
    in_batch.offset = place * space[0] * in_batch.strides[0];
    Shape part = space;
    int64_t rest = place;
    for (int axis = static_cast<int>(c.input(1).size()); axis > 0; --axis) {
      const int64_t step = index_at(c.input(1), axis - 1);
      const int64_t shift = rest % step - index_at(c.input(2), 2 * (axis - 1));
      const int64_t skipped = shift < 0 ? (step - 1 - shift) / step : 0;
      const int64_t first = skipped * step + shift;
      part[axis] = std::max<int64_t>(space[axis] - first + step - 1, 0) / step;
      in_batch.offset += skipped * in_batch.strides[axis];
      in_space.offset += first * in_space.strides[axis];
      in_space.strides[axis] *= step;
      rest /= step;
    }
    pacer.advance(part.num_elements() + 1);
    if (part.num_elements() == 0) continue;
    kernels::copy_strided(c.device(), part, x, kToBatch ? in_space : in_batch, result,
                          kToBatch ? in_batch : in_space);
  }
  c.output() = std::move(result);
}

template <bool kToBatch>
constexpr OpDef rearranging_op(std::string_view name) {
  return {.name = name,
          .infer = [](const Node& node) -> Types {
            require_inputs(node, 3);
            return {{node.input(0).dtype, rearranged(node, kToBatch)}};
          },
          .compute = rearrange<kToBatch>,
          .gradient =
              [](Backward& b) {
                b.add(0, add_op(kToBatch ? kBatchToSpace : kSpaceToBatch,
                                {b.grad(), b.input(1), b.input(2)}));
              }};
}

}  // namespace

const OpDef kSpaceToBatch = rearranging_op<true>("SpaceToBatchND");
const OpDef kBatchToSpace = rearranging_op<false>("BatchToSpaceND");

OpList space_to_batch_ops() {
  static constexpr std::array kOps = {&kSpaceToBatch, &kBatchToSpace};
  return kOps;
}

}  // namespace runnel::internal
