// The methods of PredictionService that run a model, from message to message. They throw on a
// refusal.
#pragma once

#include "runnel/tools/serve/servable.h"
#include "runnel/tools/serve/service.h"

namespace runnel::tools {

/// The answers of one version, within one request's limits. The model that a request names is
/// only repeated in its reply.
struct Inference {
  proto::PredictResponse predict(const proto::PredictRequest& request) const;
  proto::ClassificationResponse classify(const proto::ExamplesRequest& request) const;
  proto::RegressionResponse regress(const proto::ExamplesRequest& request) const;
  proto::MultiInferenceResponse run_tasks(const proto::MultiInferenceRequest& request) const;

  const Servable& servable;
  const Limits& limits;
  const RunOptions& options;
  /// Whether numbers are sent as tensor_content. Many clients read only the typed fields.
  bool packs_outputs = false;
};

}  // namespace runnel::tools
