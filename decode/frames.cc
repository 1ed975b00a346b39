#include "runnel/decode/frames.h"

#include "absl/algorithm/container.h"
#include "runnel/core/dispatch.h"

namespace runnel::decoding::internal {

void require_within(const char* name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail(name, " must be from ", least, " to ", most, ", but it is ", value, ".");
}

Frames::Frames(const Tensor& logits, const Labels& labels) : logits_(logits), labels_(labels) {
  if (!is_float(logits.dtype()) || (logits.rank() != 2 && logits.rank() != 3) ||
      logits.dim(-1) != std::ssize(labels.roles)) {
    fail("The logits must be floats of shape (frames, classes) or (frames, batch, classes), with ",
         "the alphabet's ", labels.roles.size(), " classes, but they are ", logits.dtype(),
         " of shape ", logits.shape(), ".");
  }
}

void Frames::require_one_item() const {
  if (batch() == 1) return;
  fail("Expected the logits of one item, but their shape is ", logits_.shape(),
       ". Their axes are frames, batch and classes.");
}

void Frames::copy(int64_t frame, int64_t item, std::vector<double>& values) const {
  const int64_t classes = std::ssize(labels_.roles);
  dispatch_float(logits_.dtype(), [&]<class T>() {
    const T* const row = logits_.data<T>() + (frame * batch() + item) * classes;
    values.assign(row, row + classes);
  });
}

void Frames::read(int64_t frame, int64_t item, int64_t number,
                  std::vector<double>& emissions) const {
  constexpr double kFloor = -1e4;
  copy(frame, item, emissions);
  const double top = *absl::c_max_element(emissions);
  double sum = 0;
  for (double& each : emissions) sum += std::exp(each -= top);
  if (std::isnan(sum)) {
    fail("Frame ", number, batch() > 1 ? to_string(" of batch item ", item) : "",
         " has a logit that is NaN or infinity, or none above minus infinity.");
  }
  const double log_sum = std::log(sum);
  double blank = kLogZero;
  for (size_t label = 0; label < emissions.size(); ++label) {
    emissions[label] = std::max(emissions[label] - log_sum, kFloor);
    if (labels_.roles[label] == Labels::Role::blank) blank = log_add(blank, emissions[label]);
  }
  emissions[labels_.blank] = std::min(blank, 0.0);
}

void Frames::warn_of_probabilities(const WarningHandler& handler) const {
  if (logits_.size() == 0 || !handler) return;
  std::vector<double> values;
  copy(0, 0, values);
  if (*absl::c_min_element(values) >= 0 && std::abs(absl::c_accumulate(values, 0.0) - 1) < 0.01) {
    handler({Warning::Kind::probabilities_as_logits,
             "The logits look like probabilities: the first frame has none below 0, and adds up to "
             "1. Give their logarithms, or the model's output before its softmax.",
             {}});
  }
}

}  // namespace runnel::decoding::internal
