#include "runnel/ops/sparse/serialize_sparse.h"

#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/pacer.h"
#include "runnel/kernels/sparse/sparse.h"
#include "runnel/kernels/sparse/tensor_proto.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using namespace internal;

void encode(const SparseTensor& x, std::string* three) {
  three[0] = kernels::encode_tensor_proto(x.indices());
  three[1] = kernels::encode_tensor_proto(x.values());
  three[2] = kernels::encode_tensor_proto(x.dense_shape());
}

SparseTensor decode(const Device& device, const std::string* three, DType dtype) {
  return {kernels::decode_tensor_proto(device, three[0], int64),
          kernels::decode_tensor_proto(device, three[1], dtype),
          kernels::decode_tensor_proto(device, three[2], int64)};
}

const OpDef kSerializeSparse = {
    .name = "SerializeSparse",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 3);
      SparseType::of(node, 0);
      return {{string, {3}}};
    },
    .compute =
        [](KernelContext& c) {
          c.output() = c.device().allocate(string, {3});
          encode(sparse_input(c, 0), c.output().mutable_data<std::string>());
        },
    .gradient = no_gradient,
};

void serialize_rows(KernelContext& c) {
  const SparseTensor x = sparse_input(c, 0);
  const Shape shape = to_shape(x.dense_shape());
  shape.require_rank_at_least(2, "the SparseTensor");
  kernels::require_in_range(c.device(), x);
  kernels::require_ordered(c.device(), x);

  const int64_t count = x.values().size(), rank = shape.rank() - 1;
  Tensor inner = c.device().allocate(int64, {count, rank});
  kernels::Pacer pacer(c.device());
  for (int64_t i = 0; i < count; ++i, pacer.advance()) {
    copy_elements(x.indices(), i * (rank + 1) + 1, inner, i * rank, rank);
  }
  c.output() = c.device().allocate(string, {shape[0], 3});
  for (int64_t row = 0, last = 0; row < shape[0]; ++row) {
    c.device().stop_if_interrupted();
    const int64_t first = last;
    while (last < count && kernels::index_of(x, last)[0] == row) ++last;
    encode(
        {inner.rows(first, last), x.values().rows(first, last), x.dense_shape().rows(1, rank + 1)},
        c.output().mutable_data<std::string>() + 3 * row);
  }
}

const OpDef kSerializeManySparse = {
    .name = "SerializeManySparse",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 3);
      const Shape shape = SparseType::of(node, 0).shape;
      shape.require_rank_at_least(2, "the SparseTensor");
      return {{string, {shape.dim(0), 3}}};
    },
    .compute = serialize_rows,
    .gradient = no_gradient,
};

// The axes before the three strings.
Shape batch_shape(const Shape& serialized, bool many) {
  if (many) serialized.with_rank(2, "the serialized SparseTensors");
  if (serialized.rank() == 0 || (serialized.dim(-1) != 3 && serialized.dim(-1) != unknown)) {
    fail("Serialized SparseTensors must have a last axis of size 3, but got shape ", serialized,
         ".");
  }
  return many && !serialized.has_rank() ? Shape{unknown}
                                        : serialized.slice(0, serialized.rank() - 1);
}

