#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

namespace classify {

/// One value of a column of kinds, such as a class.
struct Category {
  /// The commonest spelling, with 1.0 as 1 unless spellings are exact.
  std::string name;
  /// How often each was found.
  std::map<std::string, int64_t> spellings;
  int64_t rows = 0;
  int64_t rows_of_name = 0;
  // Counted only for classes.
  int64_t training_rows = 0;
  int64_t early_training_rows = 0;
};

/// The different values of a column. Unless it is exact, "Cat", "cat" and "cat." are one value, and
/// so are "1" and "1.0".
class Categories {
 public:
  static constexpr size_t kMostSpellings = 1000;
  static constexpr size_t kLongestSpelling = 1000;

  explicit Categories(bool is_exact = false) : is_exact_(is_exact) {}

  /// Counts a row. Returns null, and does not count it, if it would go past a limit.
  Category* add(const std::string& spelling);

  int size() const { return static_cast<int>(categories_.size()); }
  /// Numbers in their order, and then words in theirs.
  std::vector<const Category*> sorted() const;

 private:
  using Key = std::pair<double, std::string>;

  Key key_of(const std::string& spelling) const;

  bool is_exact_;
  std::map<Key, Category> categories_;
  std::unordered_map<std::string, Key> keys_;
};

}  // namespace classify
