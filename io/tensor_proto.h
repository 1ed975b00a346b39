// Dtypes, shapes and tensors to and from their protobuf messages.
#pragma once

#include <optional>

#include "runnel/core/tensor.h"
#include "runnel/io/proto/tensor.pb.h"

namespace runnel::internal {

/// The type itself, for one of TensorFlow 1's reference types.
proto::DataType without_ref(proto::DataType type);
/// Such as "DT_HALF".
std::string name_of(proto::DataType type);

/// Nothing for a type that Runnel lacks. A reference counts as what it refers to.
std::optional<DType> find_dtype(proto::DataType type);
/// The same, but throws UNIMPLEMENTED.
DType from_proto(proto::DataType type);
proto::DataType to_proto(DType dtype);

inline bool is_complex(proto::DataType type) {
  return type == proto::DT_COMPLEX64 || type == proto::DT_COMPLEX128;
}
/// The type of a complex number's parts. Any other type is its own.
inline proto::DataType real_type(proto::DataType type) {
  if (!is_complex(type)) return type;
  return type == proto::DT_COMPLEX64 ? proto::DT_FLOAT : proto::DT_DOUBLE;
}

Shape from_proto(const proto::TensorShapeProto& shape);
proto::TensorShapeProto to_proto(const Shape& shape);

/// A tensor as its message has it. Where there are too few elements, the last one repeats.
struct StoredTensor {
  /// Allocates no more than the message holds.
  explicit StoredTensor(const proto::TensorProto& message);

  /// The memory that repeating the last element takes.
  double padding_bytes() const;
  Tensor expanded() const;

  Shape shape;
  /// A vector, which is empty only if the shape has no elements.
  Tensor elements;
};

/// Throws RESOURCE_EXHAUSTED rather than repeat an element over many megabytes.
Tensor from_proto(const proto::TensorProto& message);

/// Parses a message, with none of protobuf's own logging. Returns whether it is well formed.
bool parse(std::string_view bytes, google::protobuf::MessageLite& message);

}  // namespace runnel::internal
