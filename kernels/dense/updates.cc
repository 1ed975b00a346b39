// The loops here are plain enough for the compiler to vectorise. They use only correctly rounded
// operations, so vector and scalar code give the same bits.
#include "runnel/kernels/dense/updates.h"

#include <cmath>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/grouping.h"
#include "runnel/kernels/levels.h"

namespace runnel::kernels {
namespace {

constexpr int64_t kCostOfElement = 4;
constexpr size_t kRowsAhead = 8;
constexpr int64_t kElementsInShare = 16384;

// An update, with its settings in the variable's type.
template <class T>
class Updater {
 public:
  explicit Updater(const Update& update) : update_(update) {
    std::copy(update.settings.begin(), update.settings.end(), settings_.begin());
  }

  // Updates `count` elements of the targets, from `offset` on.
  void apply(int64_t offset, const T* grad, int64_t count) const {
    const auto at = [&](int i) { return update_.targets[i]->template mutable_data<T>() + offset; };
    switch (update_.rule) {
      case UpdateRule::gradient_descent:
        return descend(at(0), grad, count);
      case UpdateRule::momentum:
        return momentum(at(0), at(1), grad, count);
      case UpdateRule::adagrad:
        return adagrad(at(0), at(1), grad, count);
      case UpdateRule::rms_prop:
        return rms_prop<false>(at(0), nullptr, at(1), at(2), grad, count);
      case UpdateRule::centered_rms_prop:
        return rms_prop<true>(at(0), at(1), at(2), at(3), grad, count);
      case UpdateRule::adam:
        return adam(at(0), at(1), at(2), grad, count);
      case UpdateRule::ftrl:
        return ftrl(at(0), at(1), at(2), grad, count, 0, settings_[3]);
      case UpdateRule::shrinking_ftrl:
        return ftrl(at(0), at(1), at(2), grad, count, settings_[3], settings_[4]);
    }
  }

  // Always inlined, as GCC drops a call that does nothing but prefetch.
  [[gnu::always_inline]] void prefetch(int64_t offset, int64_t count) const {
    for (const Tensor* target : update_.targets) {
      if (target == nullptr) break;
      prefetch_row(target->data() + offset * sizeof(T), count * sizeof(T));
    }
  }

 private:
  void descend(T* __restrict x, const T* grad, int64_t count) const {
    const T rate = settings_[0];
    for (int64_t i = 0; i < count; ++i) x[i] -= grad[i] * rate;
  }

  void momentum(T* __restrict x, T* __restrict velocity, const T* grad, int64_t count) const {
    const T rate = settings_[0], kept = settings_[1];
    const bool nesterov = update_.use_nesterov;
    for (int64_t i = 0; i < count; ++i) {
      velocity[i] = velocity[i] * kept + grad[i];
      x[i] -= (nesterov ? velocity[i] * kept + grad[i] : velocity[i]) * rate;
    }
  }

  void adagrad(T* __restrict x, T* __restrict squares, const T* grad, int64_t count) const {
    const T rate = settings_[0];
    const bool accumulate = update_.update_slots;
    for (int64_t i = 0; i < count; ++i) {
      if (accumulate) squares[i] += grad[i] * grad[i];
      x[i] -= grad[i] * rate / std::sqrt(squares[i]);
    }
  }

  template <bool centered>
  void rms_prop(T* __restrict x, T* __restrict mean, T* __restrict square, T* __restrict velocity,
                const T* grad, int64_t count) const {
    const T rate = settings_[0], fresh = 1 - settings_[1];
    const T kept = settings_[2], epsilon = settings_[3];
    for (int64_t i = 0; i < count; ++i) {
      square[i] += (grad[i] * grad[i] - square[i]) * fresh;
      T variance = square[i];
      if constexpr (centered) {
        mean[i] += (grad[i] - mean[i]) * fresh;
        variance -= mean[i] * mean[i];
      }
      velocity[i] = velocity[i] * kept + grad[i] * rate / std::sqrt(variance + epsilon);
      x[i] -= velocity[i];
    }
  }

