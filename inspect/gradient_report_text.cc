#include <ostream>

#include "runnel/inspect/audit/advice.h"
#include "runnel/inspect/format_bytes.h"
#include "runnel/inspect/gradient_report.h"
#include "runnel/ops/state/variables.h"
#include "runnel/platform/printable.h"

namespace runnel {
namespace {

using internal::describe;
using internal::format_bytes;
using Conversion = GradientReport::Conversion;

std::string describe(const GradientCost& cost, bool is_sparse) {
  if (!is_sparse) return format_bytes(cost.dense_bytes);
  return to_string(cost.rows_touched, " of ", cost.rows, " rows touched, ",
                   format_bytes(cost.sparse_bytes), " sparse, ", format_bytes(cost.dense_bytes),
                   " dense",
                   cost.times == 1 ? "" : to_string(", summed over ", cost.times, " times"));
}

void print(std::ostream& out, const GradientReport::Source& source) {
  const Value& gradient = source.gradient;
  out << "  "
      << internal::printable(is_variable(source.x) ? Variable(source.x).name() : source.x.name())
      << ": ";
  if (gradient) {
    out << (gradient.is_slices() ? "sparse" : "dense");
    if (source.cost) out << " (" << describe(*source.cost, gradient.is_slices()) << ')';
  } else if (!is_float(source.x.dtype())) {
    out << "none, as it is " << source.x.dtype();
  } else if (source.blocked_by != nullptr) {
    out << "none, blocked by " << describe(*source.blocked_by);
  } else {
    out << "none, as the result does not depend on it";
  }
  out << '\n';
  if (source.made_dense_by == nullptr) return;
  out << "    made by  " << describe(*source.made_dense_by) << "\n    fix      "
      << internal::printable(source.fix) << '\n';
}

const char* reason(Conversion::Cause cause) {
  if (cause == Conversion::Cause::dense_term) return ", which adds a dense term";
  if (cause == Conversion::Cause::loop_variable) return ", as a loop variable";
  return "";
}

void print(std::ostream& out, const Conversion& conversion) {
  out << "the gradient of " << internal::printable(conversion.value.name()) << ", of shape "
      << conversion.value.type().shape << (conversion.warns ? " (warns)\n" : " (silent)\n");
  for (const Node* node : conversion.gathers) out << "  made by    " << describe(*node) << '\n';
  for (const Node* node : conversion.passed) out << "  passed     " << describe(*node) << '\n';
  out << "  forced by  " << describe(*conversion.forced_by) << reason(conversion.cause) << '\n';
  if (!conversion.why_unknown.empty()) {
    out << "  shape      " << internal::printable(conversion.why_unknown) << '\n';
  }
  if (conversion.cost) out << "  measured   " << describe(*conversion.cost, true) << '\n';
  out << "  fix        " << internal::printable(conversion.fix) << '\n';
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradientReport& report) {
  out << "Gradients:\n";
  for (const GradientReport::Source& source : report.sources) print(out, source);
  if (report.conversions.empty()) {
    out << "\nNo IndexedSlices are made dense. That holds only until the gradients are returned: "
           "audit_sparsity (runnel audit) checks the rest of a step.\n";
  }
  for (size_t i = 0; i < report.conversions.size(); ++i) {
    out << "\nConversion " << i + 1 << ": ";
    print(out, report.conversions[i]);
  }
  return out;
}

}  // namespace runnel
