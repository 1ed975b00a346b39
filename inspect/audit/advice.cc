#include "runnel/inspect/audit/advice.h"

#include "runnel/ops/support/rows.h"
#include "runnel/platform/printable.h"

namespace runnel::internal {

Advice advice_for_use(const Node& op, bool has_option) {
  const std::string label = op.label();
  const auto or_option = [&](const std::string& fix) -> Advice {
    if (!has_option || row_reading(op) == nullptr) return {fix};
    return {to_string(fix, " Or: ", kPassKeepSparse, '.')};
  };
  switch (role_of(op)) {
    case Role::gather:
    case Role::variable_gather:
      return {label +
              " gives slices only on axis 0, with no batch_dims. Store the table with the gathered "
              "axis first, and gather on that."};
    case Role::gather_nd:
      return {
          label +
          " gives slices only for whole rows. Gather the rows first, and pick the elements from "
          "those: gather(gather(table, rows), columns, 1, 1)."};
    case Role::slice:
      return or_option(label +
                       " reads only a part, but its gradient is dense. Take the rows with gather, "
                       "and subscript those.");
    case Role::sparse_product:
      return or_option(label +
                       " reads only some rows, but its gradient is dense. Use "
                       "embedding_lookup_sparse, with the matrix's columns as ids, its values as "
                       "weights and Combiner::sum.");
    case Role::sparse_pooling:
      return or_option(label +
                       " reads only some rows, but its gradient is dense. Gather the distinct rows "
                       "first, and pool those.");
    case Role::product:
    case Role::batch_product:
      return {label +
                  " uses every row, as a tied softmax does. Train with sampled_softmax_loss or "
                  "nce_loss, which score only some rows. This changes the model's loss.",
              true};
    default:
      return {
          label +
              " uses every row, as a penalty on the whole table does. Give it only the gathered "
              "rows, or use the lazy weight decay of LazyAdamWOptimizer. This changes the model: "
              "a row then decays only in the steps that touch it.",
          true};
  }
}

std::string describe(const Node& node) {
  return printable(node.line ? to_string(node.label(), " at ", node.line) : node.label());
}

}  // namespace runnel::internal
