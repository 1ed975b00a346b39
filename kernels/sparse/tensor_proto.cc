#include "runnel/kernels/sparse/tensor_proto.h"

#include <bit>
#include <cstring>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/sparse/varint.h"

namespace runnel::kernels {
namespace {

static_assert(std::endian::native == std::endian::little, "Elements are copied as they lie.");

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// Field numbers: of TensorProto, of its shape, and of each axis in that.
constexpr uint64_t kDtypeField = 1, kShapeField = 2, kContentField = 4;
constexpr uint64_t kAxisField = 2, kUnknownRankField = 3;
constexpr uint64_t kSizeField = 1;

struct Encoding {
  DType dtype;
  uint64_t code;   // TensorFlow's DataType.
  uint64_t field;  // The typed field that may list the elements.
  WireType wire;   // Of one element there.
};

constexpr std::array<Encoding, 7> kEncodings = {{{float32, 1, 5, kFixed32},
                                                 {float64, 2, 6, kFixed64},
                                                 {int32, 3, 7, kVarint},
                                                 {uint8, 4, 7, kVarint},
                                                 {string, 7, 8, kDelimited},
                                                 {int64, 9, 10, kVarint},
                                                 {boolean, 10, 11, kVarint}}};

const Encoding& encoding_of(DType dtype) {
  return *std::find_if(kEncodings.begin(), kEncodings.end(),
                       [&](const Encoding& encoding) { return encoding.dtype == dtype; });
}

// As Protobuf does, this leaves a zero out.
void put_number(std::string& out, uint64_t field, uint64_t number) {
  if (number == 0) return;
  append_varint(out, field << 3 | kVarint);
  append_varint(out, number);
}

void put_bytes(std::string& out, uint64_t field, std::string_view bytes) {
  append_varint(out, field << 3 | kDelimited);
  append_varint(out, bytes.size());
  out += bytes;
}

template <class... Pieces>
[[noreturn]] void malformed(const Pieces&... reason) {
  fail("Could not parse serialized proto: ", reason..., ".");
}

struct Field {
  uint64_t number;
  WireType wire;
  uint64_t bits = 0;            // For a number of any width.
  std::string_view bytes = {};  // Otherwise.

  bool is(uint64_t wanted, WireType its_wire) const { return number == wanted && wire == its_wire; }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) malformed("it ends ", count - rest_.size(), " bytes too soon");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t number(WireType wire = kVarint) {
    uint64_t bits = 0;
    if (wire != kVarint) {
      const std::string_view bytes = take(wire == kFixed32 ? 4 : 8);
      std::memcpy(&bits, bytes.data(), bytes.size());
      return bits;
    }
    if (const std::optional<uint64_t> varint = take_varint(rest_)) return *varint;
    malformed(done() ? "it ends too soon" : "a number is longer than ten bytes");
  }

  Field field() {
    const uint64_t tag = number();
    const auto wire = static_cast<WireType>(tag & 7);
    if (tag >= 8 && wire == kDelimited) return {tag >> 3, wire, 0, take(number())};
    if (tag < 8 || (wire != kVarint && wire != kFixed32 && wire != kFixed64)) {
      malformed("a field has the tag ", tag);
    }
    return {tag >> 3, wire, number(wire)};
  }

