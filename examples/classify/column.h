#pragma once

#include <optional>
#include <string>

#include "categories.h"
#include "runnel/io/csv.h"

namespace classify {

/// What one column holds, as learned from its rows.
class Column {
 public:
  enum class Kind { numbers, categories, other_text, empty };

  /// `is_categories` settles its kind beforehand.
  Column(std::string name, bool is_categories, bool has_exact_labels)
      : name_(std::move(name)), categories_(has_exact_labels) {
    if (is_categories) kind_ = Kind::categories;
  }

  /// Takes a field of the reader's row. Throws if that cannot be of the column's kind.
  void add(const runnel::CsvReader& reader, int index, bool is_training);
  /// Decides the kind from the rows so far. Throws if numbers have a little text among them.
  void settle();

  const std::string& name() const { return name_; }
  /// Only after `settle`.
  Kind kind() const { return kind_.value(); }
  const Categories& categories() const { return categories_; }
  /// Of the training rows.
  double mean() const;
  double deviation() const;
  int64_t missing() const { return missing_; }
  /// Whether it holds whole numbers that rise from each row to the next.
  bool is_serial() const { return is_serial_; }

 private:
  void add_number(double number, bool is_training);
  void add_word(const std::string& text, const absl::Status& error);
  bool has_many_words() const;
  [[noreturn]] void refuse(const absl::Status& error) const;

  std::string name_;
  std::optional<Kind> kind_;
  Categories categories_;
  bool has_many_values_ = false;

  int64_t numbers_ = 0;
  int64_t words_ = 0;
  int64_t missing_ = 0;
  absl::Status first_error_;
  std::string unit_;  // What follows a number in every word, as in "5 kg".
  bool is_serial_ = true;
  double last_ = -1;

  // The sums are of differences from the first number, which keeps them accurate.
  double first_ = 0;
  int64_t summed_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

/// Counts a value, or throws if there are too many or it is too long. `advice` ends the message.
Category& add_category(Categories& categories, const runnel::CsvReader& reader, int index,
                       const char* advice);

}  // namespace classify
