#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runnel/core/tensor.h"

namespace runnel {

/// A setting of a node, fixed when it is built. Integers are kept as int64_t and reals as double.
/// The last alternative carries a C++ object, for ops that are never saved.
struct Attr {
  using Content = std::variant<bool, int64_t, double, std::string, DType, Shape, Tensor,
                               std::vector<int64_t>, std::shared_ptr<const void>>;

  template <class T>
  Attr(std::string_view name, T value) : name(name) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      content = static_cast<int64_t>(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      content = static_cast<double>(value);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      content = std::string(std::move(value));
    } else {
      content = std::move(value);
    }
  }

  std::string name;
  Content content;
};

using Attrs = std::vector<Attr>;

}  // namespace runnel
