#include "runnel/ops/fused/arrays.h"

#include <numeric>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/scatter.h"

namespace runnel::internal {
namespace {

using kernels::Array;

// A row this long costs more to copy than to hold as a tensor of its own.
constexpr int64_t kLongRow = 256;

void accumulate_one_row(KernelContext& context) {
  const Tensor& indices = context.input(1);
  const Shape shape = to_shape(context.input(3));
  if (shape.rank() == 0 || indices.shape() != Shape{shape[0]}) {
    fail("Expected a row for each index, but got indices of shape ", indices.shape(),
         " and a value of shape ", shape, ".");
  }
  const Tensor row =
      kernels::broadcast_to(context.device(), context.input(2), Shape{1} + shape.slice(1)).row(0);
  context.output() = context.take(0);
  Array& array = Array::edit(context.device(), context.output());
  if (!array.common_shape().has_rank() && array.size() == 0 &&
      kernels::counts_through(indices, false)) {
    return array.assign_repeated(row, indices.size());
  }
  for (int64_t i = 0; i < indices.size(); ++i) {
    array.accumulate(context.device(), index_at(indices, i), row);
  }
}

void densify_pieces(KernelContext& context) {
  const Device& device = context.device();
  const Shape shape = to_shape(context.input(0));
  const Shape row = shape.slice(1);
  const Tensor& indices = context.input(1);
  const Array& pieces = Array::of(context.input(2));
  const DType dtype = pieces.rules().dtype;
  const bool has_single_rows = indices.size() == pieces.size() && !pieces.is_ragged() &&
                               pieces.common_shape() == Shape{1} + row;
  if (has_single_rows && indices.size() == shape[0] && kernels::counts_through(indices, true)) {
    context.output() = pieces.gather(device, indices, Shape::any()).reshaped(shape);
    return;
  }
  if (!has_single_rows || row.num_elements() < kLongRow) {
    Tensor lengths;
    context.output() = device.zeros(dtype, shape);
    return kernels::scatter_rows(device, context.output(), indices,
                                 pieces.concat(device, shape, lengths), kernels::Scatter::add);
  }
  kernels::check_indices(indices, shape[0]);
  Tensor table = Array::create(device, {.dtype = dtype}, shape[0]);
  Array& rows = Array::edit(device, table);
  for (int64_t i = 0; i < pieces.size(); ++i) {
    const Tensor piece = pieces.find(i);
    if (piece.has_value()) rows.accumulate(device, index_at(indices, i), piece.reshaped(row));
  }
  Tensor all = device.allocate(int64, {shape[0]});
  std::iota(all.mutable_data<int64_t>(), all.mutable_data<int64_t>() + shape[0], 0);
  context.output() = rows.gather(device, all, row);
}

}  // namespace

const OpDef kAccumulateOneRow = {.name = "TensorArrayAccumulate", .compute = accumulate_one_row};
const OpDef kDensifyPieces = {.name = "TensorScatterAdd", .compute = densify_pieces};

}  // namespace runnel::internal