  void adam(T* __restrict x, T* __restrict mean, T* __restrict square, const T* grad,
            int64_t count) const {
    const auto [beta1_power, beta2_power, rate, beta1, beta2, epsilon] = settings_;
    const T step = rate * std::sqrt(1 - beta2_power) / (1 - beta1_power);
    const bool nesterov = update_.use_nesterov;
    for (int64_t i = 0; i < count; ++i) {
      mean[i] += (grad[i] - mean[i]) * (1 - beta1);
      square[i] += (grad[i] * grad[i] - square[i]) * (1 - beta2);
      const T direction = nesterov ? grad[i] * (1 - beta1) + mean[i] * beta1 : mean[i];
      x[i] -= direction * step / (std::sqrt(square[i]) + epsilon);
    }
  }

  void ftrl(T* __restrict x, T* __restrict squares, T* __restrict linear, const T* grad,
            int64_t count, T shrinkage, T power) const {
    const T scale = update_.multiply_linear_by_lr ? settings_[0] : 1;
    const T rate = update_.multiply_linear_by_lr ? 1 : settings_[0];
    const T l1 = settings_[1] * scale, l2 = settings_[2] * scale;
    const auto update_all = [&](auto root) {
      for (int64_t i = 0; i < count; ++i) {
        const T before = root(squares[i]);
        squares[i] += grad[i] * grad[i];
        const T after = root(squares[i]);
        linear[i] += (grad[i] + 2 * shrinkage * x[i]) * scale - (after - before) / rate * x[i];
        const T excess = std::copysign(l1, linear[i]) - linear[i];
        x[i] = std::abs(linear[i]) <= l1 ? 0 : excess / (after / rate + 2 * l2);
      }
    };
    if (power == T{-0.5}) return update_all([](T sum) { return std::sqrt(sum); });
    update_all([power](T sum) { return std::pow(sum, -power); });
  }

  const Update& update_;
  std::array<T, 6> settings_;
};

}  // namespace

void apply_update(const Device& device, const Update& update, const Tensor& grad) {
  dispatch_float(grad.dtype(), [&]<class T>() {
    const Updater<T> updater(update);
    device.parallel_for(grad.size(), kCostOfElement, [&](int64_t first, int64_t last) {
      vectorised([&] { updater.apply(first, grad.data<T>() + first, last - first); });
    });
  });
}

void apply_sparse_update(const Device& device, const Update& update, const Tensor& grad,
                         const Tensor& indices) {
  check_indices(indices, update.targets[0]->dim(0));
  if (grad.size() == 0) return;

  // Each row belongs to one share of the work, so that its repeats stay in order on one thread.
  const int64_t count = indices.size(), width = grad.size() / count;
  const int64_t shares = std::clamp<int64_t>(grad.size() / kElementsInShare, 1, 64);
  const Grouping by_share(device, count, shares, [&](int64_t i) {
    const uint32_t hash = static_cast<uint32_t>(index_at(indices, i)) * 0x9e3779b9;
    return hash * shares >> 32;
  });
  dispatch_float(grad.dtype(), [&]<class T>() {
    const Updater<T> updater(update);
    const int64_t cost = kCostOfElement * grad.size() / shares;
    const auto update_shares = [&](int64_t first, int64_t last) {
      for (int64_t share = first; share < last; ++share) {
        const std::span<const int64_t> listed = by_share[share];
        for (size_t i = 0; i < listed.size(); ++i) {
          if (i + kRowsAhead < listed.size()) {
            updater.prefetch(index_at(indices, listed[i + kRowsAhead]) * width, width);
          }
          updater.apply(index_at(indices, listed[i]) * width, grad.data<T>() + listed[i] * width,
                        width);
        }
      }
    };
    device.parallel_for(shares, cost, [&](int64_t first, int64_t last) {
      vectorised([&] { update_shares(first, last); });
    });
  });
}

}  // namespace runnel::kernels
