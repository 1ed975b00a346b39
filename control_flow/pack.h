// Loops and conds take values singly, in tuples or in vectors. These convert to and from a list.
// Not part of the API: it is installed because `while_loop` and `cond` are templates.
#pragma once

#include <array>
#include <iterator>
#include <tuple>
#include <utility>
#include <vector>

#include "runnel/control_flow/tensor_array.h"

namespace runnel::internal {

template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

/// Whether it is a value, a literal, or a tuple or range of such things.
template <class Pack>
constexpr bool is_pack() {
  if constexpr (TupleLike<Pack>) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return (is_pack<std::remove_cvref_t<std::tuple_element_t<I, Pack>>>() && ...);
    }
    (std::make_index_sequence<std::tuple_size_v<Pack>>());
  } else if constexpr (std::is_convertible_v<Pack, Operand>) {
    return true;
  } else if constexpr (requires(Pack & pack) { std::ranges::begin(pack); }) {
    return is_pack<
        std::remove_cvref_t<decltype(*std::ranges::begin(std::declval<const Pack&>()))>>();
  } else {
    return false;
  }
}

/// Appends the values in `pack`, in order. Literals and tensors become constants.
template <class Pack>
void flatten(const Pack& pack, std::vector<Operand>& into) {
  if constexpr (TupleLike<Pack>) {
    std::apply([&](const auto&... items) { (flatten(items, into), ...); }, pack);
  } else if constexpr (std::is_base_of_v<Value, Pack> || std::is_same_v<Pack, LogicalExpression>) {
    into.emplace_back(pack, SourceLine());
  } else if constexpr (std::is_convertible_v<Pack, Operand>) {
    into.emplace_back(pack);
  } else {
    for (const auto& item : pack) flatten(item, into);
  }
}

template <class Pack>
std::vector<Operand> flattened(const Pack& pack) {
  static_assert(is_pack<Pack>(),
                "Return a Value, or a std::tuple or std::vector of them, not a struct.");
  std::vector<Operand> operands;
  if constexpr (is_pack<Pack>()) flatten(pack, operands);
  return operands;
}

/// The values from `next` on, in the form of `like`. A literal's place is taken by a `Value`.
template <class Pack>
auto rebuild(const Pack& like, const Value*& next) {
  if constexpr (TupleLike<Pack>) {
    return std::apply(
        [&](const auto&... items) {
          return std::tuple<decltype(rebuild(items, next))...>{rebuild(items, next)...};
        },
        like);
  } else if constexpr (std::is_same_v<Pack, TensorArray>) {
    return TensorArray(*next++, SourceLine());
  } else if constexpr (std::is_convertible_v<Pack, Operand>) {
    return *next++;
  } else {
    std::vector<decltype(rebuild(like[0], next))> items;
    items.reserve(like.size());
    for (const auto& item : like) items.push_back(rebuild(item, next));
    return items;
  }
}

template <class Pack>
auto rebuilt(const Pack& like, const std::vector<Value>& values) {
  const Value* next = values.data();
  return rebuild(like, next);
}

}  // namespace runnel::internal
