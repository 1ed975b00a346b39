#include "runnel/core/device.h"

#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/core/elements.h"
#include "runnel/core/interruption.h"
#include "runnel/platform/thread_pool.h"

namespace runnel {
namespace {

// About ten microseconds of work: much less would cost more to hand over than to do.
constexpr int64_t kCostOfTile = 32768;

}  // namespace

Tensor Device::zeros(DType dtype, const Shape& shape) const {
  Tensor tensor = allocate(dtype, shape);
  if (dtype == string) return tensor;
  const size_t size = size_of(dtype);
  parallel_for(tensor.size(), 1, [&](int64_t first, int64_t last) {
    std::memset(tensor.mutable_data() + first * size, 0, (last - first) * size);
  });
  return tensor;
}

Tensor Device::copy(const Tensor& tensor) const {
  if (!tensor.has_value()) return tensor;
  Tensor result = allocate(tensor.dtype(), tensor.shape());
  parallel_for(tensor.size(), 1, [&](int64_t first, int64_t last) {
    copy_elements(tensor, first, result, first, last - first);
  });
  return result;
}

void Device::parallel_for(int64_t count, int64_t cost,
                          absl::FunctionRef<void(int64_t, int64_t)> work) const {
  if (count <= 0) return;
  if (count <= kCostOfTile && cost <= kCostOfTile && count * cost <= kCostOfTile) {
    return work(0, count);
  }
  const int64_t per_tile = std::max<int64_t>(kCostOfTile / std::max<int64_t>(cost, 1), 1);
  const int64_t tiles = (count + per_tile - 1) / per_tile;
  const auto run_tile = [&](int64_t tile) {
    stop_if_interrupted();
    work(tile * per_tile, std::min((tile + 1) * per_tile, count));
  };
  if (threads_ != nullptr) return threads_->run(tiles, run_tile);
  for (int64_t tile = 0; tile < tiles; ++tile) run_tile(tile);
}

void Device::check_interruption() const { interruption_->check(); }

int Access::thread_count(const Device& device) {
  return device.threads_ != nullptr ? device.threads_->size() : 1;
}

bool Access::has_room(const Device& device, int64_t bytes) {
  return device.allocator_ == nullptr || device.allocator_->has_room(bytes);
}

void Access::require_room_for_text(const Device& device, double bytes) {
  if (bytes > 0 && device.allocator_ != nullptr) device.allocator_->require_room(bytes);
}

void Access::count_text(const Device& device, const Tensor& tensor) {
  Buffer* buffer = tensor.fields_.buffer;
  if (tensor.dtype() != string || buffer == nullptr || device.allocator_ == nullptr ||
      buffer->allocator != device.allocator_ || !buffer->is_unique() || buffer->text_bytes >= 0) {
    return;
  }
  device.allocator_->count_text(*buffer, static_cast<int64_t>(text_bytes(tensor)));
}

Tensor Access::hold(const Device& device, size_t bytes, absl::FunctionRef<void(void*)> construct,
                    void (*finalize)(Buffer&)) {
  Tensor handle = device.allocate(uint8, {0});
  handle.fields_.buffer = Buffer::create(device.allocator_, bytes);
  handle.fields_.data = handle.fields_.buffer->data();
  construct(handle.fields_.data);
  handle.fields_.buffer->finalize = finalize;
  return handle;
}

}  // namespace runnel
