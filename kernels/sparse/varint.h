// Protobuf's variable-length integers, which TensorFlow's string tensors and checkpoints use too.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace runnel::kernels {

inline void append_varint(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  bytes += static_cast<char>(number);
}

/// Removes a number from the front of `bytes`. Nothing if it is cut short, or over ten bytes long.
inline std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(bytes[0]);
    bytes.remove_prefix(1);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

}  // namespace runnel::kernels
