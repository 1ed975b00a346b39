#pragma once

#include <cstdint>
#include <vector>

#include "runnel/core/allocator.h"

namespace runnel::kernels {

/// The labellings that a beam search has met, as a tree, so that one which leaves the beam and
/// comes back is recognised by its children. Prefix 0 is the root, and a child's number is greater
/// than its parent's.
class PrefixTree {
 public:
  static constexpr int32_t kNone = -1;

  struct Prefix {
    int32_t parent = kNone;
    int32_t label = kNone;
    int32_t first_child = kNone;
    int32_t next_sibling = kNone;
    int32_t member = kNone;  // Its place in the beam, which the search keeps up to date.
  };

  /// Holds only the root. A null `allocator` is the heap.
  PrefixTree(internal::Allocator* allocator, int64_t capacity)
      : prefixes_(internal::Pooled<Prefix>(allocator)) {
    prefixes_.reserve(capacity);
    prefixes_.emplace_back();
  }

  int32_t size() const { return static_cast<int32_t>(prefixes_.size()); }
  Prefix& operator[](int32_t prefix) { return prefixes_[prefix]; }
  const Prefix& operator[](int32_t prefix) const { return prefixes_[prefix]; }

  /// The prefix that is `parent` and then `label`, or kNone if it has not been met.
  int32_t find(int32_t parent, int32_t label) const {
    int32_t at = prefixes_[parent].first_child;
    while (at != kNone && prefixes_[at].label != label) at = prefixes_[at].next_sibling;
    return at;
  }

  /// The same, but adds the prefix if it is new.
  int32_t child(int32_t parent, int32_t label) {
    if (const int32_t found = find(parent, label); found != kNone) return found;
    prefixes_.push_back(
        {.parent = parent, .label = label, .next_sibling = prefixes_[parent].first_child});
    return prefixes_[parent].first_child = size() - 1;
  }

 private:
  std::vector<Prefix, internal::Pooled<Prefix>> prefixes_;
};

}  // namespace runnel::kernels
