#include "categories.h"

#include <charconv>
#include <cmath>

#include "runnel/io/text.h"

namespace classify {

Categories::Key Categories::key_of(const std::string& spelling) const {
  std::string word = runnel::folded(spelling);
  if (word.size() > 1 && word.ends_with('.')) word.pop_back();
  double number = 0;
  const char* end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, number);
  const bool is_number = stop == end && error == std::errc() && std::isfinite(number);
  if (is_number) word.clear();
  return {is_number ? number : HUGE_VAL, is_exact_ ? spelling : word};
}

Category* Categories::add(const std::string& spelling) {
  auto key = keys_.find(spelling);
  if (key == keys_.end()) {
    if (keys_.size() == kMostSpellings || spelling.size() > kLongestSpelling) return nullptr;
    key = keys_.emplace(spelling, key_of(spelling)).first;
  }
  Category& category = categories_[key->second];
  ++category.rows;
  if (const int64_t count = ++category.spellings[spelling]; count > category.rows_of_name) {
    category.rows_of_name = count;
    const bool is_whole = !is_exact_ && key->second.first != HUGE_VAL && spelling.ends_with(".0");
    category.name.assign(spelling, 0, spelling.size() - (is_whole ? 2 : 0));
  }
  return &category;
}

std::vector<const Category*> Categories::sorted() const {
  std::vector<const Category*> result;
  result.reserve(categories_.size());
  for (const auto& [key, category] : categories_) result.push_back(&category);
  return result;
}

}  // namespace classify
