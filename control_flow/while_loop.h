#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runnel/control_flow/pack.h"

namespace runnel {

struct WhileOptions {
  /// A shape for each loop variable, in order, that holds in every iteration. By default it is the
  /// first value's. For a TensorArray it is the elements' shape, and for a ragged value its
  /// values'.
  std::vector<Shape> shape_invariants = {};
  /// An integer scalar. The loop ends after this many iterations, whatever its condition says.
  std::optional<Operand> maximum_iterations = {};
  /// Accepted for programs written for TensorFlow. On a CPU there is nothing to swap.
  bool swap_memory = false;
  std::string name = "while";
};

namespace internal {

/// `while_loop` on flat lists.
std::vector<Value> build_while(
    const std::vector<Operand>& initial,
    const std::function<Operand(const std::vector<Value>&)>& condition,
    const std::function<std::vector<Operand>(const std::vector<Value>&)>& body,
    const WhileOptions& options, SourceLine line);

template <class Function, class Pack>
inline constexpr bool takes = std::is_invocable_v<const Function&, Pack>;
template <class Function, class... Items>
inline constexpr bool takes<Function, std::tuple<Items...>> =
    std::is_invocable_v<const Function&, Items...>;

template <class Function, class Pack>
auto call_with(const Function& function, Pack&& pack) {
  if constexpr (TupleLike<Pack>) {
    return std::apply(function, std::forward<Pack>(pack));
  } else {
    return function(std::forward<Pack>(pack));
  }
}

}  // namespace internal

/// Repeats `variables = body(variables)` while `condition(variables)`, a bool scalar, holds, and
/// gives the last values. Each function is called once, now, to build its part of the graph.
///
/// `initial` is a value of any kind, a vector of them, or a tuple, whose items are then separate
/// arguments and may be vectors or literals. The body may use any value from outside. What it
/// builds cannot be used outside, except through its results. Its writes, prints and assertions
/// happen in every iteration, whether or not a result depends on them.
template <class Condition, class Body, class Pack>
auto while_loop(const Condition& condition, const Body& body, const Pack& initial,
                const WhileOptions& options = {}, SourceLine line = SourceLine::here()) {
  static_assert(internal::is_pack<Pack>(),
                "A loop's state is a Value, or a std::tuple or std::vector of them, not a struct.");
  if constexpr (internal::is_pack<Pack>()) {
    using State = decltype(internal::rebuilt(initial, {}));
    const auto call = [&]<class Function>(const Function& function,
                                          const std::vector<Value>& variables) {
      static_assert(internal::takes<Function, State>,
                    "A loop's condition and body each take one parameter for each loop variable.");
      if constexpr (internal::takes<Function, State>) {
        return internal::flattened(
            internal::call_with(function, internal::rebuilt(initial, variables)));
      } else {
        return std::vector<Operand>();
      }
    };
    return internal::rebuilt(
        initial,
        internal::build_while(
            internal::flattened(initial),
            [&](const std::vector<Value>& variables) { return call(condition, variables).at(0); },
            [&](const std::vector<Value>& variables) { return call(body, variables); }, options,
            line));
  } else {
    return initial;  // So that the assertion is the only error.
  }
}

}  // namespace runnel
