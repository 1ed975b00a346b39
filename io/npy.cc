#include "runnel/io/npy.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "runnel/io/bytes.h"
#include "runnel/io/files.h"

namespace runnel {
namespace internal {
namespace {

using absl::StatusCode;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

// NumPy's kinds and sizes, in the order of DType.
constexpr std::string_view kTypeCodes[] = {"f4", "f8", "i4", "i8", "u1", "b1"};

// What the header, a Python dictionary, says.
struct Header {
  explicit Header(std::string_view text);

  std::string_view code;  // Such as "f4" or "U12".
  size_t item_size = 0;
  bool is_big_endian = false;
  bool is_fortran = false;
  Shape shape;
};

[[noreturn]] void refuse_header() { fail_with(StatusCode::kDataLoss, "The header is malformed."); }

std::string_view after_any(std::string_view text, std::string_view skipped) {
  return text.substr(std::min(text.find_first_not_of(skipped), text.size()));
}

// The text from the start of a key's value onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  if (found == std::string_view::npos) refuse_header();
  return after_any(after_any(header.substr(found + key.size()), "'\""), ": ");
}

template <class T>
T take_number(std::string_view& text) {
  T number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || std::cmp_less(number, 0)) refuse_header();
  text.remove_prefix(end - text.data());
  return number;
}

Header::Header(std::string_view text) {
  std::string_view type = value_of(text, "descr");
  if (type.starts_with('[')) fail_with(StatusCode::kUnimplemented, "Records are not supported.");
  type = after_any(type, "'\"");
  is_big_endian = type.starts_with('>');
  code = after_any(type.substr(0, type.find_first_of("'\"")), "<>|=");
  if (code.starts_with('O')) {
    fail_with(StatusCode::kUnimplemented, "The array holds pickled objects. Save it as numbers, ",
              "or as strings with astype('S').");
  }
  if (code.empty()) refuse_header();
  std::string_view width = code.substr(1);
  item_size = size_t{take_number<uint32_t>(width)} * (code[0] == 'U' ? 4 : 1);

  const std::string_view order = value_of(text, "fortran_order");
  is_fortran = order.starts_with("True");
  std::string_view sizes = value_of(text, "shape");
  if (item_size == 0 || !sizes.starts_with('(') || !(is_fortran || order.starts_with("False"))) {
    refuse_header();
  }
  // Python 2 wrote an L after each size.
  for (sizes = after_any(sizes, "( "); !sizes.starts_with(')'); sizes = after_any(sizes, "L, ")) {
    shape.push_back(take_number<int64_t>(sizes));
  }
}

// Reorders items whose first axis varies fastest.
std::string to_row_major(std::string_view bytes, const Header& header) {
  const Shape& shape = header.shape;
  std::string ordered;
  ordered.reserve(bytes.size());
  for (int64_t item = 0, count = shape.num_elements(); item < count; ++item) {
    int64_t source = 0;
    int64_t rest = item;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      source = source * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    ordered += bytes.substr(source * header.item_size, header.item_size);
  }
  return ordered;
}

float from_half(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float size = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                             : std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits >> 15) != 0 ? -size : size;
}

int64_t from_unsigned(uint64_t number) {
  if (!std::in_range<int64_t>(number)) fail(number, " is too large for int64.");
  return static_cast<int64_t>(number);
}

std::string from_padded_bytes(std::string_view item) {
  return std::string(item.substr(0, item.find_last_not_of('\0') + 1));
}

std::string from_padded_utf32(std::string_view item) {
  std::string text;
  for (ByteReader reader(item); !reader.rest().empty();) {
    const auto point = reader.fixed<uint32_t>();
    if (point > 0x10ffff) fail_with(StatusCode::kDataLoss, "A string is not Unicode.");
    const int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    constexpr uint32_t kFirstByte[] = {0, 0xc0, 0xe0, 0xf0};
    text += static_cast<char>(kFirstByte[more] | (point >> (6 * more)));
    for (int i = more - 1; i >= 0; --i) {
      text += static_cast<char>(0x80 | ((point >> (6 * i)) & 0x3f));
    }
  }
  return from_padded_bytes(text);
}

template <class To, class From>
Tensor widened(
    std::string_view bytes, const Shape& shape,
    To (*convert)(From) = [](From number) { return static_cast<To>(number); }) {
  Tensor tensor = Tensor::zeros(dtype_of<To>, shape);
  ByteReader reader(bytes);
  for (To& element : tensor.mutable_values<To>()) element = convert(reader.fixed<From>());
  return tensor;
}

