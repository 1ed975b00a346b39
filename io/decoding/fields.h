#pragma once

#include <string_view>
#include <vector>

namespace runnel::decoding::internal {

/// Splits a line at spaces and tabs.
inline void split_fields(std::string_view line, std::vector<std::string_view>& fields) {
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
  fields.clear();
  for (const char *at = line.data(), *const end = at + line.size(); at != end;) {
    const char* const first = at;
    while (at != end && !is_space(*at)) ++at;
    if (at != first) fields.emplace_back(first, at - first);
    if (at != end) ++at;
  }
}

}  // namespace runnel::decoding::internal
