#include "runnel/inspect/dot.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/inspect/diagram.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/platform/printable.h"
#include "runnel/runtime/liveness.h"

namespace runnel {
namespace {

using internal::Diagram;
using Lines = std::vector<std::string>;

constexpr size_t kLongestLine = 80;

constexpr std::string_view kPreamble = R"(digraph {
graph [fontname="sans-serif", fontsize=11, labeljust=l, nodesep=0.3, ranksep=0.3];
node [fontname="sans-serif", fontsize=11, shape=box, style="rounded,filled", fillcolor=white,
      color="#555555", height=0.3];
edge [fontname="sans-serif", fontsize=9, color="#777777", fontcolor="#555555", arrowsize=0.7];
)";
constexpr std::string_view kSparseEdge = R"(, color="#0072b2", fontcolor="#0072b2", penwidth=2.5)";
constexpr std::string_view kWarns = R"(, color="#c62828", fillcolor="#ffdad6", penwidth=2)";
constexpr std::string_view kSilent = R"(, color="#b87900", fillcolor="#ffefc2", penwidth=2)";

// Graphviz gives a meaning to backslashes and to HTML's entities, even between quotes.
std::string label(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) {
    std::string shown = internal::printable(line);
    if (shown.size() > kLongestLine) {
      size_t start = shown.size() - kLongestLine;
      while ((shown[start] & 0xc0) == 0x80) ++start;
      shown.replace(0, start, "...");
    }
    if (!text.empty()) text += "\\n";
    text += absl::StrReplaceAll(shown, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  }
  return "label=\"" + text + '"';
}

void add_once(Lines& lines, const std::string& line) {
  if (std::find(lines.begin(), lines.end(), line) == lines.end()) lines.push_back(line);
}

std::string file_and_line(SourceLine line) {
  const std::string place = to_string(line);
  return place.substr(place.rfind('/') + 1);
}

bool is_handle(const Node& node) { return node.output_count() == 1 && node.outputs[0].is_resource; }

std::string describe(const Type& type) {
  std::string shape = type.shape.rank() == 0 || !type.shape.has_rank() ? "" : to_string(type.shape);
  if (type.array_depth == 0) return shape;
  return shape.empty() ? "array" : "array of " + shape;
}

// What a report says of one box.
struct Marks {
  Lines lines;
  std::string_view style;
};

class DotWriter {
 public:
  DotWriter(const Diagram& diagram, const GradientReport& report)
      : diagram_(diagram), marks_(diagram.boxes().size()) {
    for (const GradientReport::SparseEdge& edge : report.sparse_edges) {
      sparse_.insert({edge.value, edge.user});
    }
    for (const GradientReport::Conversion& conversion : report.conversions) mark(conversion);
    for (const GradientReport::Source& source : report.sources) mark(source);
  }

  std::string write() {
    text_ = kPreamble;
    write_content(diagram_.top());
    for (const auto& [ends, uses] : diagram_.arrows()) write_arrow(ends.first, ends.second, uses);
    return text_ + "}\n";
  }

 private:
  Marks* marks_of(const Node* node) {
    const int box = node != nullptr ? diagram_.box_of(*node) : -1;
    return box >= 0 ? &marks_[box] : nullptr;
  }

  void add_line_of(const Node* node) {
    Marks* marks = marks_of(node);
    if (marks != nullptr && node->line) add_once(marks->lines, file_and_line(node->line));
  }

  void mark(const GradientReport::Conversion& conversion) {
    for (const Node* gather : conversion.gathers) add_line_of(gather);
    add_line_of(conversion.forced_by);
    Marks* marks = marks_of(conversion.forced_by);
    if (marks == nullptr) return;
    add_once(marks->lines,
             conversion.warns ? "makes slices dense, and warns" : "makes slices dense, silently");
    if (marks->style != kWarns) marks->style = conversion.warns ? kWarns : kSilent;
  }

  void mark(const GradientReport::Source& source) {
    if (Marks* marks = marks_of(source.x.output().node)) {
      const Value& gradient = source.gradient;
      add_once(marks->lines, !gradient              ? "no gradient"
                             : gradient.is_slices() ? "sparse gradient"
                                                    : "dense gradient");
    }
    if (Marks* marks = marks_of(source.blocked_by)) add_once(marks->lines, "blocks a gradient");
  }

