// A gradient's array has no size, and its missing elements are zeros of any shape. A TensorList
// cannot say which elements it lacks. So here a missing one is a scalar zero, which broadcasts, or
// in a list of lists an empty list.
#include "runnel/io/export/lists.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runnel/control_flow/structure.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/array/tensor_array_sums.h"
#include "runnel/ops/array/tensor_list_sums.h"

namespace runnel::internal {
namespace {

// The nodes that may have made an array: through writes, loops, conds and histories.
std::vector<const Node*> makers_of(Output array) {
  std::vector<const Node*> makers;
  absl::flat_hash_set<Output> seen;
  for (std::vector<Output> pending = {array}; !pending.empty();) {
    const Output value = pending.back();
    const Node& node = *value.node;
    pending.pop_back();
    // A source that is nested less deeply is an element of a history, which no node makes.
    if (value.type().array_depth < array.type().array_depth || !seen.insert(value).second) continue;
    if (node.op == &kArrayNew || node.op == &kArrayZeros) {
      makers.push_back(&node);
    } else if (node.op->sources != nullptr) {
      for (const Output source : node.op->sources(value)) pending.push_back(source);
    } else {
      pending.push_back(node.inputs[0]);
    }
  }
  return makers;
}

proto::DataType element_type(const Type& array) {
  return array.array_depth > 1 ? proto::DT_VARIANT : to_proto(array.dtype);
}

// What Runnel's importer needs to know of a new list, and TensorFlow has no attribute for.
Attrs list_settings(const Type& array) {
  if (array.array_depth > 1) {
    return {{"_depth", array.array_depth}, {"_dtype", static_cast<int>(to_proto(array.dtype))}};
  }
  return array.same_shapes ? Attrs{{"_same_shapes", true}} : Attrs{};
}

// A shape as the list ops take it, in which -1 is unknown.
Wire sizes(Body& body, const Shape& shape) {
  if (!shape.has_rank()) return body.constant(-1);
  return body.constant(std::vector<int32_t>(shape.begin(), shape.end()));
}

Wire element_sizes(Body& body, const Type& array) {
  return sizes(body, array.array_depth > 1 ? Shape::any() : array.shape);
}

Wire length(Body& body, const Wire& list) { return body.call("TensorListLength", {list}); }

Wire successor(Body& body, const Wire& index) {
  return body.call("AddV2", {index, body.constant(1)});
}

// The entries of a vector from `first` on.
Wire tail(Body& body, const Wire& vector, const Wire& first) {
  return body.call("Slice", {vector, body.call("Pack", {first}), sizes(body, {unknown})});
}

Wire join(Body& body, const Wire& first, const Wire& second) {
  return body.call("ConcatV2", {first, second, body.constant(0)});
}

Wire row(Body& body, const Wire& tensor, const Wire& index) {
  return body.call("GatherV2", {tensor, index, body.constant(0)});
}

using Change = absl::FunctionRef<Wire(Body&, const Wire& list, const Wire& i)>;

// Changes a list once for each i in [first, end), both int32.
Wire for_each(Body& body, const Wire& list, const Wire& first, const Wire& end, Change change) {
  return body.add_while(
      {list, first}, {},
      [&](Body& head, const Wires& now) {
        return head.add("Less", {now[1], end});
      },
      [&](Body& step, const Wires& now) -> Wires {
        return {change(step, now[0], now[1]), successor(step, now[1])};
      })[0];
}

// The operations on one element of a gradient's list.
class Gradient {
 public:
  explicit Gradient(const Type& array) : type_(array.dtype, Shape::any()) {
    type_.array_depth = array.array_depth;
  }

  Wire zero(Body& body) const {
    if (type_.array_depth > 1) return empty_list(body, inner().type_);
    return body.constant(Tensor::zeros(type_.dtype, {}));
  }

  Wire grown(Body& body, const Wire& list, const Wire& size) const {
    const Wire end = body.call("Cast", {size}, {{"DstT", int32}});
    return for_each(body, list, length(body, list), end, [&](Body& b, const Wire& now, auto&) {
      return b.call("TensorListPushBack", {now, zero(b)});
    });
  }

  Wire read(Body& body, const Wire& list, const Wire& index) const {
    return body.add_if(
        body.call("Less", {index, length(body, list)}),
        [&](Body& b, const Wires&) -> Wires { return {stored(b, list, index)}; },
        [&](Body& b, const Wires&) -> Wires { return {zero(b)}; })[0];
  }

