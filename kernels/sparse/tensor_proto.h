// TensorFlow's TensorProto message, written by hand so that the library does not need Protobuf.
#pragma once

#include <string>
#include <string_view>

#include "runnel/core/device.h"

namespace runnel::kernels {

/// The bytes that TensorFlow's SerializeSparse gives for one part: a dtype, a shape, and the
/// elements as `tensor_content`.
std::string encode_tensor_proto(const Tensor& tensor);

/// Reads that form, or one that lists every element in a typed field such as `float_val`. Throws if
/// the bytes are malformed, hold another dtype, or hold other than the elements that they claim.
Tensor decode_tensor_proto(const Device& device, std::string_view bytes, DType dtype);

}  // namespace runnel::kernels
