#include "runnel/training/layers.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "runnel/core/scopes.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/einsum.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul.h"
#include "runnel/ops/nn/nn.h"
#include "runnel/ops/state/variables.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/training/initializers.h"

namespace runnel {
namespace {

int64_t feature_count(const char* layer, const Value& x) {
  if (x.shape().rank() < 1 || x.shape().dim(-1) == unknown) {
    refuse(x.graph(), layer, to_string("The last size must be known, but got ", x, "."));
  }
  return x.shape().dim(-1);
}

}  // namespace

Value dense(const std::string& name, const Operand& x, int64_t units) {
  const Value input = dense_input("dense", x);
  Graph& graph = input.graph();
  const VariableScope scope(graph, name);
  const VariableOptions like_input = {.dtype = input.dtype()};
  const Variable kernel = graph.variable("kernel", {feature_count("dense", input), units},
                                         glorot_uniform(), like_input);
  return matmul(input, kernel) + graph.variable("bias", {units}, zeros_initializer(), like_input);
}

Value layer_norm(const std::string& name, const Operand& x, double epsilon) {
  const Value input = dense_input("layer_norm", x);
  Graph& graph = input.graph();
  const VariableScope scope(graph, name);
  const Shape features = {feature_count("layer_norm", input)};
  const VariableOptions like_input = {.dtype = input.dtype()};
  const Variable gamma = graph.variable("gamma", features, ones_initializer(), like_input);
  const Variable beta = graph.variable("beta", features, zeros_initializer(), like_input);
  const auto [mean, variance] = moments(input, -1, {.keepdims = true});
  return (input - mean) * rsqrt(variance + epsilon) * gamma + beta;
}

Value gelu(const Operand& x, bool approximate) {
  const Value in = dense_input("gelu", x);
  if (!approximate) return 0.5 * in * erfc(in * -std::sqrt(0.5));
  return 0.5 * in * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (in + 0.044715 * in * square(in))));
}

Value l2_normalize(const Operand& x) {
  const Value in = dense_input("l2_normalize", x);
  return l2_normalize(in, range(rank(in)));
}

Value l2_normalize(const Operand& x, const Operand& axes, double epsilon) {
  const Value in = dense_input("l2_normalize", x);
  return in * rsqrt(maximum(reduce_sum(square(in), axes, {.keepdims = true}), epsilon));
}

Value dot_product_attention(const Operand& query, const Operand& key, const Operand& value,
                            const AttentionOptions& options) {
  const std::vector<Value> in = dense_inputs("dot_product_attention", {query, key, value});
  const Value scale = rsqrt(cast(dim(in[0], -1), in[0].dtype()));
  Value scores = einsum("bqhd,bkhd->bhqk", {in[0] * scale, in[1]});
  constexpr float kHidden = std::numeric_limits<float>::lowest();
  if (options.mask.has_value()) scores = where(options.mask, scores, kHidden);
  if (options.is_causal) {
    scores = where(range(dim(scores, 3)) <= expand_dims(range(dim(scores, 2)), 1), scores, kHidden);
  }
  return einsum("bhqk,bkhd->bqhd", {softmax(scores), in[2]});
}

}  // namespace runnel
