#include "runnel/ops/state/random.h"

#include <algorithm>
#include <limits>

#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/core/resources.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/random.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/state/random_key.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Keys;
using internal::RowMoving;
using internal::seed_attrs;
using kernels::Distribution;

uint64_t key_from(int64_t seed, int64_t seed2) {
  return kernels::derive_key(kernels::derive_key(0, seed), seed2);
}

int64_t new_stream(internal::GraphState& state, std::optional<int64_t> seed) {
  // Streams count from the lowest number, to keep clear of the seeds that people choose.
  int64_t stream = seed ? *seed : std::numeric_limits<int64_t>::min() + state.random_ops++;
  if (state.random_seed == 0 && stream == 0) stream = std::numeric_limits<int64_t>::max();
  return stream;
}

template <Distribution distribution>
constexpr OpDef float_draw(std::string_view name, const internal::OpTraits* traits = nullptr) {
  return {
      .name = name,
      .effect = Effect::random,
      .infer = [](const Node& node) -> Types {
        internal::require_inputs(node, 1);
        require_float(node.attr<DType>("dtype"));
        return {{node.attr<DType>("dtype"), node.input(0).as_shape()}};
      },
      .bind = [](const Node& node, Resources& resources) -> Kernel {
        return [keys = Keys(node, resources), dtype = node.outputs[0].dtype](KernelContext& c) {
          c.output() = kernels::random_floats(c.device(), keys.next(), distribution, dtype,
                                              to_shape(c.input(0)));
        };
      },
      .gradient = no_gradient,
      .traits = traits,
  };
}

// In a plan, a uniform draw can be two nodes: the one that takes the next key, and a pure one of a
// shape and that key. Each element depends only on the key and its position, so some rows can be
// drawn alone, with the values that they have in the whole.

const OpDef kNextKey = {
    .name = "RandomKey",
    .effect = Effect::random,
    .infer = [](const Node&) -> Types {
      return {{int64, {}}};
    },
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      return [keys = Keys(node, resources)](KernelContext& c) {
        Access::set_number(c.output(), static_cast<int64_t>(keys.next()));
      };
    },
};

// Its inputs are the shape of the whole, the key, and the rows' numbers.
const OpDef kUniformRows = {
    .name = "RandomUniformRows",
    .infer = [](const Node& node) -> Types {
      return {{node.attr<DType>("dtype"), node.input(2).shape + node.input(0).as_shape().slice(1)}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [dtype = node.outputs[0].dtype](KernelContext& c) {
        c.output() = kernels::uniform_rows(c.device(), c.input(1).scalar<int64_t>(), dtype,
                                           to_shape(c.input(0)), c.input(2));
      };
    },
};

constexpr RowMoving kUniformMoving = {
    .inputs = [](const Node&) -> internal::RowInputs { return std::vector<int>(); },
    .rows =
        [](const Node& node, const Value& ids, const RowMoving::InputRows&) {
          return add_op(kUniformRows, {node.inputs[0], node.inputs[1], ids}, node.attrs);
        },
};
constexpr internal::OpTraits kUniformTraits = {.moving = &kUniformMoving};

const OpDef kKeyedUniform = {
    .name = "RandomUniformOfKey",
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [dtype = node.outputs[0].dtype](KernelContext& c) {
        c.output() = kernels::random_floats(c.device(), c.input(1).scalar<int64_t>(),
                                            Distribution::uniform, dtype, to_shape(c.input(0)));
      };
    },
    .traits = &kUniformTraits,
};

const OpDef kRandomUniform = float_draw<Distribution::uniform>("RandomUniform", &kUniformTraits);
const OpDef kRandomStandardNormal = float_draw<Distribution::normal>("RandomStandardNormal");
const OpDef kTruncatedNormal = float_draw<Distribution::truncated_normal>("TruncatedNormal");

const OpDef kRandomUniformInt = {
    .name = "RandomUniformInt",
    .effect = Effect::random,
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 3);
      require_index(node.input(1).dtype);
      require_same(node.input(1).dtype, node.input(2).dtype);
      node.input(1).shape.with_rank(0, "minval");
      node.input(2).shape.with_rank(0, "maxval");
      return {{node.input(1).dtype, node.input(0).as_shape()}};
    },
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      return [keys = Keys(node, resources)](KernelContext& c) {
        c.output() = kernels::random_integers(c.device(), keys.next(), c.input(1).dtype(),
                                              to_shape(c.input(0)), to_index(c.input(1), "minval"),
                                              to_index(c.input(2), "maxval"));
      };
    },
    .gradient = no_gradient,
};

Tensor shuffled(const Device& device, uint64_t key, const Tensor& x) {
  if (x.rank() == 0 || x.size() == 0) return x;
  Tensor order = device.allocate(int64, {x.dim(0)});
  const std::span<int64_t> rows = order.mutable_values<int64_t>();
  kernels::Pacer pacer(device);
  for (size_t i = 0; i < rows.size(); ++i, pacer.advance()) {
    rows[i] = static_cast<int64_t>(i);
    std::swap(rows[i], rows[kernels::derive_key(key, i) % (i + 1)]);
  }
  return kernels::gather(device, x, order);
}

