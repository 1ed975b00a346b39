// A graph reduced to what a drawing shows: boxes, the loops and branches around them, and arrows.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/block.h"

namespace runnel::internal {

class Diagram {
 public:
  /// One node, or the nodes of one scope and block.
  struct Box {
    std::string name;  // Less the scope of the loop or cond around it.
    std::vector<Node*> nodes;
  };

  /// The top level, a loop, a cond, or a branch.
  struct Cluster {
    std::string name;
    std::vector<int> boxes;
    std::vector<Cluster> clusters;
  };

  /// A value that a node takes. A control dependency has none.
  struct Use {
    const Node* user;
    Output value;
    bool is_next_iteration = false;
  };

  /// Of the nodes for which `is_drawn[id]` holds. Scopes below `scope_depth` are folded.
  Diagram(const Block& top, std::vector<bool> is_drawn, int scope_depth);

  const Cluster& top() const { return top_; }
  const std::vector<Box>& boxes() const { return boxes_; }
  /// What passes from one box to another, by their positions in `boxes`.
  const std::map<std::pair<int, int>, std::vector<Use>>& arrows() const { return arrows_; }

  /// The position of a node's box, or -1 if it has none.
  int box_of(const Node& node) const;

 private:
  void place(const std::vector<Node*>& nodes, const std::string& scope, Cluster& cluster);
  Cluster place_owner(Node& owner, const std::string& outer_scope);
  int add_box(const std::string& name, Cluster& cluster);
  // The boxes that compute a value; for a result of a loop or a cond, those inside it.
  std::set<int> makers_of(Output value) const;
  void connect(Node& node);
  void connect(const Use& use);

  std::vector<bool> is_drawn_;
  int scope_depth_;
  Cluster top_;
  std::vector<Box> boxes_;
  absl::flat_hash_map<const Node*, int> box_of_;
  std::map<std::pair<int, int>, std::vector<Use>> arrows_;
};

}  // namespace runnel::internal
