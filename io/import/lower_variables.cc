// Lowerings of variables. TensorFlow 1's reference variables become resource variables.
#include "runnel/io/import/lowering.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/state/variable_ops.h"

namespace runnel::internal {
namespace {

// TensorFlow's shared name for a variable that is not shared.
constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
constexpr std::string_view kDefaultContainer = "localhost";

std::string container_of(const Node& handle) {
  const auto* container = handle.find_attr<std::string>("container");
  return container != nullptr ? *container : "";
}

Items lower_variable(const SourceNode& node) {
  const std::string& shared_name = node.attr("shared_name").s();
  std::string name = shared_name.empty() || shared_name == kAnonymous ? node.name() : shared_name;
  // One name in two containers is two variables. The later is called NAME@CONTAINER.
  const std::string& given = node.attr("container").s();
  const std::string container = given == kDefaultContainer ? "" : given;
  const GraphState& state = node.emitter.state;
  auto found = state.variable_by_name.find(name);
  while (found != state.variable_by_name.end() &&
         container_of(*state.variables[found->second].handle) != container) {
    name += to_string('@', container.empty() ? kDefaultContainer : container);
    found = state.variable_by_name.find(name);
  }
  const bool is_new = found == state.variable_by_name.end();

  const DType dtype = node.dtype("dtype");
  Shape declared = node.shape("shape");
  if ((node.op() == "Variable" && declared.rank() == 0) ||
      node.facts.reshaped_variables.contains(name)) {
    declared = Shape::any();
  }
  Item item(is_new ? declare_variable(node.graph, name, dtype, declared, true)
                   : Value(state.variables[found->second].handle->output()));
  if (is_new && !container.empty()) item.last_node()->attrs.emplace_back("container", container);
  if (item.value.dtype() != dtype) fail("Another node declares the variable as ", item.value, ".");
  if (!item.value.shape().compatible_with(declared)) refuse_feature("one variable of two shapes");
  if (node.op() != "VarHandleOp") item.variable = item.value;
  return {node.emitter.pass_on(item)};
}

// The op of a write to a reference variable, for a resource variable.
std::string resource_op(const std::string& op) {
  return op.starts_with("Assign") ? op + "VariableOp" : "Resource" + op;
}

Items lower_ref_write(const SourceNode& node) {
  const std::vector<OpSignature::Argument>& arguments = find_signature(node.op())->inputs;
  std::vector<Value> inputs;
  inputs.reserve(node.input_count());
  for (int i = 0; i < node.input_count(); ++i) {
    inputs.push_back(arguments[i].is_ref ? node.variable(i) : node.input(i));
  }
  if (node.op() == "Assign" && !node.attr("validate_shape").b() &&
      !inputs[1].shape().refines(inputs[0].shape())) {
    node.facts.reshaped_variables.insert(Variable(inputs[0]).name());
  }
  Item result;
  result.after = node.add(resource_op(node.op()), inputs)[0].value.output().node;
  for (int i = 0; arguments[i].is_ref; ++i) node.emitter.note_write(inputs[i]);
  node.emitter.wait_for(result.after);
  result.variable = inputs[0];
  result.value = Variable(inputs[0]).read_value();
  return {result};
}

Items lower_resource_gather(const SourceNode& node) {
  const Value indices = node.input(1);
  int64_t batch_dims = node.attr("batch_dims").i();
  if (batch_dims < 0) batch_dims = indices.shape().axis_index(batch_dims);
  return {gather(node.variable(0), indices, batch_dims, batch_dims)};
}

// Loading reads the checkpoint itself, and needs only to know which key each variable has.
Items lower_restore(const SourceNode& node) {
  const Tensor keys = node.input(1).output().type().value;
  const Tensor slices = node.input(2).output().type().value;
  const Item gap = node.emitter.unsupported(node.op(), {}, node.name());
  Items tensors;
  for (const proto::DataType declared : node.output_types()) {
    const std::optional<Type> type = dense_type(declared);
    const Item tensor = type ? node.emitter.stand_in(gap, *type) : gap;
    if (const int64_t i = std::ssize(tensors); type && i < keys.size()) {
      node.facts.restored_keys[tensor.value.output()] = {
          keys.values<std::string>()[i], i < slices.size() ? slices.values<std::string>()[i] : ""};
    }
    tensors.push_back(tensor);
  }
  return tensors;
}

constexpr Lowering kLowerings[] = {
    {"ApplyAdagrad", lower_ref_write},
    {"ApplyAdam", lower_ref_write},
    {"ApplyCenteredRMSProp", lower_ref_write},
    {"ApplyFtrl", lower_ref_write},
    {"ApplyFtrlV2", lower_ref_write},
    {"ApplyGradientDescent", lower_ref_write},
    {"ApplyMomentum", lower_ref_write},
    {"ApplyRMSProp", lower_ref_write},
    {"Assign", lower_ref_write},
    {"AssignAdd", lower_ref_write},
    {"AssignSub", lower_ref_write},
    {"DisableCopyOnRead", [](const SourceNode& n) { return n.add("NoOp", {}); }},
    {"IsVariableInitialized",
     [](const SourceNode& n) { return n.add("VarIsInitializedOp", {n.variable(0)}); }},
    {"ResourceGather", lower_resource_gather},
    {"ResourceGatherNd",
     [](const SourceNode& n) -> Items { return {gather_nd(n.variable(0), n.input(1))}; }},
    {"RestoreV2", lower_restore},
    {"ScatterAdd", lower_ref_write},
    {"ScatterDiv", lower_ref_write},
    {"ScatterMax", lower_ref_write},
    {"ScatterMin", lower_ref_write},
    {"ScatterMul", lower_ref_write},
    {"ScatterSub", lower_ref_write},
    {"ScatterUpdate", lower_ref_write},
    {"SparseApplyAdagrad", lower_ref_write},
    {"SparseApplyCenteredRMSProp", lower_ref_write},
    {"SparseApplyFtrl", lower_ref_write},
    {"SparseApplyFtrlV2", lower_ref_write},
    {"SparseApplyMomentum", lower_ref_write},
    {"SparseApplyRMSProp", lower_ref_write},
    {"VarHandleOp", lower_variable},
    {"Variable", lower_variable},
    {"VariableShape",
     [](const SourceNode& n) -> Items { return {shape(n.variable(0), n.dtype("out_type"))}; }},
    {"VariableV2", lower_variable},
};

}  // namespace

Lowerings variable_lowerings() { return kLowerings; }

}  // namespace runnel::internal
