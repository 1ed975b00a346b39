#pragma once

#include <string>
#include <vector>

#include "runnel/io/import/library.h"
#include "runnel/io/import/lowering.h"
#include "runnel/io/import/own_gradients.h"
#include "runnel/io/import/structures.h"

namespace runnel::internal {

/// What all the scopes of one graph share.
struct Import {
  const Library& library;
  std::shared_ptr<SavedGradients> gradients;
  Emitter emitter;
  GraphFacts facts;
};

/// Imports the top level of a graph, or a function for one of its calls.
class Scope {
 public:
  /// What a vertex became.
  struct Imported {
    Items outputs;
    /// What a control edge from it waits for, if anything.
    Node* done = nullptr;
    bool exists = false;
  };

  /// `prefix` starts the name of each node.
  Scope(Import& import, const Topology& topology, std::string prefix, Scope* caller = nullptr);

  /// Adds the nodes to the open block. For a function, returns its results and effects.
  Outcome import_all(const Items& arguments = {});
  const Imported& imported(int vertex) const { return imported_[vertex]; }

 private:
  // scope.cc: single nodes.

  void import_vertices(const std::vector<int>& ordered);
  Imported import_vertex(const Vertex& vertex);
  Imported import_node(const Vertex& vertex, const Items& inputs, const std::string& name);
  Imported import_passage(const Vertex& vertex, Items inputs, const std::string& name);
  Imported import_op(const Vertex& vertex, const Items& inputs, const std::string& name);
  Items lower(const Vertex& vertex, const Items& inputs, const std::string& name);
  /// Gives each result a node of its own, which can be fed, fetched or waited for.
  Imported name_results(Items results, const std::string& name);
  static Imported from_gap(const Vertex& vertex, const Item& gap);
  void record(int vertex, Imported imported);

  /// An edge's item as the open block can use it. A gap takes the type, if Runnel has it.
  Item item_at(Edge edge, proto::DataType type = proto::DT_INVALID);
  Items inputs_of(const Vertex& vertex);
  void wait_for_controls(const Vertex& vertex);
  /// Whether the vertex can be fetched and fed, so that its outputs need nodes of their own.
  bool is_named(const Vertex& vertex) const { return prefix_.empty() && vertex.region == 0; }

  // frames.cc: TensorFlow 1's conds and loops.

  Outcome import_region(int region, const std::vector<Edge>& results,
                        const std::vector<proto::DataType>& types);
  void import_merges(std::span<const int> merges);
  Imported import_frame(const Vertex& loop);
  Imported import_exit(const Vertex& exit, const std::string& name);

  // calls.cc: functions, and TensorFlow 2's conds and loops.

  Imported import_call(const Vertex& vertex, const Items& inputs, const std::string& name);
  Outcome call(const std::string& function, const Items& arguments, const std::string& name);
  Outcome import_case(const Vertex& vertex, const Value& index, int first, int last,
                      const Items& arguments, const std::string& name);

  // own_gradients.cc: the gradients that the file gives to nodes.

  /// If the node has such a gradient, replaces its outputs with ones that carry it.
  void attach_own_gradient(const Vertex& vertex, const Items& inputs, Items& outputs);
  /// A tensor of this scope or a caller's, which is filled in when that scope ends. Null if none.
  std::shared_ptr<const Item> capture(const SavedGradient::Capture& wanted);

  Import& import_;
  Emitter& emitter_;
  const Topology& topology_;
  std::string prefix_;
  Scope* caller_;
  std::vector<std::pair<Edge, std::shared_ptr<Item>>> captures_;
  std::vector<Imported> imported_;
  std::vector<int> history_;  // The vertices imported, so that a loop can forget its own.
};

/// Whether this op runs functions that its attributes name.
bool is_call(std::string_view op);
/// Whether the importer itself deals with this op, as it does with control flow.
bool is_structural(std::string_view op);

}  // namespace runnel::internal
