// The pieces that binary formats are made of. All are little-endian, as the machine must be.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "runnel/core/tensor.h"
#include "runnel/kernels/sparse/varint.h"

namespace runnel::internal {

static_assert(std::endian::native == std::endian::little);

/// Takes values off the front of some bytes. Throws DATA_LOSS if there are too few.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  std::string_view take(uint64_t count);
  uint64_t varint();
  template <class T>
  T fixed() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

 private:
  std::string_view rest_;
};

using kernels::append_varint;

template <class T>
void append_fixed(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

/// A running CRC-32C.
class Checksum {
 public:
  Checksum& add(std::string_view bytes);
  /// In the form in which TensorFlow's files store it.
  uint32_t masked() const { return std::rotr(~state_, 15) + 0xa282ead8; }

 private:
  uint32_t state_ = ~0U;
};

/// The bytes of a tensor of numbers or bools.
inline std::string_view raw_bytes(const Tensor& tensor) {
  return {tensor.data<char>(), tensor.byte_size()};
}

/// The reverse. Throws unless there are exactly enough bytes.
Tensor from_raw_bytes(DType dtype, const Shape& shape, std::string_view bytes);

/// Throws unless `count` bytes are exactly what the elements of a tensor take.
void require_byte_count(const Shape& shape, size_t element_size, uint64_t count);

/// Makes each byte that was read into a bool tensor 0 or 1. Leaves other tensors alone.
void normalize_bools(Tensor& tensor);

/// The lengths, as varints, with which a stored string tensor starts.
std::vector<uint64_t> read_string_lengths(ByteReader& reader, const Shape& shape);
/// The strings that follow them, which must be all that is left.
Tensor read_strings(ByteReader& reader, const Shape& shape, const std::vector<uint64_t>& lengths);

}  // namespace runnel::internal
