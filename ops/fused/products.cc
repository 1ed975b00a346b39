#include "runnel/ops/fused/products.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/core/held.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/kernels/dense/product_sum.h"
#include "runnel/kernels/dense/steps_ahead.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

kernels::Transposes transposes_of(const Node& node) {
  return {node.attr<bool>("transpose_a"), node.attr<bool>("transpose_b")};
}

Types infer_product(const Node& node) { return kMatMul.infer(node); }

Types infer_product_and_sum(const Node& node) {
  Types types = infer_product(node);
  const Shape& sum = node.input(3).shape;
  types[0].shape = types[0].shape.merge(sum.rank() == 1 ? Shape{unknown} + sum : sum);
  return types;
}

RowInputs product_rows(const Node& node, int axes) { return kMatMul.traits->rows(node, axes); }

RowInputs product_and_sum_rows(const Node& node, int axes) {
  RowInputs rows = product_rows(node, axes);
  if (rows && node.input(3).shape.rank() == 2) rows->push_back(3);
  return rows;
}

Kernel bind_product(const Node& node, Resources& /*resources*/) {
  return [transposes = transposes_of(node)](KernelContext& context) {
    context.output() = kernels::matmul(context.device(), context.input(0), context.input(1),
                                       transposes, context.input(2));
  };
}

Kernel bind_product_and_sum(const Node& node, Resources& /*resources*/) {
  return [transposes = transposes_of(node)](KernelContext& context) {
    context.output() = kernels::add_matmul(context.device(), context.take(3), context.input(0),
                                           context.input(1), transposes, context.input(2));
  };
}

Kernel bind_look_ahead(const Node& node, Resources& /*resources*/) {
  return [from_array = node.input(4).array_depth > 0](KernelContext& context) {
    const kernels::StepsAhead::Step step = {context.input(4), from_array,
                                            index_at(context.input(5), 0), context.input(0)};
    context.output() = held<kernels::StepsAhead>(context.input(3))
                           .multiply(context.device(), step, context.input(1), context.input(2));
  };
}

void add_product(KernelContext& context) {
  auto& sum = held<kernels::ProductSum>(context.input(0));
  const Tensor& a = context.input(1);
  const Tensor& b = context.input(2);
  sum.check(a.shape(), b.shape());
  sum.add(context.device(), 0, a.data(), b.data(), b.size());
  context.output() = context.take(0);
}

// Packing is optional, so it takes at most this share of what a run's limit leaves.
constexpr int64_t kShareOfRoom = 8;

Kernel bind_pack(const Node& node, Resources& /*resources*/) {
  return [transposed = node.attr<bool>("transpose_b")](KernelContext& context) {
    const Device& device = context.device();
    const Tensor& b = context.input(0);
    context.output() = Access::has_room(device, kShareOfRoom * static_cast<int64_t>(b.byte_size()))
                           ? kernels::pack_right_operand(device, b, transposed)
                           : device.allocate(b.dtype(), {0});
  };
}

Types infer_handle(const Node& /*node*/) { return {{uint8, {0}}}; }

}  // namespace

const OpDef kPackOperand = {
    .name = "PackRightOperand",
    .infer = [](const Node& node) -> Types { return {Type(node.input(0).dtype, {unknown})}; },
    .bind = bind_pack,
};

// Hoisted, so each run of the loop has one. The product that uses it changes it in place.
const OpDef kStepsAhead = {
    .name = "StepsAhead", .infer = infer_handle, .compute = [](KernelContext& context) {
      context.output() = make_held<kernels::StepsAhead>(context.device());
    }};

// It counts as reading, so that each run of a loop has a sum of its own.
const OpDef kStartSum = {.name = "StartProductSum",
                         .effect = Effect::reads,
                         .infer = infer_handle,
                         .compute = [](KernelContext& context) {
                           context.output() =
                               make_held<kernels::ProductSum>(context.device(), context.take(0));
                         }};

const OpDef kEndSum = {.name = "EndProductSum", .compute = [](KernelContext& context) {
                         context.output() =
                             held<kernels::ProductSum>(context.input(0)).total(context.device());
                       }};

const OpDef kPackedProduct = {.name = "PackedMatMul",
                              .infer = infer_product,
                              .bind = bind_product,
                              .traits = &kTraits<Role::product, product_rows>};
const OpDef kProductAndSum = {.name = "MatMulAndAdd",
                              .infer = infer_product_and_sum,
                              .bind = bind_product_and_sum,
                              .traits = &kTraits<Role::product, product_and_sum_rows>};
const OpDef kLookAheadProduct = {.name = "LookAheadMatMul",
                                 .infer = infer_product,
                                 .bind = bind_look_ahead,
                                 .traits = &kTraits<Role::product, product_rows>};
const OpDef kAddProduct = {
    .name = "AccumulateMatMul", .infer = infer_handle, .compute = add_product};

}  // namespace runnel::internal