  void write_content(const Diagram::Cluster& cluster) {
    for (const int box : cluster.boxes) write_box(box);
    for (const Diagram::Cluster& inner : cluster.clusters) {
      text_ +=
          to_string("subgraph cluster_", clusters_++, " {\n", label({inner.name}),
                    R"(; style="rounded,filled"; color="#999999"; fillcolor="#0000000c";)", '\n');
      write_content(inner);
      text_ += "}\n";
    }
  }

  void write_box(int index) {
    const Diagram::Box& box = diagram_.boxes()[index];
    const Node& node = *box.nodes[0];
    Lines lines = {box.name};
    std::string_view shape;
    if (box.nodes.size() > 1) {
      lines.push_back(to_string(box.nodes.size(), " ops"));
      shape = ", shape=folder, style=filled";
    } else if (!node.blocks.empty()) {
      shape = ", shape=hexagon, style=filled";
    } else if (node.op == &internal::kPlaceholder || node.op == &internal::kParameter) {
      shape = ", shape=ellipse";
    } else if (is_handle(node)) {
      shape = ", shape=cylinder";
    } else if (box.name.find(node.op->name) == std::string::npos) {
      lines.emplace_back(node.op->name);
    }
    const Marks& marks = marks_[index];
    lines.insert(lines.end(), marks.lines.begin(), marks.lines.end());
    text_ += to_string('n', index, " [", label(lines), shape, marks.style, "];\n");
  }

  bool is_sparse(const Diagram::Use& use) const {
    const bool enters_loop = use.user->op == &internal::kParameter && !use.is_next_iteration;
    return sparse_.contains({use.value, enters_loop ? use.user->block->owner : use.user});
  }

  void write_arrow(int from, int to, const std::vector<Diagram::Use>& uses) {
    bool sparse = false;
    bool goes_back = true;
    absl::flat_hash_set<Output> values;
    for (const Diagram::Use& use : uses) {
      sparse = sparse || is_sparse(use);
      goes_back = goes_back && use.is_next_iteration;
      if (use.value.node != nullptr) values.insert(use.value);
    }
    Lines lines;
    if (values.size() > 1) lines.push_back(to_string(' ', values.size(), " tensors"));
    if (values.size() == 1 && !goes_back) {
      const std::string type = describe(values.begin()->type());
      if (!type.empty()) lines.push_back(' ' + type);
    }
    if (sparse) lines.emplace_back(" sparse gradient");
    // Written from its head, an arrow to the next iteration keeps a loop's variables at the top.
    if (goes_back) std::swap(from, to);
    text_ += to_string('n', from, " -> n", to, " [", label(lines), sparse ? kSparseEdge : "",
                       goes_back        ? ", dir=back, style=dashed"
                       : values.empty() ? ", style=dotted"
                                        : "",
                       "];\n");
  }

  const Diagram& diagram_;
  std::vector<Marks> marks_;  // By box.
  absl::flat_hash_set<std::pair<Output, const Node*>> sparse_;
  std::string text_;
  int clusters_ = 0;
};

std::string draw(const Graph& graph, std::vector<bool> is_drawn, const GradientReport& report,
                 const DotOptions& options) {
  if (options.scope_depth < 0) {
    fail("scope_depth must not be negative, but is ", options.scope_depth, ".");
  }
  const Diagram diagram(*Access::state(graph).root, std::move(is_drawn), options.scope_depth);
  return DotWriter(diagram, report).write();
}

}  // namespace

std::string to_dot(const Graph& graph, DotOptions options) {
  std::vector<bool> is_drawn;
  for (const Node& node : Access::state(graph).nodes)
    is_drawn.push_back(node.op != &internal::kConst);
  return draw(graph, std::move(is_drawn), {}, options);
}

std::string to_dot(const Values& values, DotOptions options) {
  return to_dot(values, GradientReport(), options);
}

std::string to_dot(const Values& ys, const GradientReport& report, DotOptions options) {
  // These are drawn even if they are constants, or if no `y` needs them.
  std::vector<Output> ends;
  for (const Value& y : ys) ends.insert(ends.end(), y.parts().begin(), y.parts().end());
  for (const GradientReport::Source& source : report.sources) ends.push_back(source.x.output());
  if (ends.empty()) return "digraph {}\n";

  const Graph& graph = *ends[0].node->graph;
  internal::Request request;
  for (const Output end : ends) {
    const Node& node = *end.node;
    if (node.graph != &graph) fail("Cannot draw ", node.label(), ", which is in another Graph.");
    if (node.block != Access::state(graph).root) {
      fail("Cannot draw from ", node.label(), ", which is inside a while_loop or cond.");
    }
    if (node.outputs.empty()) {
      request.targets.push_back(end.node);
    } else {
      request.fetches.push_back(end);
    }
  }
  std::vector<bool> is_drawn(Access::state(graph).nodes.size());
  const internal::Liveness liveness(graph, request);
  for (const Node* node : liveness.nodes()) is_drawn[node->id] = node->op != &internal::kConst;
  for (const Output end : ends) is_drawn[end.node->id] = true;
  return draw(graph, std::move(is_drawn), report, options);
}

}  // namespace runnel
