// TensorFlow 1's optimizers. A gradient that is IndexedSlices has its repeated rows summed, and
// then changes only those rows, in place. Only Adam and AdamW move every row.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runnel/ops/autodiff/gradients.h"
#include "runnel/ops/state/variables.h"

namespace runnel {

struct GradientAndVariable {
  Value gradient;  // Dense, slices, or None.
  Variable variable;
};

struct MinimizeOptions {
  /// If given, it rises by one with each update.
  Variable global_step = {};
  /// What to train; if empty, the graph's trainable variables.
  std::vector<Variable> variables = {};
  /// As in `GradientOptions`.
  bool keep_sparse = false;
  /// Limits on the gradients, applied in this order: to each element's size, to each gradient's
  /// norm, and to the norm of them all. Slices have their repeated rows summed, and stay slices.
  std::optional<double> clip_value = {};
  std::optional<double> clip_norm = {};
  std::optional<double> global_clip_norm = {};
};

/// Builds the updates that train variables of one graph. It adds variables of its own, so call
/// `global_variables_initializer` afterwards. They belong to the graph: the optimizer need not
/// outlive the building. A learning rate is a number, or a scalar value that each update reads.
/// Building changes the optimizer, so only the thread that builds the graph may use it.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// An operation that takes one step: `compute_gradients`, then `apply_gradients`.
  Value minimize(const Value& loss, const MinimizeOptions& options = {},
                 SourceLine line = SourceLine::here());

  /// The gradient of `loss` by each variable; if none is given, by each trainable one.
  std::vector<GradientAndVariable> compute_gradients(const Value& loss,
                                                     const std::vector<Variable>& variables = {},
                                                     GradientOptions options = {},
                                                     SourceLine line = SourceLine::here()) const;

  /// An operation that updates each variable that has a gradient. Throws if none has.
  Value apply_gradients(const std::vector<GradientAndVariable>& gradients,
                        const Variable& global_step = {}, SourceLine line = SourceLine::here());

  /// What is kept for a variable under a name that the optimizer lists, or None.
  Variable slot(const Variable& variable, const std::string& name) const;

 protected:
  Optimizer(std::string name, Operand learning_rate)
      : name_(std::move(name)), learning_rate_(std::move(learning_rate)) {}

  /// Builds one variable's update. `gradient` is dense, or slices whose indices may repeat. `rate`
  /// has the variable's dtype.
  virtual Value update(const Variable& variable, const Value& gradient, const Value& rate) = 0;
  /// Builds whatever must follow the updates of all variables.
  virtual std::vector<Value> finish() { return {}; }

  /// A variable's slot, which is made at the first call, full of `initial`. The graph knows the
  /// slots of "w" by TensorFlow's names, such as "w/Adam" and "w/Adam_1".
  Variable add_slot(const Variable& variable, const std::string& name, double initial = 0);

 private:
  std::string name_;
  Operand learning_rate_;
  std::map<std::pair<const Node*, std::string>, Variable> slots_;
};

class GradientDescentOptimizer : public Optimizer {
 public:
  explicit GradientDescentOptimizer(const Operand& learning_rate)
      : Optimizer("GradientDescent", learning_rate) {}

 private:
  Value update(const Variable& variable, const Value& gradient, const Value& rate) override;
};

struct MomentumOptions {
  double momentum = 0.9;
  bool use_nesterov = false;
};

/// Its slot is "momentum".
class MomentumOptimizer : public Optimizer {
 public:
  explicit MomentumOptimizer(const Operand& learning_rate, MomentumOptions options = {})
      : Optimizer("Momentum", learning_rate), options_(options) {}

 private:
  Value update(const Variable& variable, const Value& gradient, const Value& rate) override;

  MomentumOptions options_;
};

struct AdagradOptions {
  /// Must be positive.
  double initial_accumulator_value = 0.1;
};

/// Its slot is "accumulator".
class AdagradOptimizer : public Optimizer {
 public:
  explicit AdagradOptimizer(const Operand& learning_rate, AdagradOptions options = {})
      : Optimizer("Adagrad", learning_rate), options_(options) {}

 private:
  Value update(const Variable& variable, const Value& gradient, const Value& rate) override;

  AdagradOptions options_;
};

struct RMSPropOptions {
  double decay = 0.9;
  double momentum = 0;
  double epsilon = 1e-10;
  /// Divides by the gradient's standard deviation, in place of its root mean square.
  bool centered = false;
};

/// Its slots are "rms", "momentum" and, if centered, "mg".
class RMSPropOptimizer : public Optimizer {
 public:
  explicit RMSPropOptimizer(const Operand& learning_rate, RMSPropOptions options = {})
      : Optimizer("RMSProp", learning_rate), options_(options) {}

 private:
  Value update(const Variable& variable, const Value& gradient, const Value& rate) override;

  RMSPropOptions options_;
};

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// Its slots are "m" and "v". Rows that IndexedSlices leave out count as zero gradients, so they
/// keep moving, and a step costs as much as the whole variable.
class AdamOptimizer : public Optimizer {
 public:
  explicit AdamOptimizer(const Operand& learning_rate = 0.001, AdamOptions options = {})
      : Optimizer("Adam", learning_rate), options_(options) {}

 private:
  friend class LazyAdamOptimizer;
  friend class AdamWOptimizer;
  friend class LazyAdamWOptimizer;

  Value update(const Variable& variable, const Value& gradient, const Value& rate) override;
  std::vector<Value> finish() override;

  AdamOptions options_;
  bool lazy_ = false;
  double weight_decay_ = 0;
  Variable beta1_power_, beta2_power_;
};

/// Adam that leaves alone the rows that IndexedSlices leave out, and their moments too.
class LazyAdamOptimizer : public AdamOptimizer {
 public:
  explicit LazyAdamOptimizer(const Operand& learning_rate = 0.001, AdamOptions options = {})
      : AdamOptimizer(learning_rate, options) {
    lazy_ = true;
  }
};

/// Adam that first takes `weight_decay * learning_rate` of each weight away, as Keras's AdamW does.
class AdamWOptimizer : public AdamOptimizer {
 public:
  explicit AdamWOptimizer(const Operand& learning_rate = 0.001, double weight_decay = 0.004,
                          AdamOptions options = {})
      : AdamOptimizer(learning_rate, options) {
    weight_decay_ = weight_decay;
  }
};

/// AdamW that neither moves nor decays the rows that IndexedSlices leave out.
class LazyAdamWOptimizer : public AdamWOptimizer {
 public:
  explicit LazyAdamWOptimizer(const Operand& learning_rate = 0.001, double weight_decay = 0.004,
                              AdamOptions options = {})
      : AdamWOptimizer(learning_rate, weight_decay, options) {
    lazy_ = true;
  }
};

struct FtrlOptions {
  /// Must not be positive; 0 gives a fixed rate. The others must not be negative.
  double learning_rate_power = -0.5;
  double initial_accumulator_value = 0.1;
  double l1_regularization_strength = 0;
  double l2_regularization_strength = 0;
  double l2_shrinkage_regularization_strength = 0;
};

/// Follow the regularised leader, whose L1 term sets weights to exactly 0. Its slots are "accum"
/// and "linear". It computes a weight from those, so a dense zero gradient does not leave one
/// alone.
class FtrlOptimizer : public Optimizer {
 public:
  explicit FtrlOptimizer(const Operand& learning_rate, FtrlOptions options = {})
      : Optimizer("Ftrl", learning_rate), options_(options) {}

 private:
  Value update(const Variable& variable, const Value& gradient, const Value& rate) override;

  FtrlOptions options_;
};

}  // namespace runnel
