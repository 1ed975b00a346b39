#include "column.h"

#include <algorithm>
#include <cmath>

#include "messages.h"

namespace classify {
namespace {

namespace rn = runnel;

// How many numbers, or how many more words than numbers, show a column's kind before its end.
constexpr int64_t kDecisiveCount = 1000;
constexpr int kMostCategories = 50;
constexpr double kLargestNumber = 1e100;  // Past it, sums of squares could overflow.

// What follows the number that a text starts with. A date has more digits there, and so no unit.
std::string unit_of(const std::string& text) {
  const size_t end = text.find_first_not_of("0123456789.,+- ");
  return end != std::string::npos && text.find_last_of("0123456789") < end ? text.substr(end) : "";
}

}  // namespace

Category& add_category(Categories& categories, const rn::CsvReader& reader, int index,
                       const char* advice) {
  if (Category* category = categories.add(reader.text(index))) return *category;
  rn::fail(reader.place(index), ": With ", listed({reader.text(index)}),
           ", the column is past the limit of ", Categories::kMostSpellings,
           " different values of ", Categories::kLongestSpelling, " bytes each. ", advice);
}

void Column::add(const rn::CsvReader& reader, int index, bool is_training) {
  if (kind_ == Kind::categories) {
    add_category(categories_, reader, index, "Leave it out with --ignore.");
    return;
  }
  const bool is_numbers = kind_ == Kind::numbers;
  if (!is_numbers && !has_many_values_) {
    has_many_values_ =
        categories_.add(reader.text(index)) == nullptr || categories_.size() > kMostCategories;
  }
  if (!is_numbers && words_ > numbers_ + kDecisiveCount) return;

  const absl::StatusOr<double> number = reader.number(index);
  if (!number.ok()) {
    if (is_numbers) refuse(number.status());
    add_word(reader.text(index), number.status());
  } else if (std::isnan(*number)) {
    ++missing_;
  } else if (std::abs(*number) <= kLargestNumber) {
    add_number(*number, is_training);
  } else {
    refuse(absl::InvalidArgumentError(rn::to_string(reader.place(index), ": Found ",
                                                    listed({reader.text(index)}),
                                                    ", which is too large to learn from.")));
  }
  if (!is_numbers && numbers_ > kDecisiveCount && !has_many_words()) settle();
}

void Column::add_number(double number, bool is_training) {
  if (numbers_ == 0) first_ = number;
  const double difference = number - first_;
  is_serial_ = is_serial_ && number > last_ && number == std::floor(number);
  last_ = number;
  ++numbers_;
  if (!is_training) return;
  ++summed_;
  sum_ += difference;
  squares_ += difference * difference;
}

void Column::add_word(const std::string& text, const absl::Status& error) {
  first_error_.Update(error);
  if (absl::IsFailedPrecondition(error)) {  // It is a number, though it is not clear which.
    ++numbers_;
  } else if (words_++ == 0) {
    unit_ = unit_of(text);
  } else if (unit_ != unit_of(text)) {
    unit_.clear();
  }
}

// A few words among numbers are mistakes. Many are codes, such as "A/5 21171" beside "113803".
bool Column::has_many_words() const {
  return words_ > numbers_ || (words_ >= 10 && 10 * words_ >= numbers_);
}

void Column::settle() {
  if (kind_) return;
  if (numbers_ + words_ == 0) {
    kind_ = Kind::empty;
  } else if (!has_many_words() || !unit_.empty()) {
    if (!first_error_.ok()) refuse(first_error_);
    kind_ = Kind::numbers;
  } else {
    const int64_t rows = numbers_ + words_ + missing_;
    const bool has_few = !has_many_values_ && 2 * categories_.size() <= rows;
    kind_ = has_few && categories_.size() > 1 ? Kind::categories : Kind::other_text;
  }
  if (kind_ != Kind::categories) categories_ = Categories();
}

void Column::refuse(const absl::Status& error) const {
  if (absl::IsFailedPrecondition(error)) throw rn::Error(error);
  rn::fail(error.message(),
           " Correct or empty that field, or name the column in --ignore or "
           "--categories.");
}

double Column::mean() const { return first_ + sum_ / std::max<int64_t>(summed_, 1); }

double Column::deviation() const {
  const double count = std::max<int64_t>(summed_, 1);
  return std::sqrt(std::max(squares_ / count - (sum_ / count) * (sum_ / count), 0.0));
}

}  // namespace classify
