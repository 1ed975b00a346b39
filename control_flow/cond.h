#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runnel/control_flow/pack.h"

namespace runnel {
namespace internal {

using BranchBuilder = std::function<std::vector<Operand>()>;

/// `cond` on flat lists.
std::vector<Value> build_cond(const Operand& predicate, const BranchBuilder& if_true,
                              const BranchBuilder& if_false, SourceLine line);

}  // namespace internal

/// The result of `if_true()` if `predicate`, a bool scalar, holds, and otherwise of `if_false()`.
/// Both are called once, now, to build their branches; a run computes only the branch taken, with
/// all of its writes, prints and assertions.
///
/// They return a value of any kind, a literal, or a tuple or vector of these, and must agree in
/// form, kinds and dtypes.
template <class IfTrue, class IfFalse>
auto cond(const Operand& predicate, const IfTrue& if_true, const IfFalse& if_false,
          SourceLine line = SourceLine::here()) {
  constexpr bool takes_nothing =
      std::is_invocable_v<const IfTrue&> && std::is_invocable_v<const IfFalse&>;
  static_assert(takes_nothing, "A cond's branches take no parameters: capture what they need.");
  // The other returns are there so that an assertion is the only error.
  if constexpr (!takes_nothing) {
    return Value();
  } else if constexpr (!internal::is_pack<decltype(if_true())>()) {
    static_assert(internal::is_pack<decltype(if_true())>(),
                  "A cond's branches return a Value, or a std::tuple or std::vector of them.");
    return if_true();
  } else {
    std::optional<decltype(if_true())> form;
    const std::vector<Value> results = internal::build_cond(
        predicate, [&] { return internal::flattened(form.emplace(if_true())); },
        [&] { return internal::flattened(if_false()); }, line);
    return internal::rebuilt(*form, results);
  }
}

}  // namespace runnel
