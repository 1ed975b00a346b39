#include "runnel/ops/state/candidate_samplers.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/random.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/state/random_key.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

// Distinct classes are drawn by rejection, which never ends if too few are at all likely.
constexpr int64_t kMostTriesForOne = 10'000'000;

// A distribution has `probability(c)`, and `quantile(u)` for u in [0, 1).

struct Uniform {
  explicit Uniform(const Node& node) : range(node.attr<int64_t>("range_max")) {}

  double probability(int64_t /*c*/) const { return 1 / range; }
  double quantile(double u) const { return u * range; }

  double range;
};

struct LogUniform {
  explicit LogUniform(const Node& node) : log_range(std::log1p(node.attr<int64_t>("range_max"))) {}

  double probability(int64_t c) const { return std::log1p(1 / (c + 1.0)) / log_range; }
  double quantile(double u) const { return std::expm1(u * log_range); }

  double log_range;
};

class Unigram {
 public:
  explicit Unigram(const Node& node) : reserved_(node.attr<int64_t>("num_reserved_ids")) {
    if (!node.attr<std::string>("vocab_file").empty() || node.attr<int64_t>("num_shards") != 1 ||
        node.attr<int64_t>("shard") != 0) {
      fail_with(absl::StatusCode::kUnimplemented,
                "This sampler needs its counts in `unigrams`, and in one shard.");
    }
    const auto counts = node.attr<Tensor>("unigrams").values<float>();
    const int64_t range = node.attr<int64_t>("range_max");
    if (reserved_ < 0 || range - std::ssize(counts) != reserved_) {
      fail("range_max is ", range, ", but there are ", counts.size(), " unigrams and ", reserved_,
           " reserved ids.");
    }
    const double distortion = node.attr<double>("distortion");
    double total = 0;
    for (const float count : counts) {
      if (!(count >= 0)) fail("Unigram ", sums_.size(), " is ", count, ", which is no count.");
      weights_.push_back(std::pow(count, distortion));
      sums_.push_back(total += weights_.back());
    }
    if (!(total > 0 && std::isfinite(total))) fail("The unigrams' weights add up to ", total, ".");
  }

  double probability(int64_t c) const {
    return c < reserved_ ? 0 : weights_[c - reserved_] / sums_.back();
  }
  double quantile(double u) const {
    const auto found = std::upper_bound(sums_.begin(), sums_.end(), u * sums_.back());
    return static_cast<double>(reserved_ + (found - sums_.begin()));
  }

 private:
  int64_t reserved_;
  std::vector<double> weights_;
  std::vector<double> sums_;
};

Types infer_candidates(const Node& node) {
  internal::require_inputs(node, 1);
  require_same(node.input(0).dtype, int64);
  const int64_t num_true = node.attr<int64_t>("num_true");
  const int64_t count = node.attr<int64_t>("num_sampled");
  const int64_t range = node.attr<int64_t>("range_max");
  if (num_true < 1 || count < 1 || range < 1) {
    fail("num_true, num_sampled and range_max must be positive, but are ", num_true, ", ", count,
         " and ", range, ".");
  }
  if (node.attr<bool>("unique") && count > range) {
    fail("Cannot draw ", count, " distinct classes of ", range, ".");
  }
  const Shape labels = node.input(0).shape.merge({unknown, num_true});
  return {{int64, {count}}, {float32, labels}, {float32, {count}}};
}

template <class Distribution>
class SamplerKernel {
 public:
  SamplerKernel(const Node& node, Resources& resources)
      : keys_(node, resources),
        distribution_(node),
        num_true_(node.attr<int64_t>("num_true")),
        count_(node.attr<int64_t>("num_sampled")),
        range_(node.attr<int64_t>("range_max")),
        is_unique_(node.attr<bool>("unique")) {}

  void operator()(KernelContext& context) const {
    const Device& device = context.device();
    const Tensor& labels = context.input(0);
    labels.shape().merge({unknown, num_true_});
    kernels::check_indices(labels, range_);
    Tensor sampled = device.allocate(int64, {count_});
    const int64_t tries = draw(device, sampled.mutable_values<int64_t>());
    context.output(1) = expected_counts(device, labels, tries);
    context.output(2) = expected_counts(device, sampled, tries);
    context.output(0) = std::move(sampled);
  }

