// Loops and conds take values singly, in tuples or in vectors. These convert to and from a list.
// Not part of the API: it is installed because `while_loop` and `cond` are templates.
#pragma once

#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "runnel/control_flow/tensor_array.h"

namespace runnel::internal {

template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

/// Appends the values in `pack`, in order. Literals and tensors become constants.
template <class Pack>
void flatten(const Pack& pack, std::vector<Operand>& into) {
  if constexpr (TupleLike<Pack>) {
    std::apply([&](const auto&... items) { (flatten(items, into), ...); }, pack);
  } else if constexpr (std::is_base_of_v<Value, Pack>) {
    into.emplace_back(pack, SourceLine());
  } else if constexpr (std::is_convertible_v<Pack, Operand>) {
    into.emplace_back(pack);
  } else {
    for (const auto& item : pack) flatten(item, into);
  }
}

template <class Pack>
std::vector<Operand> flattened(const Pack& pack) {
  std::vector<Operand> operands;
  flatten(pack, operands);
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
