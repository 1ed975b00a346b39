// Makes docs/ops.md from the op lists, and checks that the file is current. Also checks the table
// of signatures against the ops.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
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
  for (const auto& [op, lowering] : all_lowerings()) EXPECT_NE(find_signature(op), nullptr) << op;
}

bool is_listed_as_harmless(std::string_view op, std::string_view attribute) {
  static const std::string list = read_file("tests/io/harmless_attributes.txt");
  for (const auto line : absl::StrSplit(list, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, " | ");
    if (fields.size() != 3 || fields[0] != attribute || fields[2].empty()) continue;
    const std::set<std::string> ops = absl::StrSplit(fields[1], ' ');
    if (ops.contains("*") || ops.contains(std::string(op))) return true;
  }
  return false;
}

// The loader itself reads the attributes that give an argument's length or dtypes.
bool describes_an_argument(const OpSignature& signature, std::string_view attribute) {
  for (const auto* arguments : {&signature.inputs, &signature.outputs}) {
    for (const OpSignature::Argument& one : *arguments) {
      if (attribute == one.type_attr || attribute == one.count_attr || attribute == one.list_attr) {
        return true;
      }
    }
  }
  return false;
}

// The names under which a node of this op is built.
std::vector<std::string> spellings_of(std::string_view op) {
  for (const std::string_view prefix : {"Ref", "Stateful", "Stateless"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  if (op.starts_with("BatchMatMul")) return {"BatchMatMulV2"};
  return {std::string(op), to_string("Resource", op)};
}

// An attribute counts as read if a source that names its op also looks it up.
TEST(Attributes, AreReadOrListedAsHarmless) {
  std::vector<std::string> sources;
  for (const char* folder : {"io/import", "ops", "training"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".cc") sources.push_back(read_file(entry.path()));
    }
  }
  const auto is_read = [&](std::string_view op, std::string_view attribute) {
    for (const std::string& source : sources) {
      const bool is_for_keys = attribute.starts_with("seed") && absl::StrContains(source, "Keys ");
      if (!is_for_keys && !absl::StrContains(source, to_string('"', attribute, '"'))) continue;
      for (const std::string& name : spellings_of(op)) {
        if (absl::StrContains(source, '"' + name + '"')) return true;
      }
    }
    return false;
  };
  for (const auto& [op, signature] : op_signatures()) {
    for (const OpSignature::Attribute& attribute : signature.attributes) {
      if (describes_an_argument(signature, attribute.name)) continue;
      EXPECT_TRUE(is_read(op, attribute.name) || is_listed_as_harmless(op, attribute.name))
          << op << " " << attribute.name;
    }
  }
}

}  // namespace
}  // namespace runnel::internal
