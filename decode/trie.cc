#include "runnel/decode/trie.h"

#include <algorithm>
#include <limits>

#include "runnel/core/error.h"

namespace runnel::decoding::internal {

Trie::Trie(const Keys& keys) : symbols_{0} {
  constexpr size_t kMostSymbols = 1 << 30;
  constexpr int32_t kEnd = std::numeric_limits<int32_t>::min();
  if (keys.symbols.size() > kMostSymbols) fail("The words have over ", kMostSymbols, " bytes.");

  // Each key's next symbol, and its number. The keys below a node are a range of these.
  std::vector<std::pair<int32_t, int32_t>> items(keys.starts.size() - 1);
  for (int32_t i = 0; i < std::ssize(items); ++i) items[i].second = i;
  using Range = std::span<std::pair<int32_t, int32_t>>;
  std::vector<Range> level = {items};
  for (size_t depth = 0; !level.empty(); ++depth) {
    std::vector<Range> next_level;
    for (const Range range : level) {
      nodes_.push_back({size(), static_cast<int32_t>(keys_.size())});
      for (auto& [symbol, key] : range) {
        const size_t at = keys.starts[key] + depth;
        symbol = at < keys.starts[key + 1] ? keys.symbols[at] : kEnd;
      }
      if (!std::is_sorted(range.begin(), range.end())) std::sort(range.begin(), range.end());
      auto item = range.begin();
      for (; item != range.end() && item->first == kEnd; ++item) keys_.push_back(item->second);
      while (item != range.end()) {
        const auto first = item;
        while (item != range.end() && item->first == first->first) ++item;
        symbols_.push_back(first->first);
        next_level.emplace_back(first, item);
      }
    }
    level = std::move(next_level);
  }
  nodes_.push_back({size(), static_cast<int32_t>(keys_.size())});
}

}  // namespace runnel::decoding::internal
