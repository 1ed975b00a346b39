// The forward-backward algorithm of Graves et al. (2006). An alignment moves through states, which
// are the labels with a blank before, between and after them. A frame's states are computed a
// register at a time, as logarithms relative to the likeliest, so long inputs keep their precision.
#include <cmath>

#include "runnel/core/elements.h"
#include "runnel/kernels/ctc/ctc.h"
#include "runnel/kernels/pacer.h"
#include "runnel/kernels/simd/log_space.h"

namespace runnel::kernels {
namespace {

/// Where each item's labels start among the entries, and where the last item's end.
Tensor label_starts(const Device& device, const Tensor& indices, const Tensor& values,
                    int64_t batch) {
  if (indices.rank() != 2 || indices.dim(1) != 2 || values.shape() != Shape{indices.dim(0)}) {
    fail("The labels must be a sparse matrix, but their indices have shape ", indices.shape(),
         " and their values ", values.shape(), ".");
  }
  Tensor starts = device.allocate(int64, {batch + 1});
  std::pair<int64_t, int64_t> previous = {-1, -1};
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::pair at = {index_at(indices, 2 * i), index_at(indices, 2 * i + 1)};
    if (at.first < 0 || at.first >= batch || at.second < 0) {
      fail("The labels' index ", format_values(indices.row(i)), " is out of bounds for a batch of ",
           batch, ".");
    }
    if (at <= previous) {
      fail("The labels' index ", format_values(indices.row(i)), " is repeated or out of order. ",
           "Use sparse_reorder to sort them.");
    }
    std::fill_n(starts.mutable_data<int64_t>() + previous.first + 1, at.first - previous.first, i);
    previous = at;
  }
  std::fill_n(starts.mutable_data<int64_t>() + previous.first + 1, batch - previous.first,
              values.size());
  return starts;
}

/// The class of each state, for the labels `values[first:last]` of `item`.
Tensor states_of(const Device& device, const Tensor& values, int64_t first, int64_t last,
                 int32_t blank, bool collapse_repeated, int64_t item) {
  Tensor states = device.allocate(int32, {2 * (last - first) + 1});
  auto* classes = states.mutable_data<int32_t>();
  int64_t count = 0;
  classes[count++] = blank;
  for (int64_t i = first; i < last; ++i) {
    const int64_t label = index_at(values, i);
    if (label < 0) fail("Labels must not be negative, but batch item ", item, " has ", label, ".");
    if (label >= blank) continue;  // Padding.
    if (i > first && index_at(values, i - 1) >= blank) {
      fail("Saw a non-null label following a null label in batch item ", item, ": ", label,
           " follows ", index_at(values, i - 1), ", which is the blank or beyond the ", blank + 1,
           " classes.");
    }
    if (collapse_repeated && i > first && label == index_at(values, i - 1)) continue;
    classes[count++] = static_cast<int32_t>(label);
    classes[count++] = blank;
  }
  return states.rows(0, count);
}

/// One item's frames, which lie `stride` apart in the logits and in the gradient.
template <class T>
struct Frames {
  const T* logits;
  T* gradient;
  int64_t count;
  int64_t classes;
  int64_t stride;
};

template <class T>
class Lattice {
 public:
  Lattice(const Device& device, const Frames<T>& frames, std::span<const int32_t> states,
          bool merge_repeated)
      : device_(device),
        frames_(frames),
        states_(states),
        width_(whole_lanes<T>(std::ssize(states))),
        rows_(device.allocate(dtype_of<T>, {2 * frames.count + kOtherRows, width_ + kMargin})) {
    serial_for(device, rows_.size(), [&](int64_t first, int64_t last) {
      std::fill(row(0) + first, row(0) + last, kLogZero<T>);
    });
    for (size_t s = 0; s < states.size(); ++s) {
      const bool is_label = s % 2 == 1;
      if (merge_repeated || !is_label) row(kStay)[s] = 0;
      if (is_label && s > 1 && !(merge_repeated && states[s] == states[s - 2])) row(kSkip)[s] = 0;
    }
  }

  /// Returns the loss, and writes the gradient: the softmax, less each class's share of the
  /// alignments if there are any.
  T solve() {
    if (!write_softmax()) return std::numeric_limits<T>::quiet_NaN();
    const double log_probability = forward();
    if (log_probability > kLogZero<double>) backward();
    // Rounding can take a probability near 1 above it.
    return log_probability >= 0 ? 0 : static_cast<T>(-log_probability);
  }

 private:
  // Rows are parted by impossible states, so that a state's neighbours can always be read.
  static constexpr int64_t kMargin = 32 / sizeof(T);
  // After a first row that is only margin: the log-weights of staying in a state and of reaching it
  // from two states before, then a row for the backward pass. Each frame has two more.
  enum Row { kStay = 1, kSkip, kBeta, kOtherRows };

