#pragma once

#include "runnel/inspect/audit/measured_step.h"

namespace runnel::internal {

/// The values of a step whose size follows that of a table or a sequence. Such a value has an axis
/// of that length, and is linked to it by ops that do not gather or scatter. So a batch is not
/// mistaken for a table that happens to have as many rows.
class SizedValues {
 public:
  /// `lengths` are those of the axes that follow it, and `size` is its number of elements.
  SizedValues(const MeasuredStep& step, const std::vector<int64_t>& lengths, int64_t size)
      : step_(step), lengths_(lengths.begin(), lengths.end()), size_(size) {}

  /// Adds a value, and all that is linked to it.
  void add(Output value);
  bool contains(Output value) const { return values_.contains(value); }

  /// The bytes of such values that a kernel passes over; 0 if its cost does not follow their size.
  int64_t cost_of(const Work& work) const;
  /// Whether all of that is a copy, of a value that it would otherwise have changed in place.
  bool only_copies(const Work& work) const;

 private:
  bool fits(const Work::Operand& operand) const;
  void spread(const Work& work);
  void spread_to_parts(const Work& work);
  void spread(const Node& control);

  const MeasuredStep& step_;
  absl::flat_hash_set<int64_t> lengths_;
  int64_t size_;
  absl::flat_hash_set<Output> values_;
};

/// Whether the node adds rows or elements into zeros, as making slices dense does.
bool scatters_into_zeros(const Node& node);

}  // namespace runnel::internal
