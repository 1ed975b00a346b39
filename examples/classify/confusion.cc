#include "confusion.h"

#include <algorithm>

#include "runnel/io/text.h"

namespace classify {
namespace {

constexpr size_t kLineWidth = 100;

using Cells = std::vector<std::vector<std::string>>;

// The first column is aligned left, and the others right.
std::string aligned(const Cells& rows) {
  std::vector<int> widths(rows[0].size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], runnel::display_width(row[i]));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - runnel::display_width(row[i]), ' ');
      text += i == 0 ? row[i] + padding : "  " + padding + row[i];
    }
    text += '\n';
  }
  return text;
}

}  // namespace

ConfusionMatrix::ConfusionMatrix(const Categories& classes)
    : counts_(classes.size(), std::vector<int64_t>(classes.size())) {
  for (const Category* label : classes.sorted()) names_.push_back(runnel::printable(label->name));
}

int64_t ConfusionMatrix::correct() const {
  int64_t sum = 0;
  for (size_t i = 0; i < counts_.size(); ++i) sum += counts_[i][i];
  return sum;
}

std::string ConfusionMatrix::table() const {
  Cells rows = {{""}};
  for (size_t i = 0; i < names_.size(); ++i) {
    rows[0].push_back(names_[i]);
    rows.push_back({names_[i]});
    for (const int64_t count : counts_[i]) rows.back().push_back(std::to_string(count));
  }
  const auto is_long = [](const std::string& name) { return runnel::display_width(name) > 4; };
  std::string text = aligned(rows);
  if (text.find('\n') <= kLineWidth || std::none_of(names_.begin(), names_.end(), is_long)) {
    return text;
  }
  for (size_t i = 1; i < rows.size(); ++i) {
    rows[0][i] = '#' + std::to_string(i);
    rows[i][0] = rows[0][i] + ' ' + rows[i][0];
  }
  return aligned(rows);
}

}  // namespace classify
