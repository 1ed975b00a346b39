// The C++ meaning of tests on values. ops/math/logic.cc has their meaning in a graph.
#include "runnel/core/graph_state.h"

namespace runnel {
namespace {

bool is_bool_tensor(const Value& value) { return value.is_dense() && value.dtype() == boolean; }

}  // namespace

void Value::warn_if_bool() const {
  if (!is_bool_tensor(*this)) return;
  const Node& node = *output().node;
  Access::state(graph()).warnings.report(
      {Warning::Kind::bool_value_tested,
       to_string(*this, " is tested as a C++ bool. That asks only whether it is None, and ignores ",
                 "its data, which is not known until a run.\n  Fix: choose by the data with where ",
                 "or cond, join it to a C++ bool with & or |, or ask has_value().\n  in ",
                 node.label(), ", built at ", node.line),
       node.line});
}

LogicalExpression::LogicalExpression(const Value& value)
    : form_(Form::value), truth_(value.has_value()), value_(value) {}

LogicalExpression::LogicalExpression(Form form, bool truth, std::vector<LogicalExpression> terms)
    : form_(form), truth_(truth), terms_(std::move(terms)) {}

LogicalExpression::LogicalExpression(const LogicalExpression&) = default;
LogicalExpression& LogicalExpression::operator=(const LogicalExpression&) = default;
LogicalExpression::~LogicalExpression() = default;

LogicalExpression& LogicalExpression::operator=(bool truth) {
  return *this = LogicalExpression(Form::literal, truth, {});
}

LogicalExpression LogicalExpression::operator~() const {
  return {Form::negation, !truth_, {*this}};
}

LogicalExpression operator&(const LogicalExpression& a, const LogicalExpression& b) {
  return {LogicalExpression::Form::conjunction, a.truth_ && b.truth_, {a, b}};
}

LogicalExpression operator|(const LogicalExpression& a, const LogicalExpression& b) {
  return {LogicalExpression::Form::disjunction, a.truth_ || b.truth_, {a, b}};
}

bool LogicalExpression::warn_of_first_bool() const {
  value_.warn_if_bool();
  return is_bool_tensor(value_) ||
         std::any_of(terms_.begin(), terms_.end(),
                     [](const LogicalExpression& term) { return term.warn_of_first_bool(); });
}

std::ostream& operator<<(std::ostream& out, const LogicalExpression& expression) {
  expression.warn_of_first_bool();
  return out << expression.truth_;
}

}  // namespace runnel