// The bytes are little-endian and row-major.
Tensor to_tensor(std::string_view bytes, const Header& header) {
  const std::string_view code = header.code;
  const Shape& shape = header.shape;
  const auto* found = std::find(std::begin(kTypeCodes), std::end(kTypeCodes), code);
  if (found != std::end(kTypeCodes)) {
    return from_raw_bytes(static_cast<DType>(found - kTypeCodes), shape, bytes);
  }
  if (code == "f2") return widened(bytes, shape, from_half);
  if (code == "i1") return widened<int32_t, int8_t>(bytes, shape);
  if (code == "i2") return widened<int32_t, int16_t>(bytes, shape);
  if (code == "u2") return widened<int32_t, uint16_t>(bytes, shape);
  if (code == "u4") return widened<int64_t, uint32_t>(bytes, shape);
  if (code == "u8") return widened(bytes, shape, from_unsigned);
  if (code[0] != 'S' && code[0] != 'U') {
    fail_with(StatusCode::kUnimplemented, "NumPy's type '", code, "' is not supported.");
  }
  Tensor tensor = Tensor::zeros(string, shape);
  ByteReader reader(bytes);
  for (std::string& text : tensor.mutable_values<std::string>()) {
    const std::string_view item = reader.take(header.item_size);
    text = code[0] == 'S' ? from_padded_bytes(item) : from_padded_utf32(item);
  }
  return tensor;
}

Tensor decode(std::string_view file) {
  if (!file.starts_with(kMagic)) {
    fail(file.starts_with("PK") ? "This is an .npz archive. Save each array with numpy.save."
                                : "This is not an .npy file.");
  }
  ByteReader reader(file.substr(kMagic.size()));
  const int version = reader.fixed<uint8_t>();
  reader.fixed<uint8_t>();  // The minor version.
  if (version < 1 || version > 3) {
    fail_with(StatusCode::kUnimplemented, "Version ", version, " of the format is not supported.");
  }
  const Header header(
      reader.take(version == 1 ? reader.fixed<uint16_t>() : reader.fixed<uint32_t>()));
  std::string_view bytes = reader.rest();
  require_byte_count(header.shape, header.item_size, bytes.size());

  std::string rearranged;
  if (header.is_fortran || header.is_big_endian) {
    rearranged = header.is_fortran ? to_row_major(bytes, header) : std::string(bytes);
    bytes = rearranged;
  }
  if (header.is_big_endian && header.code[0] != 'S') {
    const size_t unit = header.code[0] == 'U' ? 4 : header.item_size;
    for (size_t i = 0; i < bytes.size(); i += unit) {
      std::reverse(rearranged.data() + i, rearranged.data() + i + unit);
    }
  }
  return to_tensor(bytes, header);
}

std::string encode_header(std::string_view code, const Shape& shape) {
  const char order = code[0] == 'S' || code[1] == '1' ? '|' : '<';
  std::string text =
      to_string("{'descr': '", order, code, "', 'fortran_order': False, 'shape': ", shape, ", }");
  std::string header = std::string(kMagic) + '\1' + '\0';
  const size_t used = header.size() + sizeof(uint16_t) + text.size() + 1;
  text.append(kHeaderAlignment - used % kHeaderAlignment, ' ');
  text += '\n';
  append_fixed<uint16_t>(header, text.size());
  return header + text;
}

std::string encode(const Tensor& tensor) {
  if (tensor.dtype() != string) {
    return encode_header(kTypeCodes[static_cast<int>(tensor.dtype())], tensor.shape())
        .append(raw_bytes(tensor));
  }
  size_t width = 1;
  for (const std::string& text : tensor.values<std::string>()) width = std::max(width, text.size());
  std::string file = encode_header(to_string('S', width), tensor.shape());
  for (const std::string& text : tensor.values<std::string>()) {
    file.append(text).append(width - text.size(), '\0');
  }
  return file;
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> read_npy(const std::string& path) {
  return internal::catching<absl::StatusOr<Tensor>>([&] {
    const internal::File opened = internal::File::open(path);
    const std::string file = opened.read_rest(std::max(opened.size(), internal::kMostFileBytes));
    return internal::concerning(path, [&] { return internal::decode(file); });
  });
}

absl::Status write_npy(const std::string& path, const Tensor& tensor) {
  return internal::catching<absl::Status>([&] {
    if (!tensor.has_value()) fail("The tensor for ", path, " has no value.");
    internal::File::create(path).append(internal::encode(tensor));
    return absl::OkStatus();
  });
}

}  // namespace runnel