  Wire write(Body& body, const Wire& list, const Wire& index, const Wire& value) const {
    return body.call("TensorListSetItem",
                     {grown(body, list, successor(body, index)), index, value});
  }

  Wire accumulate(Body& body, const Wire& list, const Wire& index, const Wire& term) const {
    const Wire longer = grown(body, list, successor(body, index));
    const Wire old = stored(body, longer, index);
    const Wire sum =
        type_.array_depth > 1 ? inner().add(body, old, term) : body.call("AddV2", {old, term});
    return body.call("TensorListSetItem", {longer, index, sum});
  }

  Wire add(Body& body, const Wire& list, const Wire& other) const {
    return for_each(body, list, body.constant(0), length(body, other),
                    [&](Body& b, const Wire& now, const Wire& i) {
                      return accumulate(b, now, i, stored(b, other, i));
                    });
  }

 private:
  Gradient inner() const {
    Gradient elements = *this;
    --elements.type_.array_depth;
    return elements;
  }

  Wire stored(Body& body, const Wire& list, const Wire& index) const {
    return body.call("TensorListGetItem", {list, index, body.constant(-1)}, {},
                     {element_type(type_)});
  }

  Type type_;
};

// Writes one node whose first input is an array.
class ArrayOp {
 public:
  ArrayOp(Body& body, const Node& node, const Wires& inputs)
      : body_(body), node_(node), in_(inputs), type_(node.input(0)), gradient_(type_) {
    for (const Node* maker : makers_of(node.inputs[0])) {
      is_gradient_ |= maker->op == &kArrayZeros;
      grows_ |= maker->op == &kArrayZeros || maker->attr<bool>("dynamic_size");
    }
  }

  Wire get() const {
    const Wire shape = expected_sizes();
    const auto read = [&](Body& b, const Wire& index) {
      const Wire element = gradient_.read(b, in_[0], index);
      return type_.array_depth > 1 ? element : b.call("BroadcastTo", {element, shape});
    };
    const DataTypes element = {element_type(type_)};
    if (has_one_index()) {
      if (is_gradient_) return read(body_, in_[1]);
      return body_.call("TensorListGetItem", {in_[0], in_[1], shape}, {}, element);
    }
    const Wire indices = flat_indices();
    Wire rows;
    if (is_gradient_) {
      const Wire read_all =
          for_each(body_, empty_list(body_, type_), body_.constant(0), count(indices),
                   [&](Body& b, const Wire& list, const Wire& i) {
                     return b.call("TensorListPushBack", {list, read(b, row(b, indices, i))});
                   });
      rows = body_.call("TensorListStack", {read_all, shape}, {}, element);
    } else {
      rows = body_.call("TensorListGather", {in_[0], indices, shape}, {}, element);
    }
    if (node_.input(1).shape.has_rank()) return rows;
    const Wire inner = tail(body_, body_.call("Shape", {rows}), body_.constant(1));
    return body_.call("Reshape", {rows, join(body_, body_.call("Shape", {in_[1]}), inner)});
  }

  Wire put() const {
    if (has_one_index()) return write(body_, in_[0], in_[1], in_[2]);
    return body_.call("TensorListScatterIntoExistingList", {in_[0], flat_rows(), flat_indices()});
  }

  Wire accumulate() const {
    if (has_one_index()) return gradient_.accumulate(body_, in_[0], in_[1], in_[2]);
    const Wire indices = flat_indices();
    const Wire rows = flat_rows();
    return for_each_of(indices, [&](Body& b, const Wire& list, const Wire& i) {
      return gradient_.accumulate(b, list, row(b, indices, i), row(b, rows, i));
    });
  }

  Wire clear() const {
    if (has_one_index()) return gradient_.write(body_, in_[0], in_[1], gradient_.zero(body_));
    const Wire indices = flat_indices();
    return for_each_of(indices, [&](Body& b, const Wire& list, const Wire& i) {
      return gradient_.write(b, list, row(b, indices, i), gradient_.zero(b));
    });
  }

  Wire add() const { return gradient_.add(body_, in_[0], in_[1]); }

  Wire resize() const {
    const Wire list = is_gradient_ ? gradient_.grown(body_, in_[0], in_[1]) : in_[0];
    return body_.call("TensorListResize", {list, in_[1]});
  }

  Wires concat() const {
    Wire shape = sizes(body_, Shape{unknown} + type_.shape.slice(1));
    if (in_.size() > 1 && node_.input(1).shape.rank() == 1) {
      shape = join(body_, sizes(body_, {unknown}), tail(body_, in_[1], body_.constant(1)));
    }
    const Wire lengths = in_.size() > 2 ? in_[2] : body_.constant(Tensor::zeros(int64, {0}));
    return body_.add("TensorListConcatV2", {in_[0], shape, lengths}, {}, {element_type(type_)});
  }

