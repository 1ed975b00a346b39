// A GraphDef's top level and its functions, checked and with their edges resolved.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runnel/io/import/topology.h"
#include "runnel/io/model.h"

namespace runnel::internal {

/// The graph and the options must outlive it.
class Library {
 public:
  /// Covers every function that the top level can reach. Throws if any of it is inconsistent, or
  /// would grow too large when calls are replaced by their functions.
  Library(const proto::GraphDef& graph, const LoadOptions& options);

  const Topology& top_level() const { return top_level_; }
  /// Null unless a node names this function.
  const Topology* find_function(std::string_view name) const;
  bool has_function(std::string_view name) const { return functions_.contains(name); }
  /// Covers one more function, such as a gradient, with the same checks.
  const Topology& read(std::string_view name);
  const CustomOp* find_custom_op(std::string_view name) const;

 private:
  struct Function {
    const proto::FunctionDef* definition = nullptr;
    std::unique_ptr<Topology> topology = {};
    /// While it is being read: how many of the calls that lead to it may be skipped in a run.
    std::optional<int> open_under = {};
    /// With every call replaced by its function: the nodes and outputs, and how deep they nest.
    double size = 0;
    int depth = 0;
    /// What those nodes hold then, such as names and constants.
    double bytes = 0;
  };

  using Nodes = google::protobuf::RepeatedPtrField<proto::NodeDef>;

  void require_bounded_growth(const Function& expanded) const;
  void read_body(const Nodes& nodes, Function& owner, Topology& topology, int nesting);
  void read_node(Vertex& vertex, Function& owner, int nesting);
  const Function& read_function(std::string_view name, int nesting);
  Edge resolve(Topology& topology, std::string_view input, bool in_function) const;
  int first_output(const Vertex& vertex, std::string_view argument) const;

  absl::flat_hash_map<std::string_view, const CustomOp*> custom_ops_;
  absl::flat_hash_map<std::string_view, Function> functions_;
  Topology top_level_;
  double stored_nodes_;
  double stored_bytes_;
  int conditional_calls_ = 0;  // Among those that are being read.
};

/// Splits "node:1" into "node" and 1. With no number, the index is -1.
std::pair<std::string_view, int> split_tensor_name(std::string_view name);

}  // namespace runnel::internal