  T* row(int64_t index) { return rows_.mutable_data<T>() + index * (width_ + kMargin); }
  T* emissions(int64_t t) { return row(kOtherRows + 2 * t); }
  T* alpha(int64_t t) { return row(kOtherRows + 2 * t + 1); }

  /// Also fills in the log-probability of each state's class. False if a frame has no softmax.
  bool write_softmax() {
    bool is_valid = true;
    for (int64_t t = 0; t < frames_.count; ++t) {
      device_.stop_if_interrupted();
      const T* const logits = frames_.logits + t * frames_.stride;
      T* const gradient = frames_.gradient + t * frames_.stride;
      const auto [top, sum] = math_.softmax(logits, gradient, frames_.classes);
      const auto log_sum = static_cast<T>(std::log(sum));
      T* const emitted = emissions(t);
      for (size_t s = 0; s < states_.size(); ++s) emitted[s] = logits[states_[s]] - top - log_sum;
      is_valid = is_valid && !std::isnan(sum);
    }
    return is_valid;
  }

  Transitions<T> transitions() { return {row(kStay), row(kSkip), width_}; }

  /// alpha(t)[s] is for the alignments of the frames up to t that end in state s.
  double forward() {
    std::copy_n(emissions(0), 2, alpha(0));
    double scale = math_.rescale(alpha(0), width_);
    for (int64_t t = 1; t < frames_.count; ++t) {
      device_.stop_if_interrupted();
      scale += math_.forward(transitions(), alpha(t - 1), emissions(t), alpha(t));
    }
    const T* const end = alpha(frames_.count - 1) + states_.size();
    const double high = std::max(end[-1], end[-2]), low = std::min(end[-1], end[-2]);
    return scale + high + (low > kLogZero<double> ? std::log1p(std::exp(low - high)) : 0);
  }

  /// beta[s] is for the alignments of the frames after t that follow state s.
  void backward() {
    T* const beta = row(kBeta);
    const int64_t count = std::ssize(states_);
    std::fill(beta + std::max<int64_t>(count - 2, 0), beta + count, T{0});
    for (int64_t t = frames_.count - 1; t >= 0; --t) {
      device_.stop_if_interrupted();
      math_.backward(transitions(), alpha(t), emissions(t), beta);
      const T* const shares = alpha(t);
      T* const gradient = frames_.gradient + t * frames_.stride;
      T blank_share = shares[0];
      for (int64_t s = 1; s < count; s += 2) {
        gradient[states_[s]] -= shares[s];
        blank_share += shares[s + 1];
      }
      gradient[states_[0]] -= blank_share;
    }
  }

  const LogSpace<T>& math_ = simd_kernels<LogSpace<T>>();
  const Device& device_;
  Frames<T> frames_;
  std::span<const int32_t> states_;
  int64_t width_;
  Tensor rows_;
};

}  // namespace

CtcLoss ctc_loss(const Device& device, const Tensor& logits, const Tensor& label_indices,
                 const Tensor& label_values, const Tensor& lengths, CtcLossSettings settings) {
  check_ctc_inputs(logits, lengths, absl::StatusCode::kInvalidArgument);
  require_index(label_indices.dtype());
  require_index(label_values.dtype());
  const int64_t batch = logits.dim(1);
  const int64_t classes = logits.dim(2);
  const Tensor starts = label_starts(device, label_indices, label_values, batch);
  CtcLoss result = {device.zeros(logits.dtype(), {batch}),
                    device.zeros(logits.dtype(), logits.shape())};

  const auto solve_item = [&](int64_t item) {
    const int64_t length = index_at(lengths, item);
    const int64_t first = index_at(starts, item);
    const int64_t last = index_at(starts, item + 1);
    if (length < 0) fail("sequence_length[", item, "] is ", length, ", which is negative.");
    const Tensor states =
        states_of(device, label_values, first, last, static_cast<int32_t>(classes - 1),
                  settings.collapse_repeated, item);
    // As in TensorFlow, padding and collapsed labels count here.
    if (last - first > length && !settings.ignore_longer_outputs) {
      fail("Not enough time for target transition sequence (required: ", last - first,
           ", available: ", length, ") in batch item ", item,
           ". Set ignore_longer_outputs_than_inputs to count such items as zero.");
    }
    if (last - first > length || length == 0) return;
    dispatch_float(logits.dtype(), [&]<class T>() {
      const Frames<T> frames = {logits.data<T>() + item * classes,
                                result.gradient.mutable_data<T>() + item * classes, length, classes,
                                batch * classes};
      Lattice<T> lattice(device, frames, states.values<int32_t>(), settings.merge_repeated);
      result.loss.mutable_data<T>()[item] = lattice.solve();
    });
  };
  const int64_t cost = 4 * logits.dim(0) * (classes + 8 * label_values.size() / batch);
  device.parallel_for(batch, cost, [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) solve_item(item);
  });
  return result;
}

}  // namespace runnel::kernels
