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
inline constexpr DType dtype_of = [] {
  if constexpr (std::same_as<T, float>) return float32;
  if constexpr (std::same_as<T, double>) return float64;
  if constexpr (std::same_as<T, int32_t>) return int32;
  if constexpr (std::same_as<T, int64_t>) return int64;
  if constexpr (std::same_as<T, uint8_t>) return uint8;
  if constexpr (std::same_as<T, bool>) return boolean;
  if constexpr (std::same_as<T, std::string>) return string;
}();

namespace internal {

enum class Category : uint8_t { floating, index, other_integer, not_number };

// No switch on a dtype has a default, so that the compiler lists those that a new dtype must join.
constexpr Category category_of(DType dtype) {
  switch (dtype) {
    case float32:
    case float64:
      return Category::floating;
    case int32:
    case int64:
      return Category::index;
    case uint8:
      return Category::other_integer;
    case boolean:
    case string:
      break;
  }
  return Category::not_number;
}

}  // namespace internal

constexpr bool is_float(DType dtype) {
  return internal::category_of(dtype) == internal::Category::floating;
}
constexpr bool is_index(DType dtype) {
  return internal::category_of(dtype) == internal::Category::index;
}
constexpr bool is_number(DType dtype) {
  return internal::category_of(dtype) != internal::Category::not_number;
}

/// The bytes of one element. A string counts as its `std::string` object.
constexpr size_t size_of(DType dtype) {
  switch (dtype) {
    case uint8:
    case boolean:
      return 1;
    case float32:
    case int32:
      return 4;
    case float64:
    case int64:
      return 8;
    case string:
      break;
  }
  return sizeof(std::string);
}

/// TensorFlow's name for the type, such as "float32" or "bool".
std::string_view name_of(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace runnel
