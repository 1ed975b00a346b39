// Help with a mistyped name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace runnel::internal {

/// A sentence, after a space, that lists the names nearest to `wanted`, or all if there are few.
std::string suggest(std::string_view wanted, const std::vector<std::string>& names);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

}  // namespace runnel::internal