SparseTensor deserialize(const Device& device, const Tensor& serialized, const Shape& batch,
                         DType dtype) {
  const auto* strings = serialized.data<std::string>();
  if (batch.rank() == 0) return decode(device, strings, dtype);
  if (batch.num_elements() == 0) fail("There must be at least one serialized SparseTensor.");

  std::vector<SparseTensor, Pooled<SparseTensor>> items(
      Pooled<SparseTensor>(Access::allocator(device)));
  Shape largest;
  int64_t count = 0;
  for (int64_t i = 0; i < batch.num_elements(); ++i) {
    device.stop_if_interrupted();
    const Shape own =
        to_shape(items.emplace_back(decode(device, strings + 3 * i, dtype)).dense_shape());
    if (i == 0) largest = own;
    if (own.rank() != largest.rank()) {
      fail("Inconsistent shape across SparseTensors: item 0 has rank ", largest.rank(),
           ", but item ", i, " has rank ", own.rank(), ".");
    }
    for (int axis = 0; axis < own.rank(); ++axis) {
      largest[axis] = std::max(largest[axis], own[axis]);
    }
    count += items.back().values().size();
  }

  const Shape shape = batch + largest;
  Tensor indices = device.allocate(int64, {count, shape.rank()});
  Tensor values = device.allocate(dtype, {count});
  int64_t* next = indices.mutable_data<int64_t>();
  std::array<int64_t, Shape::kMaxRank> place = {};  // The item's index in the batch.
  int64_t done = 0;
  kernels::Pacer pacer(device);
  for (const SparseTensor& item : items) {
    for (int64_t i = 0; i < item.values().size(); ++i, pacer.advance()) {
      next = std::copy_n(place.begin(), batch.rank(), next);
      next = std::copy_n(kernels::index_of(item, i).begin(), largest.rank(), next);
      copy_elements(item.values(), i, values, done++, 1);
    }
    for (int axis = batch.rank() - 1; axis >= 0 && ++place[axis] == batch[axis]; --axis) {
      place[axis] = 0;
    }
  }
  return {indices, values, kernels::sizes_of(device, shape)};
}

// TensorFlow ignores an attribute whose name starts with an underscore.
int64_t declared_rank(const Node& node) {
  const auto* rank = node.find_attr<int64_t>("_rank");
  return rank != nullptr ? *rank : unknown;
}

template <bool many>
constexpr OpDef deserialize_op(std::string_view name) {
  return {
      .name = name,
      .infer =
          [](const Node& node) {
            require_inputs(node, 1);
            if (node.input(0).dtype != string) {
              fail("Expected strings, but got ", node.input(0).dtype, ".");
            }
            const Shape batch = batch_shape(node.input(0).shape, many);
            const int64_t rank = declared_rank(node);
            if (rank < batch.rank() && rank != unknown) {
              fail("The rank must count the leading axes ", batch, ", but it is ", rank, ".");
            }
            Shape shape = Shape::of_rank(rank);
            if (batch.has_rank() && shape.has_rank()) shape = batch + shape.slice(batch.rank());
            return SparseType{node.attr<DType>("dtype"), unknown, shape}.parts();
          },
      .bind = [](const Node& node, Resources&) -> Kernel {
        return [dtype = node.attr<DType>("dtype"), rank = declared_rank(node)](KernelContext& c) {
          const Shape batch = batch_shape(c.input(0).shape(), many);
          const SparseTensor x = deserialize(c.device(), c.input(0), batch, dtype);
          if (rank != unknown && x.dense_shape().size() != rank) {
            fail("Expected a SparseTensor of rank ", rank, ", but its dense shape is ",
                 format_values(x.dense_shape()), ".");
          }
          set_sparse_output(c, x);
        };
      },
      .gradient = no_gradient,
  };
}

const OpDef kDeserializeSparse = deserialize_op<false>("DeserializeSparse");
const OpDef kDeserializeManySparse = deserialize_op<true>("DeserializeManySparse");

Value add_deserialize(const OpDef& op, const Operand& serialized, DType dtype, int64_t rank) {
  Attrs attrs = {{"dtype", dtype}};
  if (rank != unknown) attrs.emplace_back("_rank", rank);
  return assemble_sparse(add_op_with_outputs(op, {serialized}, std::move(attrs)));
}

}  // namespace

Value serialize_sparse(const Operand& sparse) {
  return add_op(kSerializeSparse, sparse_operands("serialize_sparse", {sparse}));
}

Value serialize_many_sparse(const Operand& sparse) {
  return add_op(kSerializeManySparse, sparse_operands("serialize_many_sparse", {sparse}));
}

Value deserialize_sparse(const Operand& serialized, DType dtype, int64_t rank) {
  return add_deserialize(kDeserializeSparse, serialized, dtype, rank);
}

Value deserialize_many_sparse(const Operand& serialized, DType dtype, int64_t rank) {
  return add_deserialize(kDeserializeManySparse, serialized, dtype, rank);
}

OpList internal::serialize_sparse_ops() {
  static constexpr std::array kOps = {&kDeserializeManySparse, &kDeserializeSparse,
                                      &kSerializeManySparse, &kSerializeSparse};
  return kOps;
}

}  // namespace runnel
