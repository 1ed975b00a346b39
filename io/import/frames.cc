// Raises TensorFlow 1's conds and loops, whose regions the topology has found, to If and While.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runnel/io/import/scope.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel::internal {
namespace {

proto::DataType type_of(const Vertex& vertex) {
  const proto::AttrValue* type = find_attr(*vertex.node, "T");
  return type == nullptr ? proto::DT_INVALID : type->type();
}

// "rnn/while" for "rnn/while/Merge_1".
std::string scope_of(const Vertex& vertex, const char* otherwise) {
  const std::string& name = vertex.node->name();
  const size_t slash = name.rfind('/');
  return slash == std::string::npos ? otherwise : name.substr(0, slash);
}

}  // namespace

// Imports what the results need of a region. TensorFlow would not run the rest either.
Outcome Scope::import_region(int region, const std::vector<Edge>& results,
                             const std::vector<proto::DataType>& types) {
  const std::vector<Vertex>& vertices = topology_.vertices;
  const int depth = topology_.regions[region].depth;
  absl::flat_hash_set<int> seen;
  std::vector<int> pending, needed;
  const auto reach = [&](int vertex) {
    if (!imported_[vertex].exists && topology_.regions[vertices[vertex].region].depth >= depth &&
        seen.insert(vertex).second) {
      pending.push_back(vertex);
    }
  };
  for (const Edge result : results) {
    if (vertices[result.vertex].region == region) reach(result.vertex);
  }
  while (!pending.empty()) {
    const int vertex = pending.back();
    pending.pop_back();
    if (vertices[vertex].region == region) needed.push_back(vertex);
    for (const Edge input : vertices[vertex].inputs) reach(input.vertex);
    for (const int control : vertices[vertex].controls) reach(control);
  }
  std::sort(needed.begin(), needed.end(),
            [&](int a, int b) { return vertices[a].rank < vertices[b].rank; });
  import_vertices(needed);

  Outcome outcome;
  for (size_t i = 0; i < results.size(); ++i) {
    outcome.results.push_back(item_at(results[i], types[i]));
  }
  return outcome;
}

void Scope::import_merges(std::span<const int> merges) {
  const Vertex& first = topology_.vertices[merges[0]];
  const auto branch = [&](int side) {
    std::vector<Edge> results;
    std::vector<proto::DataType> types;
    for (const int merge : merges) {
      results.push_back(topology_.vertices[merge].inputs[side]);
      types.push_back(type_of(topology_.vertices[merge]));
    }
    return import_region(first.inner + side, results, types);
  };
  const std::string name = prefix_ + scope_of(first, "cond");
  const Override scope(emitter_.state.name_scope, name + "/");
  const Item condition = item_at(topology_.regions[first.inner].predicate, proto::DT_BOOL);
  const Value predicate = emitter_.predicate(condition, name);
  const Outcome outcome = import_cond(
      emitter_, name, predicate, [&] { return branch(1); }, [&] { return branch(0); });

  for (size_t i = 0; i < merges.size(); ++i) {
    const Vertex& merge = topology_.vertices[merges[i]];
    const Override controls(emitter_.state.control_inputs, emitter_.state.control_inputs);
    wait_for_controls(merge);
    Imported merged = name_results({outcome.results[i]}, prefix_ + merge.node->name());
    const Value which = merge.true_first ? logical_not(predicate) : predicate;
    merged.outputs.emplace_back(cast(which, int32));
    record(merges[i], std::move(merged));
  }
}

Scope::Imported Scope::import_frame(const Vertex& loop) {
  const std::vector<Vertex>& vertices = topology_.vertices;
  const Region& frame = topology_.regions[loop.inner];
  const std::string name = prefix_ + scope_of(vertices[frame.predicate.vertex], "while");
  const Override scope(emitter_.state.name_scope, name + "/");
  Items initial;
  std::vector<Edge> next;
  std::vector<proto::DataType> types;
  for (const int merge : frame.merges) {
    types.push_back(type_of(vertices[merge]));
    initial.push_back(item_at(vertices[merge].inputs[0], types.back()));
    next.push_back({vertices[merge].next, 0});
  }

  // The condition and the body are blocks of their own, so each starts from an empty frame.
  const auto import_part = [&](const Items& variables, const std::vector<Edge>& results,
                               const std::vector<proto::DataType>& result_types) {
    const Override assigns(emitter_.loop_assigns, emitter_.loop_assigns || frame.assigns);
    const size_t before = history_.size();
    for (size_t i = 0; i < variables.size(); ++i) record(frame.merges[i], {{variables[i]}});
    Outcome outcome = import_region(loop.inner, results, result_types);
    for (; history_.size() > before; history_.pop_back()) imported_[history_.back()] = {};
    return outcome;
  };
  return {
      import_loop(
          emitter_, name, initial,
          [&](const Items& now) { return import_part(now, {frame.predicate}, {proto::DT_BOOL}); },
          [&](const Items& now) { return import_part(now, next, types); })
          .results};
}

Scope::Imported Scope::import_exit(const Vertex& exit, const std::string& name) {
  const int position = topology_.vertices[exit.inputs[0].vertex].inner;
  return name_results({item_at({exit.controls[0], position})}, name);
}

}  // namespace runnel::internal
