// Finding a schedule again by what its compiler looked at, so that nothing else, such as the number
// of steps, makes a new one.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "runnel/core/tensor.h"

namespace runnel::internal {

/// One thing that a compiler relied on, about what a slot held.
struct Fact {
  enum class Kind {
    shape,
    row_shape,  // All axes but the first.
    value,
    element_shape,     // Of an array. Unknown if it has no elements, and `kRagged` if they differ.
    repeated_element,  // Of an array that repeats one tensor. Otherwise no value.
  };
  static inline const Shape kRagged = {unknown};

  static Fact observe(Kind kind, int slot, const Tensor* slots);
  bool holds(const Tensor* slots) const;

  Kind kind;
  int slot;
  Shape shape = {};
  Tensor value = {};
};

/// What was compiled for the latest few sets of facts. Safe to share between threads.
template <class Compiled>
class ScheduleCache {
 public:
  /// What `compile(facts)` gave for such slots, which may be null. If `may_decline`, it also gives
  /// null while shapes change so often that compiling would not pay.
  template <class Compile>
  std::shared_ptr<const Compiled> find(const Tensor* slots, bool may_decline, Compile compile) {
    std::unique_lock guard(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      const auto holds = [slots](const Fact& fact) { return fact.holds(slots); };
      if (!std::all_of(entry->facts.begin(), entry->facts.end(), holds)) continue;
      std::rotate(entries_.begin(), entry, entry + 1);
      credit_ = std::min(credit_ + 1, kMostCredit);
      return entries_[0].compiled;
    }
    if (may_decline && ++credit_ < kCostOfCompiling) return nullptr;
    credit_ = std::max(credit_ - kCostOfCompiling, 0);
    guard.unlock();
    Entry entry;
    entry.compiled = compile(entry.facts);
    guard.lock();
    if (entries_.size() == kMostEntries) entries_.pop_back();
    return entries_.insert(entries_.begin(), std::move(entry))->compiled;
  }

 private:
  struct Entry {
    std::vector<Fact> facts;
    std::shared_ptr<const Compiled> compiled;
  };
  static constexpr size_t kMostEntries = 32;
  // Each look-up earns one credit, and compiling spends this many.
  static constexpr int kCostOfCompiling = 256;
  static constexpr int kMostCredit = kMostEntries * kCostOfCompiling;

  std::mutex mutex_;
  std::vector<Entry> entries_;  // The latest first.
  int credit_ = kMostCredit;
};

}  // namespace runnel::internal
