// Turns programs (see runtime/program.h) into one GraphDef.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runnel/io/export/body.h"

namespace runnel::internal {

class GraphWriter {
 public:
  explicit GraphWriter(proto::GraphDef& graph);

  Body& top() { return top_; }

  /// Adds the handle of a variable, unless that has been done.
  const Wire& variable(const Node& handle);
  /// The handles so far, by the variables' names.
  const std::map<std::string, Wire>& variables() const { return variables_; }

  /// The same for the lookup tables so far, each with a copy of its handle's node.
  const std::map<std::string, std::pair<Wire, Node>>& tables() const { return tables_; }

  /// Adds a program's nodes, and returns its results. Programs share variables and large constants
  /// but nothing else, so that the order among one's effects never makes another run.
  ///
  /// `bound` has a wire for each parameter, and for any other top-level value that is not to be
  /// written. `targets` is given the name of each target's node, or "" if that does nothing.
  Wires write(const Graph& program, absl::flat_hash_map<Output, Wire> bound,
              std::vector<std::string>& targets);

 private:
  void write_block(Body& body, const Block& block);
  Wires write_node(Body& body, const Node& node);
  Wires write_while(Body& body, const Node& loop);
  Wires write_if(Body& body, const Node& owner);
  Wire table(const Node& handle);
  Wire shared_constant(const Tensor& value);
  Wires wires_of(std::span<const Output> values) const;

  UniqueNames names_;
  Body top_;
  std::map<std::string, Wire> variables_;
  std::map<std::string, std::pair<Wire, Node>> tables_;
  // By the address of their elements.
  absl::flat_hash_map<const char*, std::vector<std::pair<Tensor, Wire>>> constants_;
  // Of the program that is being written.
  absl::flat_hash_map<Output, Wire> wires_;
  absl::flat_hash_map<const Node*, std::string> ends_;  // The last node that each one became.
};

}  // namespace runnel::internal
