#pragma once

#include <span>

#include "runnel/decode/labels.h"

namespace runnel::decoding::internal {

/// Keys as a tree that never changes. Node 0 is the root, and the nodes are in breadth-first order.
class Trie {
 public:
  /// Sequences of labels or of bytes, end to end. They are numbered from 0.
  struct Keys {
    template <class Symbols>
    void add(const Symbols& key) {
      symbols.insert(symbols.end(), key.begin(), key.end());
      starts.push_back(symbols.size());
    }

    std::vector<int32_t> symbols;
    std::vector<size_t> starts = {0};
  };

  Trie() = default;
  explicit Trie(const Keys& keys);

  int32_t size() const { return static_cast<int32_t>(symbols_.size()); }
  int32_t symbol(int32_t node) const { return symbols_[node]; }
  /// A node's children end where those of the next node start.
  int32_t first_child(int32_t node) const { return nodes_[node].first_child; }
  /// The numbers of the keys that end at a node.
  std::span<const int32_t> keys_at(int32_t node) const {
    return {keys_.data() + nodes_[node].first_key, keys_.data() + nodes_[node + 1].first_key};
  }

  /// Returns kNone if there is no such child.
  int32_t child(int32_t node, int32_t symbol) const {
    // A binary search with no branch to mispredict.
    int32_t at = first_child(node);
    int32_t count = first_child(node + 1) - at;
    for (; count > 1; count -= count / 2) at += symbols_[at + count / 2] <= symbol ? count / 2 : 0;
    return count == 1 && symbols_[at] == symbol ? at : kNone;
  }

 private:
  struct Node {
    int32_t first_child;
    int32_t first_key;
  };

  std::vector<Node> nodes_;
  std::vector<int32_t> symbols_;
  std::vector<int32_t> keys_;
};

}  // namespace runnel::decoding::internal
