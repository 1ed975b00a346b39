// JSON as Python and TensorFlow Serving write it, with three more numbers.
#pragma once

#include <climits>
#include <cmath>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace runnel::tools {

inline constexpr std::pair<std::string_view, double> kNonFinite[] = {{"NaN", NAN},
                                                                     {"Infinity", INFINITY},
                                                                     {"-Infinity", -INFINITY},
                                                                     {"Inf", INFINITY},
                                                                     {"-Inf", -INFINITY}};

/// For a number that is not finite.
inline std::string_view word_for(double number) {
  return kNonFinite[std::isnan(number) ? 0 : number > 0 ? 1 : 2].first;
}

/// Throws on bad syntax, on a key that an object has twice, and on reaching too deep a nesting.
nlohmann::json parse_json(std::string_view text, int max_depth = INT_MAX);

/// For messages. Never the whole of a list or an object, which may be huge or very deep.
std::string describe(const nlohmann::json& value);

}  // namespace runnel::tools
