// Between a run's values and data of any kind, and a plan's flat lists of tensors.
#pragma once

#include <span>
#include <vector>

#include "runnel/runtime/program.h"
#include "runnel/runtime/session.h"

namespace runnel::internal {

/// The request, and the tensor for each of its feeds. Throws if a value cannot be fetched or fed,
/// or if data does not suit its value.
Request make_request(const Graph& graph, const Values& fetches, const std::vector<Feed>& feeds,
                     std::vector<Tensor>& fed);

/// The data for each fetch, from the tensors of the request's fetches.
std::vector<Data> assemble(const Values& fetches, std::span<Tensor> parts);

}  // namespace runnel::internal
