#include "runnel/io/import/topology.h"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>
#include <utility>

#include "runnel/core/error.h"

namespace runnel::internal {
namespace {

using Kind = Vertex::Kind;

constexpr int kNone = -1;

bool is_op(const Vertex& vertex, std::string_view op) {
  return vertex.node != nullptr && plain_op(*vertex.node) == op;
}

bool assigns_to_ref(const Vertex& vertex) {
  return vertex.kind == Kind::op && vertex.signature != nullptr &&
         !vertex.signature->inputs.empty() && vertex.signature->inputs[0].is_ref &&
         !vertex.node->op().starts_with("Ref") && !is_op(vertex, "IsVariableInitialized");
}

bool may_write(const Vertex& vertex) {
  if (vertex.kind != Kind::op) return false;
  const OpSignature* signature = vertex.signature;
  const std::string& op = vertex.node->op();
  return signature == nullptr || assigns_to_ref(vertex) ||
         (signature->outputs.empty() && !signature->inputs.empty()) ||
         op == "StatefulPartitionedCall" || op == "While" || op == "If" || op == "Case";
}

// Kahn's algorithm. The caller chooses among the ready vertices.
class Sorter {
 public:
  explicit Sorter(const std::vector<Vertex>& vertices)
      : vertices_(vertices), users_(vertices.size()), waiting_(vertices.size()) {
    for (int i = 0; i < std::ssize(vertices); ++i) {
      for (const int source : sources(i)) {
        users_[source].push_back(i);
        ++waiting_[i];
      }
      if (waiting_[i] == 0) ready.push_back(i);
    }
  }

  void finish(int vertex) {
    for (const int user : users_[vertex]) {
      if (--waiting_[user] == 0) ready.push_back(user);
    }
  }

  void require_all_finished() const {
    const auto is_waiting = [&](int vertex) { return waiting_[vertex] > 0; };
    for (int vertex = 0; vertex < std::ssize(vertices_); ++vertex) {
      if (!is_waiting(vertex)) continue;
      // Walking back from a vertex that waits must come to a cycle.
      for (std::vector<bool> seen(vertices_.size()); !seen[vertex] || !vertices_[vertex].node;) {
        seen[vertex] = true;
        const std::vector<int> before = sources(vertex);
        vertex = *std::find_if(before.begin(), before.end(), is_waiting);
      }
      fail("There is a cycle through ", label_of(*vertices_[vertex].node), ".");
    }
  }

  std::deque<int> ready;

 private:
  std::vector<int> sources(int vertex) const {
    std::vector<int> all = vertices_[vertex].controls;
    for (const Edge input : vertices_[vertex].inputs) all.push_back(input.vertex);
    return all;
  }

  const std::vector<Vertex>& vertices_;
  std::vector<std::vector<int>> users_;
  std::vector<int> waiting_;
};

// Gives each vertex its kind and its region, once its sources have theirs.
class RegionFinder {
 public:
  explicit RegionFinder(Topology& topology)
      : vertices_(topology.vertices), regions_(topology.regions), facts_(vertices_.size()) {}

  void place(int index) {
    Vertex& vertex = vertices_[index];
    facts_[index].origin = {index, 0};
    if (vertex.node == nullptr) return;
    const bool joins_branches = vertex.kind == Kind::op && is_op(vertex, "Merge");
    if (!(joins_branches ? place_merge(vertex) : place_below_sources(vertex) && classify(index))) {
      vertex.kind = Kind::unstructured;
      vertex.inputs.clear();
      vertex.controls.clear();
      while (vertex.region != 0 && !regions_[vertex.region].is_frame) {
        vertex.region = regions_[vertex.region].parent;
      }
    }
    for (int region = assigns_to_ref(vertex) ? vertex.region : 0; region != 0;) {
      regions_[region].assigns = true;
      region = regions_[region].parent;
    }
  }

  // Adds a vertex for each frame, between its nodes and its exits.
  void add_loops() {
    for (int frame = 0; frame < std::ssize(regions_); ++frame) {
      Region& region = regions_[frame];
      if (!region.is_frame || region.predicate.vertex == kNone) continue;
      region.loop = static_cast<int>(vertices_.size());
      Vertex loop;
      loop.kind = Kind::loop;
      loop.region = region.parent;
      loop.inner = frame;
      loop.output_count = static_cast<int>(region.merges.size());
      loop.controls = region.merges;
      loop.controls.push_back(region.predicate.vertex);
      for (const int merge : region.merges) {
        const int next = vertices_[merge].next;
        if (vertices_[next].region == frame) loop.controls.push_back(next);
      }
      vertices_.push_back(std::move(loop));
    }
    for (Vertex& vertex : vertices_) {
      if (vertex.kind != Kind::exit) continue;
      vertex.controls = {regions_[vertices_[vertex.inputs[0].vertex].region].loop};
    }
  }

 private:
  struct Facts {
    int opens = kNone;         // An Enter's frame, or a Switch's false branch.
    Edge origin;               // What its output 0 comes from through Identity nodes.
    int last_control = kNone;  // The nearest of those nodes that has control inputs.
    bool is_loop_switch = false;
  };

