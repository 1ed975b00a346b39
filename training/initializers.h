// First values for `Graph::variable` and `RNNCell::add_variable`. See ops/state/random.h for seeds.
#pragma once

#include <optional>

#include "runnel/core/graph.h"

namespace runnel {

Initializer zeros_initializer();
Initializer ones_initializer();
/// One number for every element, or as many as the variable has, in row-major order.
Initializer constant_initializer(const Operand& content);

Initializer random_uniform_initializer(double minval, double maxval,
                                       std::optional<int64_t> seed = {});
Initializer random_normal_initializer(double mean, double stddev, std::optional<int64_t> seed = {});
Initializer truncated_normal_initializer(double mean, double stddev,
                                         std::optional<int64_t> seed = {});

/// These two have the variance 2 / (fan_in + fan_out). The fans are the last two sizes, each times
/// the product of the sizes before them. As in TensorFlow, the normal one is truncated.
Initializer glorot_uniform(std::optional<int64_t> seed = {});
Initializer glorot_normal(std::optional<int64_t> seed = {});

}  // namespace runnel