 private:
  // Returns how many draws that took.
  int64_t draw(const Device& device, std::span<int64_t> sampled) const {
    const uint64_t key = keys_.next();
    absl::flat_hash_set<int64_t> seen;
    kernels::Pacer pacer(device);
    int64_t tries = 0;
    for (int64_t& drawn : sampled) {
      const int64_t last_try = tries + kMostTriesForOne;
      do {
        if (tries == last_try) {
          fail("Cannot draw ", count_, " distinct classes: only ", seen.size(), " are likely.");
        }
        const double u = std::ldexp(kernels::derive_key(key, tries++) >> 11, -53);
        const double position = distribution_.quantile(u);
        drawn =
            position < static_cast<double>(range_) ? static_cast<int64_t>(position) : range_ - 1;
        pacer.advance();
      } while (is_unique_ && !seen.insert(drawn).second);
    }
    return tries;
  }

  // As in TensorFlow, after a rejection this is the chance of being among that many draws.
  Tensor expected_counts(const Device& device, const Tensor& classes, int64_t tries) const {
    Tensor counts = device.allocate(float32, classes.shape());
    float* out = counts.mutable_data<float>();
    for (const int64_t c : classes.values<int64_t>()) {
      const double p = distribution_.probability(c);
      *out++ =
          static_cast<float>(tries == count_ ? p * tries : -std::expm1(tries * std::log1p(-p)));
    }
    return counts;
  }

  internal::Keys keys_;
  Distribution distribution_;
  int64_t num_true_;
  int64_t count_;
  int64_t range_;
  bool is_unique_;
};

template <class Distribution>
constexpr OpDef sampler_op(std::string_view name) {
  return {.name = name,
          .effect = Effect::random,
          .infer =
              [](const Node& node) {
                Types types = infer_candidates(node);
                [[maybe_unused]] const Distribution checked(node);
                return types;
              },
          .bind = [](const Node& node, Resources& resources) -> Kernel {
            return SamplerKernel<Distribution>(node, resources);
          },
          .gradient = no_gradient};
}

const OpDef kUniform = sampler_op<Uniform>("UniformCandidateSampler");
const OpDef kLogUniform = sampler_op<LogUniform>("LogUniformCandidateSampler");
const OpDef kUnigram = sampler_op<Unigram>("FixedUnigramCandidateSampler");

Candidates add_sampler(const OpDef& op, const Operand& true_classes, int64_t num_sampled,
                       int64_t range_max, const SamplerOptions& options, Attrs attrs = {}) {
  const Value labels = dense_input(op.name, true_classes);
  const Shape shape = labels.shape();
  if (!is_index(labels.dtype()) || shape.rank() != 2 || shape[1] == unknown) {
    refuse(
        labels.graph(), op.name,
        to_string("The true classes must be integers of shape (batch, num_true), with num_true ",
                  "known, but are ", labels, ". For one class each, use expand_dims(labels, 1)."));
  }
  for (Attr& seed : internal::seed_attrs(labels.graph(), options.seed)) {
    attrs.push_back(std::move(seed));
  }
  attrs.insert(attrs.end(), {{"num_true", shape[1]},
                             {"num_sampled", num_sampled},
                             {"range_max", range_max},
                             {"unique", options.unique}});
  const std::vector<Value> outputs =
      add_op_with_outputs(op, {cast(labels, int64)}, std::move(attrs));
  return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace

Candidates uniform_candidate_sampler(const Operand& true_classes, int64_t num_sampled,
                                     int64_t range_max, SamplerOptions options) {
  return add_sampler(kUniform, true_classes, num_sampled, range_max, options);
}

Candidates log_uniform_candidate_sampler(const Operand& true_classes, int64_t num_sampled,
                                         int64_t range_max, SamplerOptions options) {
  return add_sampler(kLogUniform, true_classes, num_sampled, range_max, options);
}

Candidates fixed_unigram_candidate_sampler(const Operand& true_classes, int64_t num_sampled,
                                           const std::vector<float>& unigrams, double distortion,
                                           SamplerOptions options) {
  return add_sampler(kUnigram, true_classes, num_sampled, std::ssize(unigrams), options,
                     {{"unigrams", Tensor(unigrams)},
                      {"distortion", distortion},
                      {"vocab_file", ""},
                      {"num_reserved_ids", 0},
                      {"num_shards", 1},
                      {"shard", 0}});
}

OpList internal::sampler_ops() {
  static constexpr std::array kOps = {&kUniform, &kLogUniform, &kUnigram};
  return kOps;
}

}  // namespace runnel