const OpDef kRandomShuffle = {
    .name = "RandomShuffle",
    .effect = Effect::random,
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 1);
      return {{node.input(0).dtype, node.input(0).shape}};
    },
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      return [keys = Keys(node, resources)](KernelContext& c) {
        c.output() = shuffled(c.device(), keys.next(), c.input(0));
      };
    },
};

Value draw(Graph& graph, const OpDef& op, const Operand& shape, const RandomOptions& options) {
  Attrs attrs = seed_attrs(graph, options.seed);
  attrs.emplace_back("dtype", options.dtype);
  return add_op(graph, op, {shape}, std::move(attrs));
}

}  // namespace

Value random_uniform(Graph& graph, const Operand& shape, const Operand& minval,
                     const Operand& maxval, RandomOptions options, SourceLine line) {
  Access::state(graph).set_line(line);
  const Value low = minval.graph() ? dense_input("random_uniform", minval)
                                   : graph.constant(minval, options.dtype);
  if (is_float(options.dtype)) {
    return draw(graph, kRandomUniform, shape, options) * (maxval - low) + low;
  }
  if (low.dtype() != options.dtype) {
    refuse(graph, "random_uniform",
           to_string("The bounds must be ", options.dtype, ", but minval is ", low, "."));
  }
  const Operands bounds = Operands{low, maxval}.matched();
  return add_op(kRandomUniformInt, {shape, bounds[0], bounds[1]}, seed_attrs(graph, options.seed));
}

Value random_normal(Graph& graph, const Operand& shape, const Operand& mean, const Operand& stddev,
                    RandomOptions options, SourceLine line) {
  Access::state(graph).set_line(line);
  return draw(graph, kRandomStandardNormal, shape, options) * stddev + mean;
}

Value truncated_normal(Graph& graph, const Operand& shape, const Operand& mean,
                       const Operand& stddev, RandomOptions options, SourceLine line) {
  Access::state(graph).set_line(line);
  return draw(graph, kTruncatedNormal, shape, options) * stddev + mean;
}

Value random_shuffle(const Operand& x, std::optional<int64_t> seed) {
  const Value dense = dense_input("random_shuffle", x);
  return add_op(kRandomShuffle, {dense}, seed_attrs(dense.graph(), seed));
}

Value dropout(const Operand& x, const Operand& rate, std::optional<int64_t> seed) {
  const std::vector<Value> inputs = dense_inputs("dropout", Operands{x, rate}.matched());
  const Value& dense = inputs[0];
  const Value& chance = inputs[1];
  internal::blaming("dropout", Access::state(dense.graph()).line, [&] {
    require_float(dense.dtype());
    chance.shape().with_rank(0, "the rate");
    const Tensor& known = chance.output().type().value;
    if (!known.has_value()) return;
    dispatch_float(known.dtype(), [&]<class T>() {
      const T value = known.scalar<T>();
      if (!(value >= 0 && value < 1)) fail("The rate must be in [0, 1), but got ", value, ".");
    });
  });
  const Value noise = draw(dense.graph(), kRandomUniform, shape(dense), {dense.dtype(), seed});
  return where(noise >= chance, dense * (1 / (1 - chance)), 0);
}

Keys::Keys(const Node& node, Resources& resources)
    : executions_(&resources.get<Executions>(node.name).count) {
  const int64_t seed = node.attr<int64_t>("seed"), seed2 = node.attr<int64_t>("seed2");
  key_ = key_from(seed, seed2);
  // Two zeros mark TensorFlow's unseeded ops, which must differ from each other.
  if (seed == 0 && seed2 == 0) {
    for (const unsigned char letter : node.name) key_ = kernels::derive_key(key_, letter);
  }
}

uint64_t Keys::next() const { return kernels::derive_key(key_, executions_->fetch_add(1)); }

Attrs internal::seed_attrs(Graph& graph, std::optional<int64_t> seed) {
  return {{"seed", Access::state(graph).random_seed},
          {"seed2", new_stream(Access::state(graph), seed)}};
}

void internal::separate_key(Node& draw) {
  Node* key = Access::state(*draw.graph).add_node(kNextKey, {}, draw.attrs);
  key->name = draw.name;  // Which names its count of executions.
  std::replace(draw.block->targets.begin(), draw.block->targets.end(), &draw, key);
  draw.op = &kKeyedUniform;
  draw.effect = Effect::pure;
  draw.inputs.push_back(key->output());
}

uint64_t internal::random_key(Graph& graph, std::optional<int64_t> seed) {
  return key_from(Access::state(graph).random_seed, new_stream(Access::state(graph), seed));
}

OpList internal::random_ops() {
  static constexpr std::array kOps = {&kRandomShuffle, &kRandomStandardNormal, &kRandomUniform,
                                      &kRandomUniformInt, &kTruncatedNormal};
  return kOps;
}

}  // namespace runnel
