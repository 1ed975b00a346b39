#include "runnel/io/tensor_proto.h"

#include <climits>

#include "runnel/core/device.h"
#include "runnel/core/elements.h"
#include "runnel/io/bytes.h"

namespace runnel::internal {
namespace {

constexpr int kRefOffset = proto::DT_FLOAT_REF - proto::DT_FLOAT;
constexpr double kMostPaddingBytes = 16 << 20;

// In the order of DType.
constexpr proto::DataType kDataTypes[] = {proto::DT_FLOAT, proto::DT_DOUBLE, proto::DT_INT32,
                                          proto::DT_INT64, proto::DT_UINT8,  proto::DT_BOOL,
                                          proto::DT_STRING};

template <class T, class Field>
Tensor from_field(const Field& field, int64_t size) {
  const int64_t count = std::min<int64_t>(field.size(), size);
  Tensor elements = Tensor::zeros(dtype_of<T>, {std::min(std::max<int64_t>(count, 1), size)});
  std::copy_n(field.begin(), count, elements.mutable_data<T>());
  return elements;
}

Tensor typed_elements(const proto::TensorProto& message, DType dtype, int64_t size) {
  switch (dtype) {
    case float32:
      return from_field<float>(message.float_val(), size);
    case float64:
      return from_field<double>(message.double_val(), size);
    case int32:
      return from_field<int32_t>(message.int_val(), size);
    case int64:
      return from_field<int64_t>(message.int64_val(), size);
    case uint8:
      return from_field<uint8_t>(message.int_val(), size);
    case boolean:
      return from_field<bool>(message.bool_val(), size);
    case string:
      break;
  }
  return from_field<std::string>(message.string_val(), size);
}

Tensor from_content(std::string_view content, DType dtype, const Shape& shape) {
  if (dtype != string) return from_raw_bytes(dtype, shape, content);
  ByteReader reader(content);
  const std::vector<uint64_t> lengths = read_string_lengths(reader, shape);
  return read_strings(reader, shape, lengths);
}

}  // namespace

proto::DataType without_ref(proto::DataType type) {
  return type > kRefOffset ? static_cast<proto::DataType>(type - kRefOffset) : type;
}

std::string name_of(proto::DataType type) {
  return proto::DataType_IsValid(type) ? proto::DataType_Name(type) : std::to_string(type);
}

std::optional<DType> find_dtype(proto::DataType type) {
  const auto* found = std::find(std::begin(kDataTypes), std::end(kDataTypes), without_ref(type));
  if (found == std::end(kDataTypes)) return std::nullopt;
  return static_cast<DType>(found - kDataTypes);
}

DType from_proto(proto::DataType type) {
  if (type == proto::DT_INVALID) fail("A dtype is missing.");
  const std::optional<DType> dtype = find_dtype(type);
  if (!dtype) fail_with(absl::StatusCode::kUnimplemented, "Runnel has no dtype ", name_of(type));
  return *dtype;
}

proto::DataType to_proto(DType dtype) { return kDataTypes[static_cast<int>(dtype)]; }

Shape from_proto(const proto::TensorShapeProto& shape) {
  if (shape.unknown_rank()) return Shape::any();
  if (shape.dim_size() > Shape::kMaxRank) {
    fail_with(absl::StatusCode::kUnimplemented, "Runnel has no tensors of rank ", shape.dim_size());
  }
  Shape sizes;
  for (const auto& dim : shape.dim()) sizes.push_back(dim.size());
  return sizes;
}

proto::TensorShapeProto to_proto(const Shape& shape) {
  proto::TensorShapeProto message;
  message.set_unknown_rank(!shape.has_rank());
  for (const int64_t size : shape) message.add_dim()->set_size(size);
  return message;
}

StoredTensor::StoredTensor(const proto::TensorProto& message)
    : shape(from_proto(message.tensor_shape())) {
  if (!shape.is_known()) fail("A tensor's shape must be known, but is ", shape, ".");
  const DType dtype = from_proto(message.dtype());
  const int64_t size = shape.num_elements();
  elements = message.tensor_content().empty()
                 ? typed_elements(message, dtype, size)
                 : from_content(message.tensor_content(), dtype, shape).reshaped({size});
}

double StoredTensor::padding_bytes() const {
  const int64_t missing = shape.num_elements() - elements.size();
  if (missing == 0) return 0;
  const size_t text = elements.dtype() == string ? elements.values<std::string>().back().size() : 0;
  return static_cast<double>(missing) * static_cast<double>(size_of(elements.dtype()) + text);
}

Tensor StoredTensor::expanded() const {
  const int64_t given = elements.size();
  if (given == shape.num_elements()) return elements.reshaped(shape);
  Tensor tensor = Device().allocate(elements.dtype(), shape);
  copy_elements(elements, 0, tensor, 0, given);
  for (int64_t i = given; i < tensor.size(); ++i) copy_elements(elements, given - 1, tensor, i, 1);
  return tensor;
}

Tensor from_proto(const proto::TensorProto& message) {
  const StoredTensor stored(message);
  if (stored.padding_bytes() > kMostPaddingBytes) {
    fail_with(absl::StatusCode::kResourceExhausted, "A tensor claims the shape ", stored.shape,
              ", but holds only ", stored.elements.size(), " elements.");
  }
  return stored.expanded();
}

bool parse(std::string_view bytes, google::protobuf::MessageLite& message) {
#if GOOGLE_PROTOBUF_VERSION < 4022000  // Later releases log through Abseil, as the program sets it.
  const google::protobuf::LogSilencer silence;
#endif
  return bytes.size() <= INT_MAX &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

}  // namespace runnel::internal
