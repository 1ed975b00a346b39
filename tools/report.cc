#include "runnel/tools/report.h"

#include <nlohmann/json.hpp>

namespace runnel::tools {
namespace {

using Json = nlohmann::ordered_json;
using Conversion = GradientReport::Conversion;

// A loaded graph's nodes have no source lines.
Json json_of(const Node* node) {
  if (node == nullptr) return nullptr;
  return {{"op", node->op->name}, {"name", node->name}};
}

Json json_of(const std::vector<const Node*>& nodes) {
  Json list = Json::array();
  for (const Node* node : nodes) list.push_back(json_of(node));
  return list;
}

Json json_of(const std::optional<GradientCost>& cost) {
  if (!cost) return nullptr;
  return {{"times", cost->times},
          {"rows", cost->rows},
          {"rows_touched", cost->rows_touched},
          {"sparse_bytes", cost->sparse_bytes},
          {"dense_bytes", cost->dense_bytes}};
}

const char* name_of(Conversion::Cause cause) {
  if (cause == Conversion::Cause::op) return "op";
  return cause == Conversion::Cause::dense_term ? "dense_term" : "loop_variable";
}

Json json_of(const Conversion& conversion) {
  return {{"value", conversion.value.name()},
          {"gathers", json_of(conversion.gathers)},
          {"passed", json_of(conversion.passed)},
          {"forced_by", json_of(conversion.forced_by)},
          {"cause", name_of(conversion.cause)},
          {"warns", conversion.warns},
          {"why_unknown", conversion.why_unknown.empty() ? Json() : Json(conversion.why_unknown)},
          {"fix", conversion.fix},
          {"cost", json_of(conversion.cost)}};
}

Json json_of(const std::vector<SparsityAudit::Cost>& costs) {
  Json list = Json::array();
  for (const SparsityAudit::Cost& cost : costs) {
    list.push_back({{"op", cost.op->name},
                    {"type", cost.op->op->name},
                    {"phase", to_string(cost.phase)},
                    {"cause", cost.cause},
                    {"bytes", cost.bytes},
                    {"seconds", cost.seconds},
                    {"fix", cost.fix},
                    {"fix_changes_model", cost.fix_changes_model}});
  }
  return list;
}

std::string text_of(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string audit_to_json(const SparsityAudit& audit) {
  Json tables = Json::array();
  for (const SparsityAudit::Table& table : audit.tables) {
    tables.push_back({{"name", table.name},
                      {"rows", table.rows},
                      {"rows_touched", table.rows_touched},
                      {"costs", json_of(table.costs)}});
  }
  Json loops = Json::array();
  for (const SparsityAudit::Loop& loop : audit.loops) {
    loops.push_back({{"name", loop.op->name}, {"costs", json_of(loop.costs)}});
  }
  return text_of({{"tables", tables}, {"loops", loops}});
}

std::string report_to_json(const GradientReport& report, const std::vector<std::string>& names) {
  Json sources = Json::array();
  for (size_t i = 0; i < names.size(); ++i) {
    const GradientReport::Source& source = report.sources[i];
    const char* kind = source.gradient.is_slices() ? "sparse" : "dense";
    sources.push_back({{"name", names[i]},
                       {"gradient", source.gradient ? kind : "none"},
                       {"blocked_by", json_of(source.blocked_by)},
                       {"made_dense_by", json_of(source.made_dense_by)},
                       {"fix", source.fix.empty() ? Json() : Json(source.fix)},
                       {"cost", json_of(source.cost)}});
  }
  Json conversions = Json::array();
  for (const Conversion& conversion : report.conversions) {
    conversions.push_back(json_of(conversion));
  }
  return text_of({{"sources", sources}, {"conversions", conversions}});
}

}  // namespace runnel::tools
