#include "runnel/ops/state/updates.h"

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/ops/state/variable_state.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::VariableState;
using kernels::Update;
using kernels::UpdateRule;

// The inputs of an update: variables, then scalar settings, with the gradient among or after them.
// A sparse op's indices follow its gradient.
struct Layout {
  UpdateRule rule;
  int targets;   // How many variables.
  int settings;  // How many scalars.
  int grad;      // The gradient's position.
  bool sparse = false;

  int input_count() const { return targets + settings + 1 + sparse; }
  int setting(int i) const { return targets + i < grad ? targets + i : targets + i + 1 + sparse; }
};

// `input` gives the dtype and shape of an input, either as a `Type` or from a `Tensor`.
void check_inputs(const Layout& layout, absl::FunctionRef<std::pair<DType, Shape>(int)> input) {
  const auto [dtype, shape] = input(0);
  require_float(dtype);
  for (int i = 1; i < layout.input_count(); ++i) {
    const auto [its_dtype, its_shape] = input(i);
    if (layout.sparse && i == layout.grad + 1) {
      require_index(its_dtype);
      continue;
    }
    require_same(dtype, its_dtype);
    if (i >= layout.targets && i != layout.grad) {
      its_shape.with_rank(0, "the learning rate, like an optimizer's other settings,");
      continue;
    }
    Shape wanted = shape;
    if (layout.sparse && i == layout.grad) {
      shape.require_rank_at_least(1, "a variable with a sparse update");
      wanted = input(i + 1).second.with_rank(1, "the indices") + shape.slice(1);
    }
    if (!its_shape.compatible_with(wanted)) {
      fail("Expected ", i == layout.grad ? "the gradient" : "a slot", " to have shape ", wanted,
           ", but got ", its_shape, ". The variable has shape ", shape, ".");
    }
  }
}

Types infer_update(const Layout& layout, const Node& node) {
  internal::require_inputs(node, layout.input_count());
  for (int i = 0; i < layout.targets; ++i) {
    if (!node.input(i).is_resource) fail("Input ", i, " must be a variable.");
  }
  check_inputs(layout, [&](int i) { return std::pair(node.input(i).dtype, node.input(i).shape); });
  return {};
}

class UpdateKernel {
 public:
  UpdateKernel(const Layout& layout, const Node& node, Resources& resources)
      : layout_(layout), update_{layout.rule} {
    if (const bool* flag = node.find_attr<bool>("use_nesterov")) update_.use_nesterov = *flag;
    if (const bool* flag = node.find_attr<bool>("update_slots")) update_.update_slots = *flag;
    if (const bool* flag = node.find_attr<bool>("multiply_linear_by_lr")) {
      update_.multiply_linear_by_lr = *flag;
    }
    for (int i = 0; i < layout.targets; ++i) {
      VariableState* state = &VariableState::of(node, i, resources);
      if (std::find(states_.begin(), states_.end(), state) != states_.end()) {
        fail("The variable ", state->name, " is given twice. Each slot must be its own variable.");
      }
      states_.push_back(state);
    }
  }

  void operator()(KernelContext& context) const {
    std::array<std::unique_lock<std::mutex>, Update::kMostTargets> locks;
    for (int i = 0; i < layout_.targets; ++i) locks[i] = std::unique_lock(states_[i]->mutex);
    check_inputs(layout_, [&](int i) {
      const Tensor& tensor = i < layout_.targets ? states_[i]->read() : context.input(i);
      return std::pair(tensor.dtype(), tensor.shape());
    });

    const Device device = Access::without_interruption(context.device());
    Update update = update_;
    for (int i = 0; i < layout_.targets; ++i) update.targets[i] = &states_[i]->write(device);
    for (int i = 0; i < layout_.settings; ++i) {
      const Tensor& setting = context.input(layout_.setting(i));
      update.settings[i] =
          setting.dtype() == float32 ? setting.scalar<float>() : setting.scalar<double>();
    }
    const Tensor& grad = context.input(layout_.grad);
    if (layout_.sparse) {
      kernels::apply_sparse_update(device, update, grad, context.input(layout_.grad + 1));
    } else {
      kernels::apply_update(device, update, grad);
    }
  }

