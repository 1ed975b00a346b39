#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace runnel {

enum class DType : uint8_t { float32, float64, int32, int64, uint8, boolean, string };

inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType int32 = DType::int32;
inline constexpr DType int64 = DType::int64;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType boolean = DType::boolean;
inline constexpr DType string = DType::string;

/// The C++ types that a tensor can hold.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, int32_t> ||
    std::same_as<T, int64_t> || std::same_as<T, uint8_t> || std::same_as<T, bool> ||
    std::same_as<T, std::string>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>     ? float32
                                  : std::same_as<T, double>  ? float64
                                  : std::same_as<T, int32_t> ? int32
                                  : std::same_as<T, int64_t> ? int64
                                  : std::same_as<T, uint8_t> ? uint8
                                  : std::same_as<T, bool>    ? boolean
                                                             : string;

constexpr bool is_float(DType dtype) { return dtype == float32 || dtype == float64; }
constexpr bool is_index(DType dtype) { return dtype == int32 || dtype == int64; }
constexpr bool is_number(DType dtype) { return dtype != boolean && dtype != string; }

/// The bytes of one element. A string counts as its `std::string` object.
constexpr size_t size_of(DType dtype) {
  switch (dtype) {
    case float32:
    case int32:
      return 4;
    case float64:
    case int64:
      return 8;
    case string:
      return sizeof(std::string);
    default:
      return 1;
  }
}

/// TensorFlow's name for the type, such as "float32" or "bool".
std::string_view name_of(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace runnel
