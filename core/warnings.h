#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runnel/core/error.h"

namespace runnel {

class Graph;

/// Something that works, but is probably not what was meant.
struct Warning {
  enum class Kind {
    dense_gradient_of_unknown_shape,
    large_dense_gradient,
    impossible_ctc_label,
    long_wait_for_queue,
    missing_custom_gradient,
    restored_by_name,
    probabilities_as_logits,
    bool_value_tested,
  };

  Kind kind;
  std::string message;
  /// The user's line that built the op concerned.
  SourceLine line;
};

/// See `Graph::on_warning`. A graph calls one handler at a time, perhaps from a session's threads.
using WarningHandler = std::function<void(const Warning&)>;

/// Writes the warning to standard error. This is the default.
void log_warning(const Warning& warning);
void ignore_warning(const Warning& warning);
/// Throws a FAILED_PRECONDITION `Error`; during a run, that becomes the run's status.
void throw_warning(const Warning& warning);

/// Collects a graph's warnings, in place of its handlers, for as long as it lives. The graph must
/// outlive it. Read the warnings while no run is under way.
class WarningCapture {
 public:
  explicit WarningCapture(Graph& graph);
  WarningCapture(const WarningCapture&) = delete;
  WarningCapture& operator=(const WarningCapture&) = delete;
  ~WarningCapture();

  const std::vector<Warning>& warnings() const { return warnings_; }

 private:
  Graph& graph_;
  std::vector<Warning> warnings_;
  std::vector<Warning>* outer_;
};

}  // namespace runnel
