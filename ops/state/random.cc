#include "runnel/ops/state/random.h"

#include <atomic>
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

using kernels::Distribution;

uint64_t key_from(int64_t seed, int64_t seed2) {
  return kernels::derive_key(kernels::derive_key(0, seed), seed2);
}

// Hands out a key for each execution of a node in a session.
class Keys {
 public:
  Keys(const Node& node, Resources& resources)
      : executions_(&resources.get<Executions>(node.name).count) {
    const int64_t seed = node.attr<int64_t>("seed"), seed2 = node.attr<int64_t>("seed2");
    key_ = key_from(seed, seed2);
    // Two zeros mark TensorFlow's unseeded ops, which must differ from each other.
    if (seed == 0 && seed2 == 0) {
      for (const unsigned char letter : node.name) key_ = kernels::derive_key(key_, letter);
    }
  }

  uint64_t next() const { return kernels::derive_key(key_, executions_->fetch_add(1)); }

 private:
  struct Executions {
    std::atomic<uint64_t> count = 0;
  };

  std::atomic<uint64_t>* executions_;
  uint64_t key_;
};

int64_t new_stream(internal::GraphState& state, std::optional<int64_t> seed) {
  // Streams count from the lowest number, to keep clear of the seeds that people choose.
  int64_t stream = seed ? *seed : std::numeric_limits<int64_t>::min() + state.random_ops++;
  if (state.random_seed == 0 && stream == 0) stream = std::numeric_limits<int64_t>::max();
  return stream;
}

Attrs seed_attrs(Graph& graph, std::optional<int64_t> seed) {
  return {{"seed", Access::state(graph).random_seed},
          {"seed2", new_stream(Access::state(graph), seed)}};
}

template <Distribution distribution>
constexpr OpDef float_draw(std::string_view name) {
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
  };
}

const OpDef kRandomUniform = float_draw<Distribution::uniform>("RandomUniform");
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

uint64_t internal::random_key(Graph& graph, std::optional<int64_t> seed) {
  return key_from(Access::state(graph).random_seed, new_stream(Access::state(graph), seed));
}

OpList internal::random_ops() {
  static constexpr std::array kOps = {&kRandomShuffle, &kRandomStandardNormal, &kRandomUniform,
                                      &kRandomUniformInt, &kTruncatedNormal};
  return kOps;
}

}  // namespace runnel
