#include "runnel/io/suggestions.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "absl/strings/ascii.h"
#include "runnel/platform/printable.h"

namespace runnel::internal {
namespace {

constexpr size_t kFew = 8;
constexpr size_t kNearest = 3;
constexpr size_t kComparedLength = 128;

// The edit distance, whatever the case.
size_t distance(std::string_view a, std::string_view b) {
  a = a.substr(0, kComparedLength);
  b = b.substr(0, kComparedLength);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replaced = diagonal + (absl::ascii_tolower(letter) != absl::ascii_tolower(b[j]));
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view wanted, const std::vector<std::string>& names) {
  if (names.empty()) return " There are none.";
  std::vector<std::tuple<size_t, size_t, std::string_view>> ranked;
  for (const std::string_view name : names) {
    // People often leave a name's scopes out.
    const size_t whole = distance(wanted, name);
    const size_t unscoped = distance(wanted, name.substr(name.rfind('/') + 1));
    ranked.emplace_back(std::min(whole, unscoped), whole, name);
  }
  std::sort(ranked.begin(), ranked.end());
  const bool are_few = ranked.size() <= kFew;
  if (!are_few) ranked.resize(kNearest);

  std::string sentence = are_few ? " The choices are" : " The nearest names are";
  for (const auto& [nearest, whole, name] : ranked) {
    sentence += " '" + printable(name) + "',";
  }
  sentence.back() = '.';
  return sentence;
}

}  // namespace runnel::internal
