// The tables that a step gathers from, and how the graph uses each.
#pragma once

#include <limits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "runnel/inspect/audit/phases.h"

namespace runnel::internal {

struct GatheredTable {
  /// An op whose ids from `low` up to `high` name the table's rows, once `shift` is added.
  struct Reader {
    const Node* op;
    int64_t low = 0;
    int64_t high = std::numeric_limits<int64_t>::max();
    int64_t shift = 0;
  };

  /// Whether the op is one of its readers, or is on the way to one.
  bool is_read_through(const Node& op) const;

  /// A variable's handle, a placeholder or a constant.
  const Node* source = nullptr;
  int axis = 0;  // Along which its rows lie.
  std::vector<Reader> readers = {};
  /// The ops on the way from it to its readers.
  absl::flat_hash_set<const Node*> on_the_way = {};
  /// For every other forward op that depends on it, the first op on that path that is no view.
  absl::flat_hash_map<const Node*, const Node*> other_uses = {};
};

/// In the order of their first readers.
std::vector<GatheredTable> find_tables(const Graph& graph, const Phases& phases);

/// The input of which the node reads only listed elements, or -1.
int gathered_input(const Node& node);
/// Builds the positions that such a node reads along its axis.
Value ids_of(const Node& reader);

/// Whether it is a variable's read or an identity.
bool passes_on(const Node& node);
/// Whether its result is its first input, or most of that, in another layout or type.
bool only_rearranges(const Node& node);

}  // namespace runnel::internal
