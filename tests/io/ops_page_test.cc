// Makes docs/ops.md from the op lists, and checks that the file is current.
#include <gtest/gtest.h>

#include <cstdlib>

#include "runnel/io/files.h"
#include "runnel/io/import/scope.h"

namespace runnel::internal {
namespace {

constexpr const char* kPath = "docs/ops.md";

constexpr const char* kIntroduction = R"(# Ops

These are the TensorFlow ops that a loaded graph may use, on the dtypes float32, float64, int32,
int64, uint8, bool and string, at ranks up to 8. [formats.md](formats.md) says what happens to any
other op.

This page is generated from the op lists: `RUNNEL_UPDATE_DOCS=1 ctest --test-dir build -R ops_page`.
)";

// A paragraph of names, wrapped.
std::string listed(const std::vector<std::string_view>& names) {
  std::string text;
  size_t column = 0;
  for (const std::string_view name : names) {
    const std::string word = to_string('`', name, name == names.back() ? "`" : "`,");
    if (column > 0) text += column + word.size() >= 100 ? '\n' : ' ';
    column = (text.ends_with('\n') ? 0 : column + 1) + word.size();
    text += word;
  }
  return text + '\n';
}

std::string make_page() {
  std::vector<std::string_view> structural, lowered, differentiable, constant, effects, other;
  for (const auto& [name, signature] : op_signatures()) {
    const OpDef* op = find_op(name);
    if (is_structural(name) && op == nullptr) {
      structural.push_back(name);
    } else if (op == nullptr) {
      EXPECT_NE(find_lowering(name), nullptr) << name << " has a signature, but cannot be loaded";
      lowered.push_back(name);
    } else if (op->effect == Effect::writes) {
      effects.push_back(name);
    } else {
      (op->gradient == nullptr       ? other
       : op->gradient == no_gradient ? constant
                                     : differentiable)
          .push_back(name);
    }
  }
  std::string page = kIntroduction;
  const auto add = [&](const char* title, const char* about, const auto& names) {
    page += to_string("\n## ", title, " (", names.size(), ")\n\n", about, "\n\n", listed(names));
  };
  add("Ops with a gradient", "`gradients` differentiates these by their float inputs.",
      differentiable);
  add("Ops that count as constants", "No gradient passes through these.", constant);
  add("Ops with no gradient rule",
      "These have no float input or no float result, or else differentiating through them is an "
      "error.",
      other);
  add("Ops that write", "These change a variable, or assert.", effects);
  add("Ops that are built from others",
      "Loading replaces these with the ops above, or with TensorArray's, whose gradients they then "
      "have.",
      lowered);
  add("Control flow", "These become `while_loop` and `cond`. A call is replaced by its function.",
      structural);
  return page;
}

TEST(OpsPage, IsCurrent) {
  const std::string page = make_page();
  if (std::getenv("RUNNEL_UPDATE_DOCS") != nullptr) replace_file(kPath, page);
  EXPECT_TRUE(read_file(kPath) == page) << kPath << " is out of date. It says how to update it.";
}

TEST(OpsPage, EveryOpAndLoweringHasASignature) {
  for (const OpDef* op : all_ops()) {
    // This one is Runnel's own.
    if (op->name == "StridedSliceAdd") continue;
    EXPECT_NE(find_signature(op->name), nullptr) << op->name;
  }
  for (const Lowerings family :
       {tensor_lowerings(), math_lowerings(), variable_lowerings(), array_lowerings()}) {
    for (const Lowering& lowering : family) {
      EXPECT_NE(find_signature(lowering.op), nullptr) << lowering.op;
    }
  }
}

}  // namespace
}  // namespace runnel::internal
