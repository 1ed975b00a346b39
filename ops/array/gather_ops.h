// What other ops share with a gather.
#pragma once

#include "runnel/ops/support/traits.h"

namespace runnel::internal {

/// The `RowReading` of an op whose first two inputs are a table and ids.
constexpr RowReading reading_by_ids(bool (*applies)(const Node&)) {
  return {.table = 0,
          .list = 1,
          .applies = applies,
          .ids = [](const Node& node) { return Value(node.inputs[1]); },
          .redirect =
              [](Node& node, const Value& rows, const Value& positions) {
                node.inputs[0] = rows.output();
                node.inputs[1] = positions.output();
              }};
}

}  // namespace runnel::internal
