#include "runnel/tools/support.h"

#include <algorithm>
#include <chrono>

#include "runnel/io/files.h"
#include "runnel/io/import/emitter.h"
#include "runnel/ops/array/unsupported.h"
#include "runnel/runtime/liveness.h"

namespace runnel::tools {
namespace {

internal::Request request_for(const Signature& signature) {
  internal::Request request;
  for (const auto& [key, input] : signature.inputs) {
    for (const Output part : input.parts()) request.feeds.push_back({part, part.type()});
  }
  for (const auto& [key, output] : signature.outputs) {
    request.fetches.insert(request.fetches.end(), output.parts().begin(), output.parts().end());
  }
  return request;
}

}  // namespace

absl::Status check_support(const Graph& graph, const Signature& signature) {
  return internal::catching<absl::Status>([&] {
    const internal::Liveness needed(graph, request_for(signature));
    internal::require_supported(needed.nodes());
    for (const Node* node : needed.nodes()) {
      // One inside a loop or a cond may never be reached.
      if (node->op == &internal::kInvalid && node->block->parent == nullptr) {
        return internal::error_of(*node);
      }
    }
    return absl::OkStatus();
  });
}

bool changes_state(const Graph& graph, const Signature& signature) {
  const internal::Liveness needed(graph, request_for(signature));
  return std::ranges::any_of(needed.nodes(), [](const Node* node) {
    // An assertion counts as a write too, but has no resource.
    return node->effect == Effect::writes && node->blocks.empty() &&
           std::ranges::any_of(node->inputs, [](Output input) { return input.type().is_resource; });
  });
}

double median_seconds(double duration, absl::FunctionRef<void()> work) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kFewestRuns = 3;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  std::vector<double> times;
  for (const auto first = Clock::now(); times.size() < kFewestRuns || since(first) < duration;) {
    const auto start = Clock::now();
    work();
    times.push_back(since(start));
  }
  std::sort(times.begin(), times.end());
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

}  // namespace runnel::tools
