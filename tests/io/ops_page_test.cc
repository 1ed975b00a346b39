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
#include "runnel/io/ops/registry.h"

namespace runnel::internal {
namespace {

constexpr const char* kPath = "docs/ops.md";

constexpr const char* kIntroduction = R"(# Ops

These are the TensorFlow ops that a loaded graph may use, on the dtypes float32, float64, int32,
int64, uint8, bool and string, at ranks up to 8. [formats.md](formats.md) says what happens to any
other op.

This page is generated from the op lists: `RUNNEL_UPDATE_DOCS=1 ctest --test-dir build -R ops_page`.
)";

constexpr const char* kLegend = R"(
| Kind | Meaning |
| --- | --- |
| gradient | `gradients` differentiates it by its float inputs. |
| constant | No gradient passes through it. |
| no rule | It has no float input or no float result, or else differentiating through it is an error. |
| writes | It changes a variable or a table, or asserts. |
| composed | Loading replaces it with other ops, whose gradients it then has. |
| control flow | It becomes `while_loop` or `cond`. A call is replaced by its function. |
)";

std::string_view kind_of(std::string_view name) {
  const OpDef* op = find_op(name);
  if (op == nullptr) {
    if (is_structural(name)) return "control flow";
    EXPECT_NE(find_lowering(name), nullptr) << name << " has a signature, but cannot be loaded";
    return "composed";
  }
  if (op->effect == Effect::writes) return "writes";
  if (op->gradient == nullptr) return "no rule";
  return op->gradient == no_gradient ? "constant" : "gradient";
}

std::string make_page() {
  std::string page = to_string(kIntroduction, kLegend, "\n## All ", op_signatures().size(),
                               " ops\n\n| Op | Kind |\n| --- | --- |\n");
  for (const auto& [name, signature] : op_signatures()) {
    page += to_string("| `", name, "` | ", kind_of(name), " |\n");
  }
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
  if (op.starts_with("DepthwiseConv2d")) return {"Conv2D"};
  if (op.starts_with("Parse")) return {std::string(op), "ParseExampleV2"};
  if (op == "Multinomial") return {"RandomUniform"};
  return {std::string(op), to_string("Resource", op)};
}

// An attribute counts as read if a source that names its op also looks it up.
TEST(Attributes, AreReadOrListedAsHarmless) {
  std::vector<std::string> sources;
  for (const char* folder : {"io/import", "io/ops", "ops", "training"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".cc") sources.push_back(read_file(entry.path()));
    }
  }
  const auto is_read = [&](std::string_view op, std::string_view attribute) {
    // A sequence's context and lists are read by one function, which takes their prefixes.
    if (attribute.ends_with("_dense_shapes")) attribute = "dense_shapes";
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
