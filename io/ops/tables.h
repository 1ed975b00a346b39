// Lookup tables. A handle's op is its resource's kind, so nothing takes a table for a variable.
#pragma once

#include <shared_mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/op.h"
#include "runnel/core/value.h"

namespace runnel::internal {

/// Their attributes are "shared_name", "key_dtype" and "value_dtype".
extern const OpDef kHashTable, kMutableHashTable;
/// Replaces a table's content by keys and values.
extern const OpDef kImportTable;

inline bool is_table(const Node& node) {
  return node.op == &kHashTable || node.op == &kMutableHashTable;
}

/// Adds a handle to the graph's top level.
Value declare_table(Graph& graph, const OpDef& kind, const std::string& name, DType keys,
                    DType values);
/// The handle that is a node's first input. Throws if that is anything else.
const Node& table_of(const Node& user);

/// A table in one session. Safe to share between threads.
class Table {
 public:
  static Table& of(const Node& handle, Resources& resources);

  /// Unless the table is mutable, a key that repeats must have one value.
  void replace(const Device& device, const Tensor& keys, const Tensor& values);
  void insert(const Device& device, const Tensor& keys, const Tensor& values);

  int64_t size() const;

  // Unless the table is mutable, these throw FAILED_PRECONDITION until it has been filled.

  /// `fallback` is a scalar, or has the shape of the keys.
  Tensor find(const Device& device, const Tensor& keys, const Tensor& fallback) const;
  /// The keys and the values, in the order of their arrival.
  std::pair<Tensor, Tensor> content(const Device& device) const;

 private:
  struct Content {
    /// A key's position, or -1.
    int64_t find(const Tensor& keys, int64_t i) const;
    int64_t size() const { return static_cast<int64_t>(by_text.size() + by_number.size()); }

    absl::flat_hash_map<std::string, int64_t> by_text;
    absl::flat_hash_map<int64_t, int64_t> by_number;
    Tensor values;  // By position, with room to grow. It has no value until the table is filled.
  };

  void add(const Device& device, const Tensor& keys, const Tensor& values, Content& to) const;
  void require_filled() const;

  mutable std::shared_mutex mutex_;
  std::string name_;
  DType key_dtype_ = string, value_dtype_ = string;
  bool is_mutable_ = false;
  Content content_;
};

}  // namespace runnel::internal
