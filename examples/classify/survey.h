// A first pass over the files, which finds what the graph must know before it is built.
#pragma once

#include <string>
#include <vector>

#include "column.h"
#include "options.h"

namespace classify {

/// Some of a file's rows.
struct RowSubset {
  void add(bool is_included) {
    includes.push_back(is_included);
    count += is_included ? 1 : 0;
  }

  std::string file;
  std::vector<bool> includes = {};
  int64_t count = 0;
};

struct Survey {
  /// How many numbers a row becomes: one for each of `numbers`, and one for each category.
  int64_t width() const;

  std::string label;
  Categories classes;
  /// The features, in the order of their names.
  std::vector<Column> numbers;
  std::vector<Column> categories;
  RowSubset training;
  RowSubset held_out;
  /// Whether some class is scarce in the rows that first fill the shuffling queue.
  bool is_sorted = false;
};

/// Throws on any mistake in the files, so that none shows only after training.
Survey survey_files(const Options& options);

}  // namespace classify
