// Joining the inputs of requests along their first axis, and taking the outputs apart again.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runnel/core/data.h"
#include "runnel/core/value.h"

namespace runnel::tools {

using NamedData = std::map<std::string, Data>;

struct BatchShape {
  int64_t rows = 0;
  /// Equal for inputs that can be joined.
  std::string kind;
};

/// Nothing unless all inputs have one number of rows, and are sound enough to stay within them.
std::optional<BatchShape> batch_shape(const NamedData& inputs, bool may_pad);

/// Takes inputs of one kind. The shorter ones are padded with zeros or empty strings. Throws
/// rather than make a tensor of more than `max_bytes`.
NamedData join_rows(const std::vector<NamedData>& requests, int64_t max_bytes);

/// The reverse, for requests that have these numbers of rows. Throws unless every output has
/// their sum.
std::vector<NamedData> split_rows(const NamedData& outputs, const std::vector<int64_t>& rows);

/// A batch's sparse output is as wide as its longest row, if its op makes it so. This narrows a
/// request's share of such an output to the width that it would have had alone.
Data as_if_alone(const Value& output, const Data& share);

}  // namespace runnel::tools
