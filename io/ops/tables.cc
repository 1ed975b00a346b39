#include "runnel/io/ops/tables.h"

#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/core/resources.h"
#include "runnel/io/features.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace internal {

Table& Table::of(const Node& handle, Resources& resources) {
  const auto& name = handle.attr<std::string>("shared_name");
  auto& table = resources.get<Table>(name);
  const std::unique_lock guard(table.mutex_);
  if (table.name_.empty()) {
    table.name_ = name;
    table.key_dtype_ = handle.attr<DType>("key_dtype");
    table.value_dtype_ = handle.attr<DType>("value_dtype");
    table.is_mutable_ = handle.op == &kMutableHashTable;
  }
  return table;
}

int64_t Table::Content::find(const Tensor& keys, int64_t i) const {
  const auto position = [](const auto& map, const auto& key) {
    const auto found = map.find(key);
    return found != map.end() ? found->second : -1;
  };
  return keys.dtype() == string ? position(by_text, keys.data<std::string>()[i])
                                : position(by_number, index_at(keys, i));
}

void Table::add(const Device& device, const Tensor& keys, const Tensor& values, Content& to) const {
  if (keys.shape() != values.shape()) {
    fail("The keys have the shape ", keys.shape(), ", but the values have ", values.shape(), ".");
  }
  if (!to.values.has_value() || to.size() + keys.size() > to.values.size()) {
    Tensor larger = Tensor::zeros(value_dtype_, {2 * to.size() + keys.size()});
    if (to.size() > 0) copy_elements(to.values, 0, larger, 0, to.size());
    to.values = std::move(larger);
  }
  kernels::Pacer pacer(device);
  for (int64_t i = 0; i < keys.size(); ++i, pacer.advance()) {
    int64_t position = to.find(keys, i);
    const auto element = [i](const Tensor& x) { return x.reshaped({x.size()}).row(i); };
    if (position < 0) {
      position = to.size();
      (keys.dtype() == string ? to.by_text[keys.data<std::string>()[i]]
                              : to.by_number[index_at(keys, i)]) = position;
    } else if (!is_mutable_ && !(to.values.row(position) == element(values))) {
      fail_with(absl::StatusCode::kFailedPrecondition,
                "HashTable has different value for same key. Key ", format_values(element(keys)),
                " has ", format_values(to.values.row(position)), " and ",
                format_values(element(values)), ".");
    }
    copy_elements(values, i, to.values, position, 1);
  }
}

void Table::replace(const Device& device, const Tensor& keys, const Tensor& values) {
  Content fresh;
  add(device, keys, values, fresh);
  const std::unique_lock guard(mutex_);
  content_ = std::move(fresh);
}

void Table::insert(const Device& device, const Tensor& keys, const Tensor& values) {
  const std::unique_lock guard(mutex_);
  add(Access::without_interruption(device), keys, values, content_);
}

void Table::require_filled() const {
  if (is_mutable_ || content_.values.has_value()) return;
  fail_with(absl::StatusCode::kFailedPrecondition,
            "Table not initialized. Run the initializer of '", name_,
            "' first: a SavedModel's is in Model::initialize, and a GraphDef's is usually ",
            "the node init_all_tables (--init init_all_tables).");
}

Tensor Table::find(const Device& device, const Tensor& keys, const Tensor& fallback) const {
  if (fallback.rank() > 0) keys.shape().merge(fallback.shape());
  const std::shared_lock guard(mutex_);
  require_filled();
  Tensor found = device.allocate(value_dtype_, keys.shape());
  kernels::Pacer pacer(device);
  double text = 0;
  for (int64_t i = 0; i < keys.size(); ++i, pacer.advance()) {
    const int64_t position = content_.find(keys, i);
    const Tensor& source = position >= 0 ? content_.values : fallback;
    copy_elements(source, position >= 0 ? position : fallback.rank() > 0 ? i : 0, found, i, 1);
    if (value_dtype_ == string)
      Access::require_room_for_text(device, text += text_bytes(found, i, 1));
  }
  return found;
}

int64_t Table::size() const {
  const std::shared_lock guard(mutex_);
  return content_.size();
}

std::pair<Tensor, Tensor> Table::content(const Device& device) const {
  const std::shared_lock guard(mutex_);
  require_filled();
  Tensor keys = device.allocate(key_dtype_, {content_.size()});
  for (const auto& [key, position] : content_.by_text) {
    keys.mutable_data<std::string>()[position] = key;
  }
  for (const auto& [key, position] : content_.by_number) {
    if (key_dtype_ == int64) keys.mutable_data<int64_t>()[position] = key;
    if (key_dtype_ == int32) keys.mutable_data<int32_t>()[position] = static_cast<int32_t>(key);
  }
  Tensor values = device.allocate(value_dtype_, keys.shape());
  if (keys.size() > 0) copy_elements(content_.values, 0, values, 0, keys.size());
  return {keys, values};
}

