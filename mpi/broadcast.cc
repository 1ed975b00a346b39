// The two ops that make the ranks' variables equal: BroadcastVariables and Join. They look for the
// variables when they run, so that it does not matter whether the optimizer was built before them.
#include <algorithm>

#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/core/resources.h"
#include "runnel/mpi/all_reduce.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/state/variable_state.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::mpi {
namespace {

using internal::no_outputs;
using internal::VariableState;
using Purpose = Header::Purpose;

// The nodes' attribute.
struct Settings : internal::Attachment {
  std::shared_ptr<Channel> channel;
  const Graph* graph = nullptr;  // The user's: a kernel's node belongs to its plan's copy.
};

// Strings go as their lengths, and then all their bytes.
Tensor broadcast_strings(const Rendezvous& rendezvous, Tensor strings, int root) {
  Channel& channel = rendezvous.channel();
  std::vector<int64_t> lengths;
  std::vector<uint8_t> bytes;
  for (const std::string& text : strings.values<std::string>()) {
    lengths.push_back(std::ssize(text));
    bytes.insert(bytes.end(), text.begin(), text.end());
  }
  const Tensor all_lengths = channel.broadcast(rendezvous.waiter(), lengths, root);
  int64_t total = 0;
  for (const int64_t length : all_lengths.values<int64_t>()) total += length;
  bytes.resize(total);
  const Tensor all_bytes = channel.broadcast(rendezvous.waiter(), bytes, root);

  const char* text = all_bytes.data<char>();
  const int64_t* length = all_lengths.data<int64_t>();
  for (std::string& element : strings.mutable_values<std::string>()) {
    element.assign(text, *length);
    text += *length++;
  }
  return strings;
}

// A session's variables, for one collective.
class Variables {
 public:
  Variables(const Graph& graph, Resources& resources)
      : variables_(graph.variables()), resources_(resources) {}

  /// The description for `Rendezvous::open`.
  std::string describe(std::string_view op_name) const {
    std::string text(op_name);
    for (const Variable& variable : variables_) {
      text += to_string("\nthe variable ", variable.name(), " as ", variable.dtype(), " of shape ",
                        variable.shape());
    }
    return text;
  }

  /// Throws if one has no value.
  std::vector<Tensor> read() const {
    std::vector<Tensor> values;
    for (const Variable& variable : variables_) {
      VariableState& state = state_of(variable);
      const std::lock_guard guard(state.mutex);
      values.push_back(state.read());
    }
    return values;
  }

  /// Sets them to the root's, which alone gives `values`.
  void broadcast(const Rendezvous& rendezvous, const std::vector<Tensor>& values, int root) const {
    Channel& channel = rendezvous.channel();
    const Waiter& waiter = rendezvous.waiter();
    const bool is_root = channel.rank() == root;
    // A shape may be known only from the value.
    std::vector<Shape> shapes(variables_.size());
    for (size_t i = 0; is_root && i < shapes.size(); ++i) shapes[i] = values[i].shape();
    const std::span<const std::byte> raw = std::as_bytes(std::span(shapes));
    Tensor bytes = waiter.device.allocate(uint8, {std::ssize(raw)});
    std::copy(raw.begin(), raw.end(), bytes.mutable_data());
    bytes = channel.broadcast(waiter, std::move(bytes), root);
    std::copy_n(bytes.data(), raw.size(), std::as_writable_bytes(std::span(shapes)).begin());

    for (size_t i = 0; i < variables_.size(); ++i) {
      Tensor value = is_root ? values[i] : waiter.device.allocate(variables_[i].dtype(), shapes[i]);
      value = value.dtype() == string ? broadcast_strings(rendezvous, std::move(value), root)
                                      : channel.broadcast(waiter, std::move(value), root);
      if (is_root) continue;
      VariableState& state = state_of(variables_[i]);
      const std::lock_guard guard(state.mutex);
      state.value = std::move(value);
    }
    resources_.get<BroadcastRecord>("").has_run = true;
  }

 private:
  VariableState& state_of(const Variable& variable) const {
    Node reader;
    reader.inputs = {variable.output()};
    return VariableState::of(reader, 0, resources_);
  }

  std::vector<Variable> variables_;
  Resources& resources_;
};

void run_broadcast(Rendezvous& rendezvous, const Variables& variables) {
  const std::string description = variables.describe("broadcast_variables");
  // Before the rendezvous, so that a variable with no value does not put the root out of step.
  const std::vector<Tensor> values =
      rendezvous.channel().rank() == 0 ? variables.read() : std::vector<Tensor>();
  rendezvous.open({Purpose::broadcast, std::hash<std::string>()(description)},
                  [&] { return std::string(description); });
  variables.broadcast(rendezvous, values, 0);
}

void run_join(Rendezvous& rendezvous, const Variables& variables) {
  const std::string description = variables.describe("join");
  Header mine = {Purpose::join, std::hash<std::string>()(description)};
  const auto is_joining = [](const Header& header) { return header.purpose == Purpose::join; };
  std::vector<Header> headers;
  for (;; ++mine.missed) {
    headers = rendezvous.open(mine, [&] { return std::string(description); });
    if (std::all_of(headers.begin(), headers.end(), is_joining)) break;
    sit_out_all_reduce(rendezvous, headers);
  }
  const auto is_current = [](const Header& header) { return header.missed == 0; };
  if (std::all_of(headers.begin(), headers.end(), is_current)) return;
  // The last rank to arrive has missed nothing.
  const int root = std::find_if(headers.begin(), headers.end(), is_current) - headers.begin();
  variables.broadcast(
      rendezvous, rendezvous.channel().rank() == root ? variables.read() : std::vector<Tensor>(),
      root);
}

template <void (*run)(Rendezvous&, const Variables&)>
Kernel bind(const Node& node, Resources& resources) {
  const auto* settings = &internal::attachment_of<Settings>(node);
  return [settings, &resources, label = label_of(node)](KernelContext& context) {
    Rendezvous rendezvous(*settings->channel, context.device(), label);
    run(rendezvous, Variables(*settings->graph, resources));
    rendezvous.finish();
  };
}

const OpDef kBroadcastVariables = {.name = "BroadcastVariables",
                                   .effect = Effect::writes,
                                   .infer = no_outputs,
                                   .bind = bind<run_broadcast>};
const OpDef kJoin = {
    .name = "Join", .effect = Effect::writes, .infer = no_outputs, .bind = bind<run_join>};

Value add_collective(const OpDef& op, const World& world, Graph& graph, SourceLine line) {
  Access::state(graph).set_line(line);
  const auto settings = std::make_shared<Settings>();
  settings->channel = world.channel();
  settings->graph = &graph;
  return {Value::Kind::operation,
          {Access::state(graph).add_node(op, {}, {}, "", settings)->output()}};
}

}  // namespace

Value broadcast_variables(const World& world, Graph& graph, SourceLine line) {
  return add_collective(kBroadcastVariables, world, graph, line);
}

Value join(const World& world, Graph& graph, SourceLine line) {
  return add_collective(kJoin, world, graph, line);
}

}  // namespace runnel::mpi
