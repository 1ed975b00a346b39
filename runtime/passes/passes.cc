#include "runnel/runtime/passes/passes.h"

#include <atomic>
#include <cstring>
#include <mutex>

#include "runnel/core/resources.h"
#include "runnel/runtime/program.h"
#include "runnel/runtime/verifier.h"

namespace runnel::internal {
namespace {

constexpr Pass kPasses[] = {
    {"fold_constants", &Passes::fold_constants, fold_constants},
    {"merge_duplicates", &Passes::merge_duplicates, merge_duplicates},
    {"skip_copies", &Passes::skip_copies, skip_copies},
    {"sink_gathers", &Passes::sink_gathers, sink_gathers},
    {"batch_matmuls", &Passes::batch_matmuls, batch_matmuls},
    {"sum_products", &Passes::batch_matmuls, sum_products},
    {"hoist_invariants", &Passes::hoist_invariants, hoist_invariants},
    {"fuse_layers", &Passes::tune_matmuls, fuse_layers},
    {"tune_matmuls", &Passes::tune_matmuls, tune_matmuls},
    {"overlap_loops", &Passes::overlap_loops, overlap_loops, false},
    {"fuse_elementwise", &Passes::fuse_elementwise, fuse_elementwise, false},
    {"scalar_loops", &Passes::scalar_loops, nullptr},
    {"split_batches", &Passes::split_batches, nullptr},
};

std::atomic<bool> verifies = false;

constexpr size_t kFewestSharedBytes = 65536;

struct SharedConstants {
  std::mutex mutex;
  std::vector<Tensor> tensors;
};

}  // namespace

Tensor Planning::shared(const Tensor& constant) const {
  if (resources == nullptr || constant.dtype() == string ||
      constant.byte_size() < kFewestSharedBytes) {
    return constant;
  }
  const std::string_view bytes(constant.data<char>(), constant.byte_size());
  auto& alike = resources->get<SharedConstants>(std::to_string(absl::HashOf(bytes)));
  const std::lock_guard guard(alike.mutex);
  for (const Tensor& known : alike.tensors) {
    if (known.dtype() == constant.dtype() && known.shape() == constant.shape() &&
        std::memcmp(known.data(), bytes.data(), bytes.size()) == 0) {
      return known;
    }
  }
  return alike.tensors.emplace_back(constant);
}

std::span<const Pass> all_passes() { return kPasses; }

void verify_after_each_pass() { verifies = true; }

std::unique_ptr<Graph> optimize(std::unique_ptr<Graph> program, const Passes& passes,
                                const Planning& planning, std::vector<std::string_view>* fired) {
  if (verifies) verify(*program, "extract_program");
  for (const Pass& pass : kPasses) {
    planning.device.stop_if_interrupted();
    if (pass.run == nullptr || !(passes.*pass.is_chosen) || !pass.run(*program, planning)) continue;
    if (pass.needs_pruning) program = pruned(*program);
    if (verifies) verify(*program, pass.name);
    if (fired != nullptr) fired->push_back(pass.name);
  }
  return program;
}

}  // namespace runnel::internal

runnel::Passes runnel::Passes::none() {
  Passes passes;
  for (const internal::Pass& pass : internal::all_passes()) passes.*pass.is_chosen = false;
  return passes;
}