  Edge origin_of(Edge edge) const { return edge.index == 0 ? facts_[edge.vertex].origin : edge; }

  int region_of(Edge edge) const {
    const int opened = facts_[edge.vertex].opens;
    return opened == kNone ? vertices_[edge.vertex].region : opened + edge.index;
  }

  int region_of_control(int vertex) const {
    return is_op(vertices_[vertex], "Enter") ? region_of({vertex, 0}) : vertices_[vertex].region;
  }

  int common_ancestor(int a, int b) const {
    while (a != b) {
      int& deeper = regions_[a].depth > regions_[b].depth ? a : b;
      deeper = regions_[deeper].parent;
    }
    return a;
  }

  // A node runs in the innermost region of its sources, which must all lie around that one.
  bool place_below_sources(Vertex& vertex) const {
    const auto join = [&](int region) {
      const int common = common_ancestor(vertex.region, region);
      const bool are_nested = common == vertex.region || common == region;
      if (common != region) vertex.region = are_nested ? region : common;
      return are_nested;
    };
    return std::all_of(vertex.inputs.begin(), vertex.inputs.end(),
                       [&](Edge input) { return join(region_of(input)); }) &&
           std::all_of(vertex.controls.begin(), vertex.controls.end(),
                       [&](int control) { return join(region_of_control(control)); });
  }

  int add_region(int parent, bool is_frame, Edge predicate) {
    const int depth = regions_[parent].depth + 1;
    if (depth > kMostNesting) fail("Loops and conds nest more than ", kMostNesting, " deep.");
    Region& added = regions_.emplace_back();
    added.parent = parent;
    added.depth = depth;
    added.is_frame = is_frame;
    added.predicate = predicate;
    return static_cast<int>(regions_.size()) - 1;
  }

  // Returns false if the node does not fit where it stands.
  bool classify(int index) {
    Vertex& vertex = vertices_[index];
    const std::string_view op = plain_op(*vertex.node);
    if (vertex.kind == Kind::unstructured) return false;
    if (vertex.kind == Kind::loop_merge) {
      if (!is_op(vertices_[vertex.inputs[0].vertex], "Enter") ||
          vertex.region != facts_[vertex.inputs[0].vertex].opens) {
        return false;
      }
      vertex.inner = static_cast<int>(regions_[vertex.region].merges.size());
      regions_[vertex.region].merges.push_back(index);
    } else if (op == "Identity") {
      const Edge input = vertex.inputs[0];
      facts_[index].origin = origin_of(input);
      facts_[index].last_control =
          vertex.controls.empty() ? facts_[input.vertex].last_control : index;
    } else if (op == "ReadVariableOp") {
      // A cond on a variable reads it again for each use of the predicate. Reads that wait for the
      // same things could run at one moment, so the first of them stands for all.
      const auto first = reads_.try_emplace({vertex.inputs[0], vertex.controls}, index).first;
      facts_[index].origin = {first->second, 0};
    } else if (op == "Enter") {
      const std::string_view name = find_attr(*vertex.node, "frame_name")->s();
      const auto [entry, is_new] = frames_.try_emplace({vertex.region, name});
      if (is_new) entry->second = add_region(vertex.region, true, {});
      facts_[index].opens = entry->second;
      vertex.kind = Kind::passage;
    } else if (op == "NextIteration") {
      vertex.kind = Kind::passage;
    } else if (op == "LoopCond") {
      Region& frame = regions_[vertex.region];
      if (!frame.is_frame || frame.predicate.vertex != kNone) return false;
      frame.predicate = {index, 0};
      vertex.kind = Kind::passage;
    } else if (op == "Switch") {
      classify_switch(index);
    } else if (op == "Exit") {
      return classify_exit(vertex);
    }
    // This one runs even when its sources do not, so it belongs to no branch.
    return op != "ControlTrigger";
  }

  void classify_switch(int index) {
    Vertex& vertex = vertices_[index];
    const Edge predicate = origin_of(vertex.inputs[1]);
    vertex.kind = Kind::passage;
    if (regions_[vertex.region].is_frame && predicate == regions_[vertex.region].predicate) {
      facts_[index].is_loop_switch = true;
      vertex.inputs.pop_back();  // The body must not compute the condition again.
      return;
    }
    const auto [entry, is_new] = conds_.try_emplace({vertex.region, predicate});
    if (is_new) {
      entry->second = add_region(vertex.region, false, predicate);
      add_region(vertex.region, false, predicate);
    }
    facts_[index].opens = entry->second;
    if (origin_of(vertex.inputs[0]) == predicate) vertex.kind = Kind::pivot;
    // The If takes the predicate's origin, so what the nodes between wait for is kept here.
    const int waiting = facts_[vertex.inputs[1].vertex].last_control;
    if (waiting != kNone) vertex.controls.push_back(waiting);
    if (is_op(vertices_[predicate.vertex], "ReadVariableOp")) {
      vertex.controls.push_back(predicate.vertex);
    }
  }

