// What to do about an op that makes a table's gradient dense. The report and the audit both say it.
#pragma once

#include <string>

#include "runnel/core/node.h"

namespace runnel::internal {

inline constexpr std::string_view kPassKeepSparse =
    "Pass {.keep_sparse = true} to gradients or minimize (--keep-sparse)";

struct Advice {
  std::string fix;
  bool changes_model = false;
};

/// For an op that takes a table, and gives it a dense gradient. `has_option` is whether that
/// gradient is Runnel's to build.
Advice advice_for_use(const Node& op, bool has_option);

/// Such as `MatMul "logits" at main.cc:7`, safe to print.
std::string describe(const Node& node);

}  // namespace runnel::internal