  Wire split() const {
    const DataTypes element = {element_type(type_)};
    const Wire pieces = body_.call("TensorListSplit", {in_[1], body_.constant(-1), in_[2]});
    return for_each_of(in_[2], [&](Body& b, const Wire& list, const Wire& i) {
      return write(b, list, i,
                   b.call("TensorListGetItem", {pieces, i, b.constant(-1)}, {}, element));
    });
  }

 private:
  bool has_one_index() const { return node_.input(1).shape.rank() == 0; }
  Wire count(const Wire& vector) const { return body_.call("Size", {vector}); }

  Wire for_each_of(const Wire& vector, Change change) const {
    return for_each(body_, in_[0], body_.constant(0), count(vector), change);
  }

  Wire write(Body& body, const Wire& list, const Wire& index, const Wire& value) const {
    if (is_gradient_) return gradient_.write(body, list, index, value);
    const Attrs attrs = grows_ ? Attrs{{"resize_if_index_out_of_bounds", true}} : Attrs{};
    return body.call("TensorListSetItem", {list, index, value}, attrs);
  }

  // What the array's type and the optional third input say of an element. As -1 is unknown, the
  // larger size is the better known.
  Wire expected_sizes() const {
    if (in_.size() < 3 || type_.array_depth > 1) return element_sizes(body_, type_);
    if (!type_.shape.has_rank()) return in_[2];
    return body_.call("Maximum", {in_[2], sizes(body_, type_.shape)});
  }

  // Indices of unknown rank are one index or a vector. These two treat both as a vector.

  Wire flat_indices() const {
    if (node_.input(1).shape.has_rank()) return in_[1];
    return body_.call("Reshape", {in_[1], sizes(body_, {unknown})});
  }

  Wire flat_rows() const {
    if (node_.input(1).shape.has_rank()) return in_[2];
    const Wire inner = tail(body_, body_.call("Shape", {in_[2]}), body_.call("Rank", {in_[1]}));
    return body_.call("Reshape", {in_[2], join(body_, body_.call("Pack", {count(in_[1])}), inner)});
  }

  Body& body_;
  const Node& node_;
  const Wires& in_;
  const Type& type_;
  Gradient gradient_;
  bool is_gradient_ = false;
  bool grows_ = false;
};

Wire new_list(Body& body, const Node& node, const Wires& inputs) {
  const Type& type = node.outputs[0];
  Wire shape = element_sizes(body, type);
  if (inputs.size() > 1 && type.array_depth == 1) {
    shape = type.shape.has_rank() ? body.call("Maximum", {inputs[1], shape}) : inputs[1];
  }
  return body.call("TensorListReserve", {shape, inputs[0]}, list_settings(type),
                   {element_type(type)});
}

}  // namespace

Wire empty_list(Body& body, const Type& array) {
  const Wire no_limit = body.constant(-1);
  return body.call("EmptyTensorList", {element_sizes(body, array), no_limit}, list_settings(array),
                   {element_type(array)});
}

std::optional<Wires> write_array_op(Body& body, const Node& node, const Wires& inputs) {
  const OpDef* op = node.op;
  if (op == &kArrayNew) return Wires{new_list(body, node, inputs)};
  if (op == &kArrayZeros) return Wires{empty_list(body, node.outputs[0])};
  if (op == &kListZerosLike) return body.add("ZerosLike", inputs);
  if (op == &kListAdd) return body.add("AddN", inputs);
  if (op == &kArraySize) return Wires{length(body, inputs[0])};
  if (op == &kArrayElementShape) {
    return body.add("TensorListElementShape", inputs, {{"shape_type", int64}});
  }
  if (op == &kArrayConcat) return ArrayOp(body, node, inputs).concat();
  for (const auto& [known, write] :
       {std::pair{&kArrayGet, &ArrayOp::get}, std::pair{&kArrayPut, &ArrayOp::put},
        std::pair{&kArrayAccumulate, &ArrayOp::accumulate}, std::pair{&kArrayAdd, &ArrayOp::add},
        std::pair{&kArrayClear, &ArrayOp::clear}, std::pair{&kArrayResize, &ArrayOp::resize},
        std::pair{&kArraySplit, &ArrayOp::split}}) {
    if (op == known) return Wires{(ArrayOp(body, node, inputs).*write)()};
  }
  return std::nullopt;
}

}  // namespace runnel::internal
