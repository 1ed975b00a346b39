#pragma once

#include "options.h"
#include "runnel/core/graph.h"
#include "survey.h"

namespace classify {

struct Examples {
  runnel::Value features;  // float32, of shape (rows, width).
  runnel::Value labels;    // int32, of shape (rows).
};

struct Model {
  /// The next shuffled batch of training rows.
  Examples batch;
  /// What `loss` and `train` read: `batch` itself or, with --feed, placeholders.
  Examples inputs;
  runnel::Value loss;
  runnel::Value train;

  // For the next few test rows. After the last, a run fails with OUT_OF_RANGE.
  runnel::Value test_labels;
  runnel::Value test_predictions;
  runnel::Value test_loss;  // Their sum.
};

/// The survey and the test rows must outlive the graph.
Model build_model(runnel::Graph& graph, const Survey& survey, const RowSubset& test_rows,
                  const Options& options);

}  // namespace classify