 private:
  std::string_view rest_;
};

void append_axes(std::string_view bytes, Shape& shape) {
  for (Reader fields(bytes); !fields.done();) {
    const Field field = fields.field();
    if (field.is(kUnknownRankField, kVarint) && field.bits != 0) malformed("its rank is unknown");
    if (!field.is(kAxisField, kDelimited)) continue;
    int64_t size = 0;
    for (Reader axis(field.bytes); !axis.done();) {
      const Field part = axis.field();
      if (part.is(kSizeField, kVarint)) size = static_cast<int64_t>(part.bits);
    }
    if (size < 0) malformed("an axis has the size ", size);
    shape.push_back(size);
  }
}

void read_content(std::string_view content, Tensor& tensor) {
  if (tensor.dtype() == string) {
    // All the lengths come first.
    Reader lengths(content), texts(content);
    for (int64_t i = 0; i < tensor.size(); ++i) texts.number();
    for (std::string& text : tensor.mutable_values<std::string>()) {
      text = texts.take(lengths.number());
    }
    if (!texts.done()) malformed("bytes follow its last string");
  } else if (content.size() != tensor.byte_size()) {
    malformed("shape ", tensor.shape(), " needs ", tensor.byte_size(), " bytes, but there are ",
              content.size());
  } else if (tensor.dtype() == boolean) {
    std::copy(content.begin(), content.end(), tensor.mutable_data<bool>());
  } else {
    std::memcpy(tensor.mutable_data(), content.data(), content.size());
  }
}

void read_listed(std::string_view message, const Encoding& encoding, Tensor& tensor) {
  int64_t count = 0;
  const auto store = [&](uint64_t bits, std::string_view text) {
    const int64_t at = count++;
    if (at >= tensor.size()) return;
    if (tensor.dtype() == string) {
      tensor.mutable_data<std::string>()[at] = text;
    } else {
      if (tensor.dtype() == boolean) bits = bits != 0;
      const size_t size = size_of(tensor.dtype());
      std::memcpy(tensor.mutable_data() + at * size, &bits, size);
    }
  };
  for (Reader fields(message); !fields.done();) {
    const Field field = fields.field();
    if (field.is(encoding.field, encoding.wire)) {
      store(field.bits, field.bytes);
    } else if (field.is(encoding.field, kDelimited)) {
      for (Reader packed(field.bytes); !packed.done();) store(packed.number(encoding.wire), {});
    }
  }
  if (count != tensor.size()) malformed("it lists ", count, " elements for shape ", tensor.shape());
}

}  // namespace

std::string encode_tensor_proto(const Tensor& tensor) {
  std::string axes;
  for (const int64_t size : tensor.shape()) {
    std::string axis;
    put_number(axis, kSizeField, size);
    put_bytes(axes, kAxisField, axis);
  }
  std::string message;
  put_number(message, kDtypeField, encoding_of(tensor.dtype()).code);
  put_bytes(message, kShapeField, axes);
  if (tensor.size() == 0) return message;
  if (tensor.dtype() != string) {
    put_bytes(message, kContentField, {tensor.data<char>(), tensor.byte_size()});
    return message;
  }
  std::string content;
  for (const std::string& text : tensor.values<std::string>()) append_varint(content, text.size());
  for (const std::string& text : tensor.values<std::string>()) content += text;
  put_bytes(message, kContentField, content);
  return message;
}

Tensor decode_tensor_proto(const Device& device, std::string_view bytes, DType dtype) {
  uint64_t code = 0;
  Shape shape;
  std::string_view content;
  for (Reader fields(bytes); !fields.done();) {
    const Field field = fields.field();
    if (field.is(kDtypeField, kVarint)) code = field.bits;
    if (field.is(kShapeField, kDelimited)) append_axes(field.bytes, shape);
    if (field.is(kContentField, kDelimited)) content = field.bytes;
  }
  for (const Encoding& encoding : kEncodings) {
    if (encoding.code != code) continue;
    if (encoding.dtype != dtype) {
      fail("Expected a serialized tensor of ", dtype, ", but it holds ", encoding.dtype, ".");
    }
    // Every element takes a byte at least, so a false claim is caught before it is allocated.
    if (shape.num_elements() > std::ssize(bytes)) {
      malformed(bytes.size(), " bytes cannot hold shape ", shape);
    }
    Tensor tensor = device.allocate(dtype, shape);
    if (content.empty()) {
      read_listed(bytes, encoding, tensor);
    } else {
      read_content(content, tensor);
    }
    return tensor;
  }
  malformed("its DataType is ", code, ", which is not ", dtype);
}

}  // namespace runnel::kernels
