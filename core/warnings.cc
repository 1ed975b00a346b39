#include "runnel/core/warnings.h"

#include <iostream>

#include "runnel/core/graph_state.h"
#include "runnel/core/resources.h"
#include "runnel/platform/printable.h"

namespace runnel {

void log_warning(const Warning& warning) {
  std::cerr << "Warning: " + internal::printable_lines(warning.message) + '\n';
}

void ignore_warning(const Warning& /*warning*/) {}

void throw_warning(const Warning& warning) {
  fail_with(absl::StatusCode::kFailedPrecondition, warning.message);
}

WarningCapture::WarningCapture(Graph& graph)
    : graph_(graph), outer_(Access::state(graph).warnings.capture_into(&warnings_)) {}

WarningCapture::~WarningCapture() { Access::state(graph_).warnings.capture_into(outer_); }

void Resources::warn(const Node& node, Warning::Kind kind, const std::string& message) const {
  on_warning_(
      {kind, to_string(message, "\n  in ", node.label(), ", built at ", node.line), node.line});
}

namespace internal {

void WarningRouter::set_handler(std::optional<Warning::Kind> kind, WarningHandler handler) {
  if (!handler) handler = ignore_warning;
  const std::lock_guard guard(mutex_);
  if (kind) {
    by_kind_[*kind] = std::move(handler);
  } else {
    by_kind_.clear();
    handler_ = std::move(handler);
  }
}

std::vector<Warning>* WarningRouter::capture_into(std::vector<Warning>* warnings) {
  const std::lock_guard guard(mutex_);
  return std::exchange(captured_, warnings);
}

void WarningRouter::report(const Warning& warning) {
  const std::lock_guard guard(mutex_);
  if (captured_ != nullptr) return captured_->push_back(warning);
  const auto special = by_kind_.find(warning.kind);
  // A copy, as a handler may replace itself.
  const WarningHandler handler = special != by_kind_.end() ? special->second : handler_;
  handler(warning);
}

}  // namespace internal
}  // namespace runnel
