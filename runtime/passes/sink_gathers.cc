// Turns gather(f(x), ids) into f(gather(x, ids)), where f works row by row and only gathers need
// its result. Each distinct id is computed once, so f never sees more rows than it did.
#include <algorithm>
#include <map>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/state/random_key.h"
#include "runnel/ops/support/rows.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

// A smaller value costs less to compute than the ops that sinking adds.
constexpr int64_t kFewestElements = 4096;
// Each list of ids gets a copy of the ops.
constexpr size_t kMostIdLists = 8;
// A loop may well read every row of a shorter value, which is then best computed in one piece.
constexpr int64_t kFewestRowsForLoop = 65536;

// Whether the node is a Shape that needs only the number of rows.
bool counts_rows(const Node& node) {
  return role_of(node) == Role::shape && node.input(0).shape.rank() > 0 &&
         node.input(0).shape.slice(1).is_known();
}

// Finds the row-wise nodes of whose results only some rows are needed.
class Demands {
 public:
  Demands(Graph& program, RowBuilder& rows) {
    absl::flat_hash_map<Output, int> uses = count_uses(program);
    std::deque<Node>& nodes = Access::state(program).nodes;
    for (size_t id = nodes.size(); id-- > 0;) {
      Node* node = &nodes[id];
      if (const RowReading* reading = row_reading(*node)) {
        add(node->inputs[reading->table], {{node->inputs[reading->list], node->block}});
      } else if (counts_rows(*node)) {
        add(node->inputs[0], {});
      } else if (demands_.contains(node->output())) {
        const Demand demand = demands_[node->output()];
        const RowInputs inputs = rows.is_aligned(*node) ? row_inputs(*node) : moved_inputs(*node);
        if (demand.uses != uses[node->output()] || !node->control_inputs.empty() || !inputs ||
            !is_worth_sinking(*node, demand.reads)) {
          continue;
        }
        sunk_.insert(node);
        for (const int i : *inputs) add(node->inputs[i], demand.reads);
      }
    }
  }

  absl::flat_hash_set<const Node*> take_sunk() { return std::move(sunk_); }

 private:
  using Read = std::pair<Output, const Block*>;  // Ids, and where they are gathered.
  struct Demand {
    int uses = 0;  // Those that do not need the whole value.
    std::vector<Read> reads;
  };

  void add(Output value, const std::vector<Read>& reads) {
    Demand& demand = demands_[value];
    ++demand.uses;
    for (const Read& read : reads) {
      if (demand.reads.size() <= kMostIdLists &&
          std::find(demand.reads.begin(), demand.reads.end(), read) == demand.reads.end()) {
        demand.reads.push_back(read);
      }
    }
  }

  // Whether the block can run many times for each time that the node does.
  bool repeats(const Block* block, const Node& node) {
    for (; block != node.block; block = block->parent) {
      if (block->owner->op == &kWhile) return true;
    }
    const Node* loop = block->owner;
    return loop != nullptr && loop->op == &kWhile &&
           invariants_.try_emplace(loop, *loop).first->second.contains(node);
  }

  bool is_worth_sinking(Node& node, const std::vector<Read>& reads) {
    const int64_t height = node.outputs[0].shape[0];
    const auto is_small = [](Output value) {
      const Shape& shape = value.type().shape;
      return shape.is_known() && shape.num_elements() < kFewestElements;
    };
    if (reads.size() > kMostIdLists) return false;
    if (is_small(node.output()) && is_small(node.inputs[0])) return false;
    double ids = 0;
    for (const auto& [list, block] : reads) {
      if (height < kFewestRowsForLoop && repeats(block, node)) return false;
      ids += static_cast<double>(std::max<int64_t>(list.type().shape.num_elements(), 0));
    }
    return height == unknown || 2 * ids <= static_cast<double>(height);
  }

  absl::flat_hash_map<Output, Demand> demands_;
  std::map<const Node*, Invariants> invariants_;
  absl::flat_hash_set<const Node*> sunk_;
};

class Sinker {
 public:
  explicit Sinker(Graph& program)
      : program_(program),
        rewriter_(program),
        rows_([this](const Node& node) { return sunk_.contains(&node); }),
        sunk_(Demands(program, rows_).take_sunk()) {}

  bool run() {
    if (sunk_.empty()) return false;
    rewriter_.walk([this](Node& node) {
      if (sunk_.contains(&node) && node.effect == Effect::random) separate_key(node);
      const RowReading* reading = row_reading(node);
      if (reading && sunk_.contains(node.inputs[reading->table].node)) sink(node, *reading);
      if (counts_rows(node) && sunk_.contains(node.inputs[0].node)) measure_source(node);
    });
    return true;
  }

 private:
  Operand height_of(Output value, DType dtype) {
    const int64_t height = value.type().shape[0];
    if (height != unknown) return program_.constant(height, dtype);
    return dim(Value(rows_.source(value)), 0, dtype);
  }

  void measure_source(Node& node) {
    const DType dtype = node.outputs[0].dtype;
    const Value sizes = concat({expand_dims(height_of(node.inputs[0], dtype), 0),
                                program_.constant(node.input(0).shape.slice(1), dtype)},
                               0);
    rewriter_.replace(node.output(), sizes.output());
    for (Node* before : node.control_inputs) node.block->targets.push_back(before);
  }

  void sink(Node& node, const RowReading& reading) {
    const Output whole = node.inputs[reading.table];
    // Reading empty rows first refuses a bad id in the very words of the original. A slice's are
    // known to be good.
    if (role_of(node) != Role::slice) {
      std::vector<Output> inputs = node.inputs;
      inputs[reading.table] =
          program_.zeros({height_of(whole, int64), 0}, whole.type().dtype).output();
      Node* check = Access::state(program_).add_node(*node.op, inputs, node.attrs);
      check->name = node.name;
      node.block->targets.push_back(check);
    }
    const Value ids = reading.ids(node);
    auto& [distinct, positions] = distinct_[{ids.output(), node.block}];
    if (!distinct) {
      const auto [values, indices] = unique(reshape(ids, {-1}));
      distinct = values;
      positions = reshape(indices, shape(ids, int64));
    }
    reading.redirect(node, rows_.of(whole, distinct), positions);
  }

  Graph& program_;
  Rewriter rewriter_;
  RowBuilder rows_;
  absl::flat_hash_set<const Node*> sunk_;
  absl::flat_hash_map<std::pair<Output, const Block*>, std::pair<Value, Value>> distinct_;
};

}  // namespace

bool sink_gathers(Graph& program, const Planning& /*planning*/) { return Sinker(program).run(); }

}  // namespace runnel::internal