const Node& table_of(const Node& user) {
  const Node& handle = *behind_identities(user.inputs[0]).node;
  if (!is_table(handle)) fail("The first input must be a lookup table.");
  return handle;
}

Value declare_table(Graph& graph, const OpDef& kind, const std::string& name, DType keys,
                    DType values) {
  GraphState& state = Access::state(graph);
  const BlockScope top(state, state.root);
  const Override controls(state.control_inputs, {});
  return add_op(graph, kind, {},
                {{"shared_name", name}, {"key_dtype", keys}, {"value_dtype", values}});
}

namespace {

Types infer_handle(const Node& node) {
  const DType keys = node.attr<DType>("key_dtype");
  if (keys != string && !is_index(keys)) fail("A table's keys are strings or integers, not ", keys);
  if (node.attr<std::string>("shared_name").empty()) fail("A table needs a name.");
  Type type(node.attr<DType>("value_dtype"), {});
  type.is_resource = true;
  return {type};
}

// For an op of a table, keys and values.
Types infer_entries(const Node& node) {
  require_same(table_of(node).attr<DType>("key_dtype"), node.input(1).dtype);
  require_same(table_of(node).attr<DType>("value_dtype"), node.input(2).dtype);
  return {};
}

template <void (*kUse)(Table&, KernelContext&)>
constexpr OpDef table_op(std::string_view name, Effect effect, Types (*infer)(const Node&)) {
  return {.name = name,
          .effect = effect,
          .infer = infer,
          .bind = [](const Node& node, Resources& resources) -> Kernel {
            return [&table = Table::of(table_of(node), resources)](KernelContext& context) {
              kUse(table, context);
            };
          },
          .gradient = no_gradient};
}

void replace(Table& table, KernelContext& c) { table.replace(c.device(), c.input(1), c.input(2)); }
void insert(Table& table, KernelContext& c) { table.insert(c.device(), c.input(1), c.input(2)); }
void count(Table& table, KernelContext& c) { c.output() = table.size(); }
void find(Table& table, KernelContext& c) {
  c.output() = table.find(c.device(), c.input(1), c.input(2));
}
void list(Table& table, KernelContext& c) {
  std::tie(c.output(0), c.output(1)) = table.content(c.device());
}

const OpDef kInsert = table_op<insert>("LookupTableInsertV2", Effect::writes, [](const Node& node) {
  if (table_of(node).op != &kMutableHashTable) fail("The table is not mutable.");
  return infer_entries(node);
});
const OpDef kFind = table_op<find>("LookupTableFindV2", Effect::reads, [](const Node& node) {
  infer_entries(node);
  return Types{{node.input(2).dtype, node.input(1).shape}};
});
const OpDef kSize = table_op<count>("LookupTableSizeV2", Effect::reads, [](const Node& node) {
  table_of(node);
  return Types{{int64, {}}};
});
const OpDef kExport = table_op<list>("LookupTableExportV2", Effect::reads, [](const Node& node) {
  return Types{{table_of(node).attr<DType>("key_dtype"), {unknown}},
               {node.input(0).dtype, {unknown}}};
});

}  // namespace

const OpDef kHashTable = {
    .name = "HashTableV2", .infer = infer_handle, .compute = [](KernelContext&) {}};
const OpDef kMutableHashTable = {
    .name = "MutableHashTableV2", .infer = infer_handle, .compute = [](KernelContext&) {}};
const OpDef kImportTable = table_op<replace>("LookupTableImportV2", Effect::writes, infer_entries);

OpList table_ops() {
  static constexpr std::array kOps = {
      &kHashTable, &kMutableHashTable, &kImportTable, &kInsert, &kFind, &kSize, &kExport};
  return kOps;
}

}  // namespace internal

HashTable::HashTable(Graph& graph, const std::string& name, const Operand& keys,
                     const Operand& values) {
  for (const Node* node : Access::state(graph).root->nodes) {
    if (internal::is_table(*node) && node->attr<std::string>("shared_name") == name) {
      refuse(graph, "HashTable", to_string("The graph has a table called ", name, " already."));
    }
  }
  handle_ =
      internal::declare_table(graph, internal::kHashTable, name, keys.dtype(), values.dtype());
  initializer_ = add_op(internal::kImportTable, {handle_.output(), keys, values});
}

Value HashTable::lookup(const Operand& keys, const Operand& default_value) const {
  const DType key_dtype = handle_.output().node->attr<DType>("key_dtype");
  return add_op(internal::kFind, {handle_.output(), Access::as(keys, key_dtype),
                                  Access::as(default_value, handle_.dtype())});
}

Value HashTable::size() const { return add_op(internal::kSize, {handle_.output()}); }

}  // namespace runnel
