#include "runnel/runtime/passes/passes.h"

#include "runnel/runtime/program.h"

namespace runnel::internal {

std::unique_ptr<Graph> optimize(std::unique_ptr<Graph> program, const Passes& passes) {
  const auto apply = [&](bool is_chosen, bool (*pass)(Graph&)) {
    if (is_chosen && pass(*program)) program = pruned(*program);
  };
  apply(passes.fold_constants, fold_constants);
  apply(passes.merge_duplicates, merge_duplicates);
  apply(passes.skip_copies, skip_copies);
  apply(passes.sink_gathers, sink_gathers);
  apply(passes.batch_matmuls, batch_matmuls);
  apply(passes.batch_matmuls, sum_products);
  apply(passes.hoist_invariants, hoist_invariants);
  apply(passes.tune_matmuls, tune_matmuls);
  if (passes.scalar_loops) scalar_loops(*program);
  if (passes.overlap_loops) overlap_loops(*program);
  if (passes.fuse_elementwise) fuse_elementwise(*program);
  if (passes.split_batches) split_batches(*program);
  return program;
}

}  // namespace runnel::internal
