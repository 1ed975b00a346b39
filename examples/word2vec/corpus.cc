#include "corpus.h"

#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "common/status.h"
#include "runnel/io/text.h"

namespace word2vec {
namespace {

namespace rn = runnel;

void split_words(std::string_view line, absl::FunctionRef<void(std::string_view)> on_word) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(line.data());
  size_t start = 0;
  for (size_t next = 0; next < line.size();) {
    const size_t end = next;
    UChar32 character = 0;
    U8_NEXT(bytes, next, line.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
    const uint32_t kind = U_GET_GC_MASK(character);
    // A mark, such as an accent, only continues a word.
    if ((kind & U_GC_L_MASK) != 0 || (start < end && (kind & U_GC_M_MASK) != 0)) continue;
    if (start < end) on_word(line.substr(start, end - start));
    start = next;
  }
  if (start < line.size()) on_word(line.substr(start));
}

// Numbers the words in the order of their first use.
Corpus read_every_word(const std::string& path) {
  Corpus all;
  std::unordered_map<std::string, int> spellings;  // Spares folding each use of a word.
  const auto add_word = [&](std::string_view spelling) {
    const auto [known, is_new] = spellings.try_emplace(std::string(spelling));
    if (is_new) known->second = all.ids.emplace(rn::folded(spelling), all.ids.size()).first->second;
    all.text.push_back(known->second);
  };
  const auto add_line = [&](std::string_view line) { split_words(line, add_word); };
  examples::or_throw(rn::read_lines(path, add_line));
  all.words.resize(all.ids.size());
  for (const auto& [word, id] : all.ids) all.words[id] = word;
  return all;
}

}  // namespace

Corpus read_corpus(const std::string& path, int min_count) {
  const Corpus all = read_every_word(path);
  std::vector<int64_t> counts(all.words.size());
  for (const int id : all.text) ++counts[id];
  std::vector<int> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return counts[a] > counts[b]; });

  Corpus kept;
  std::vector<int> new_ids(counts.size(), -1);
  for (const int id : order) {
    if (counts[id] < min_count) break;
    new_ids[id] = kept.ids[all.words[id]] = static_cast<int>(kept.words.size());
    kept.words.push_back(all.words[id]);
    kept.counts.push_back(static_cast<float>(counts[id]));
  }
  for (const int id : all.text) {
    if (new_ids[id] >= 0) kept.text.push_back(new_ids[id]);
  }
  return kept;
}

}  // namespace word2vec