  bool classify_exit(Vertex& vertex) const {
    const Edge input = vertex.inputs[0];
    if (!facts_[input.vertex].is_loop_switch || input.index != 0) return false;
    const Edge merge = vertices_[input.vertex].inputs[0];
    if (vertices_[merge.vertex].kind != Kind::loop_merge || merge.index != 0 ||
        vertices_[merge.vertex].region != vertex.region ||
        vertices_[input.vertex].region != vertex.region) {
      return false;
    }
    vertex.kind = Kind::exit;
    vertex.inputs = {merge};
    vertex.region = regions_[vertex.region].parent;
    return true;
  }

  bool place_merge(Vertex& vertex) const {
    if (vertex.inputs.size() == 2) {
      const int first = region_of(vertex.inputs[0]);
      const int second = region_of(vertex.inputs[1]);
      const Region& branch = regions_[std::min(first, second)];
      const auto cond = conds_.find({branch.parent, branch.predicate});
      const auto is_outside = [&](int control) {
        const int region = region_of_control(control);
        return common_ancestor(region, branch.parent) == region;
      };
      if (cond != conds_.end() && std::min(first, second) == cond->second &&
          std::max(first, second) == cond->second + 1 &&
          std::all_of(vertex.controls.begin(), vertex.controls.end(), is_outside)) {
        vertex.kind = Kind::cond_merge;
        vertex.region = branch.parent;
        vertex.inner = cond->second;
        vertex.true_first = first > second;
        if (vertex.true_first) std::swap(vertex.inputs[0], vertex.inputs[1]);
        return true;
      }
    }
    return place_below_sources(vertex) && vertex.inputs.size() == 1;
  }

  std::vector<Vertex>& vertices_;
  std::vector<Region>& regions_;
  std::vector<Facts> facts_;
  absl::flat_hash_map<std::pair<int, std::string_view>, int> frames_;
  absl::flat_hash_map<std::pair<int, Edge>, int> conds_;
  std::map<std::pair<Edge, std::vector<int>>, int> reads_;  // By handle and control inputs.
};

// Takes out the edges that lead back to the top of a loop, which alone may close a cycle.
void cut_back_edges(std::vector<Vertex>& vertices) {
  const auto leads_back = [&](Edge edge) { return is_op(vertices[edge.vertex], "NextIteration"); };
  for (Vertex& vertex : vertices) {
    const auto back = std::find_if(vertex.inputs.begin(), vertex.inputs.end(), leads_back);
    if (back == vertex.inputs.end()) continue;
    vertex.next = back->vertex;
    const bool is_one_of_two =
        std::erase_if(vertex.inputs, leads_back) == 1 && vertex.inputs.size() == 1;
    vertex.kind = is_op(vertex, "Merge") && is_one_of_two ? Kind::loop_merge : Kind::unstructured;
  }
}

// Merges wait until nothing else is ready, so that those of one cond come together. Writes wait
// for them too.
void rank_vertices(std::vector<Vertex>& vertices) {
  Sorter sorter(vertices);
  std::vector<int> merges;
  std::deque<int> writes;
  int rank = 0;
  const auto finish = [&](int vertex) {
    vertices[vertex].rank = rank++;
    sorter.finish(vertex);
  };
  const auto cond_of = [&](int merge) {
    const std::string_view name = vertices[merge].node->name();
    return std::tuple(vertices[merge].inner, name.substr(0, name.rfind('/') + 1));
  };
  while (!sorter.ready.empty() || !merges.empty() || !writes.empty()) {
    if (!sorter.ready.empty()) {
      const int vertex = sorter.ready.front();
      sorter.ready.pop_front();
      if (vertices[vertex].kind == Kind::cond_merge) {
        merges.push_back(vertex);
      } else if (may_write(vertices[vertex])) {
        writes.push_back(vertex);
      } else {
        finish(vertex);
      }
    } else if (!merges.empty()) {
      std::stable_sort(merges.begin(), merges.end(),
                       [&](int a, int b) { return cond_of(a) < cond_of(b); });
      int group = merges[0];
      for (const int merge : std::exchange(merges, {})) {
        if (cond_of(merge) != cond_of(group)) group = merge;
        vertices[merge].group = group;
        finish(merge);
      }
    } else {
      finish(writes.front());
      writes.pop_front();
    }
  }
  sorter.require_all_finished();
}

}  // namespace

void find_structure(Topology& topology) {
  cut_back_edges(topology.vertices);
  RegionFinder finder(topology);
  Sorter sorter(topology.vertices);
  for (; !sorter.ready.empty(); sorter.ready.pop_front()) {
    finder.place(sorter.ready.front());
    sorter.finish(sorter.ready.front());
  }
  sorter.require_all_finished();
  finder.add_loops();
  rank_vertices(topology.vertices);
}

std::string_view plain_op(const proto::NodeDef& node) {
  const std::string_view op = node.op();
  const bool is_ref = op.starts_with("Ref") && find_signature(op) != nullptr;
  return is_ref ? op.substr(3) : op;
}

std::string label_of(const proto::NodeDef& node) {
  return to_string(node.op(), " \"", node.name(), '"');
}

}  // namespace runnel::internal