 private:
  Layout layout_;
  Update update_;
  std::vector<VariableState*> states_;
};

struct UpdateOp {
  Layout layout;
  OpDef op;
};

template <Layout layout>
constexpr UpdateOp update_op(std::string_view name) {
  return {layout,
          {.name = name,
           .effect = Effect::writes,
           .infer = [](const Node& node) { return infer_update(layout, node); },
           .bind = [](const Node& node, Resources& resources) -> Kernel {
             return UpdateKernel(layout, node, resources);
           },
           .traits = layout.sparse ? &internal::kTraits<internal::Role::update_rows> : nullptr}};
}

using enum UpdateRule;

constexpr std::array kUpdateOps = {
    update_op<Layout{gradient_descent, 1, 1, 2}>("ResourceApplyGradientDescent"),
    update_op<Layout{momentum, 2, 2, 3}>("ResourceApplyMomentum"),
    update_op<Layout{momentum, 2, 2, 3, true}>("ResourceSparseApplyMomentum"),
    update_op<Layout{adagrad, 2, 1, 3}>("ResourceApplyAdagrad"),
    update_op<Layout{adagrad, 2, 1, 3, true}>("ResourceSparseApplyAdagrad"),
    update_op<Layout{rms_prop, 3, 4, 7}>("ResourceApplyRMSProp"),
    update_op<Layout{rms_prop, 3, 4, 7, true}>("ResourceSparseApplyRMSProp"),
    update_op<Layout{centered_rms_prop, 4, 4, 8}>("ResourceApplyCenteredRMSProp"),
    update_op<Layout{centered_rms_prop, 4, 4, 8, true}>("ResourceSparseApplyCenteredRMSProp"),
    update_op<Layout{adam, 3, 6, 9}>("ResourceApplyAdam"),
    update_op<Layout{ftrl, 3, 4, 3}>("ResourceApplyFtrl"),
    update_op<Layout{ftrl, 3, 4, 3, true}>("ResourceSparseApplyFtrl"),
    update_op<Layout{shrinking_ftrl, 3, 5, 3}>("ResourceApplyFtrlV2"),
    update_op<Layout{shrinking_ftrl, 3, 5, 3, true}>("ResourceSparseApplyFtrlV2"),
};

}  // namespace

Value internal::add_update(UpdateRule rule, const std::vector<Value>& targets,
                           const Operands& settings, const Value& gradient, Attrs attrs) {
  const auto* found = std::find_if(kUpdateOps.begin(), kUpdateOps.end(), [&](const UpdateOp& row) {
    return row.layout.rule == rule && row.layout.sparse == gradient.is_slices();
  });
  if (found == kUpdateOps.end()) {
    fail("This update needs a dense gradient, but got ", gradient, ".");
  }

  Operands inputs;
  for (const Value& target : targets) inputs.emplace_back(variable_handle(found->op.name, target));
  for (const Operand& setting : settings) inputs.push_back(Access::as(setting, targets[0].dtype()));
  const Operands parts =
      gradient.is_slices() ? Operands{gradient.values(), gradient.indices()} : Operands{gradient};
  inputs.insert(inputs.begin() + found->layout.grad, parts.begin(), parts.end());
  return add_op(found->op, inputs, std::move(attrs));
}

OpList internal::optimizer_ops() {
  static constexpr auto kOps = [] {
    std::array<const OpDef*, kUpdateOps.size()> ops = {};
    for (size_t i = 0; i < ops.size(); ++i) ops[i] = &kUpdateOps[i].op;
    return ops;
  }();
  return kOps;
}

}  // namespace runnel
