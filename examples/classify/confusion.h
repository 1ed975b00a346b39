#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "categories.h"

namespace classify {

/// How often each class was taken for each other.
class ConfusionMatrix {
 public:
  explicit ConfusionMatrix(const Categories& classes);

  void add(int actual, int predicted) { ++counts_[actual][predicted]; }
  int64_t correct() const;
  /// A line for each actual class. If names are too wide to head the columns, numbers do.
  std::string table() const;

 private:
  std::vector<std::string> names_;
  std::vector<std::vector<int64_t>> counts_;
};

}  // namespace classify
