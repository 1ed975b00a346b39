#include "runnel/io/bytes.h"

#include <isa-l/crc.h>

#include <algorithm>

#include "runnel/core/device.h"
#include "runnel/core/error.h"

namespace runnel::internal {
namespace {

[[noreturn]] void refuse_end() {
  fail_with(absl::StatusCode::kDataLoss, "The data ends too early.");
}

}  // namespace

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) refuse_end();
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t ByteReader::varint() {
  const std::optional<uint64_t> number = kernels::take_varint(rest_);
  if (!number) refuse_end();
  return *number;
}

Checksum& Checksum::add(std::string_view bytes) {
  constexpr size_t kLongestPart = 1 << 30;  // ISA-L counts bytes in an int.
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kLongestPart);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
    state_ = crc32_iscsi(data, static_cast<int>(count), state_);
    bytes.remove_prefix(count);
  }
  return *this;
}

void require_byte_count(const Shape& shape, size_t element_size, uint64_t count) {
  if (count % element_size != 0 ||
      count / element_size != static_cast<uint64_t>(shape.num_elements())) {
    fail("A tensor of shape ", shape, " needs ", element_size, " bytes for each of its ",
         shape.num_elements(), " elements, but has ", count, " bytes.");
  }
}

Tensor from_raw_bytes(DType dtype, const Shape& shape, std::string_view bytes) {
  require_byte_count(shape, size_of(dtype), bytes.size());
  Tensor tensor = Device().allocate(dtype, shape);
  std::copy(bytes.begin(), bytes.end(), tensor.mutable_data<char>());
  normalize_bools(tensor);
  return tensor;
}

void normalize_bools(Tensor& tensor) {
  if (tensor.dtype() != boolean) return;
  for (uint8_t& byte : std::span(tensor.mutable_data<uint8_t>(), tensor.size())) byte = byte != 0;
}

std::vector<uint64_t> read_string_lengths(ByteReader& reader, const Shape& shape) {
  const auto count = static_cast<uint64_t>(shape.num_elements());
  if (count > reader.rest().size()) refuse_end();
  std::vector<uint64_t> lengths(count);
  for (uint64_t& length : lengths) length = reader.varint();
  return lengths;
}

Tensor read_strings(ByteReader& reader, const Shape& shape, const std::vector<uint64_t>& lengths) {
  Tensor tensor = Tensor::zeros(string, shape);
  std::string* next = tensor.mutable_data<std::string>();
  for (const uint64_t length : lengths) *next++ = reader.take(length);
  if (!reader.rest().empty()) {
    fail_with(absl::StatusCode::kDataLoss, "There are bytes after the last string.");
  }
  return tensor;
}

}  // namespace runnel::internal
