#pragma once

#include "runnel/core/graph.h"
#include "runnel/core/op.h"
#include "runnel/core/resources.h"

namespace runnel {

class Profiler;

namespace internal {

class Measurements;

/// What the library, and no program, may do with the public classes. Each of them has this class
/// as a friend.
class Access {
 public:
  static GraphState& state(const Graph& graph) { return *graph.state_; }
  static Measurements& measurements(const Profiler& profiler);

  // Tensors.

  /// Whether the elements are the user's memory, which must not be kept.
  static bool is_borrowed(const Tensor& tensor) {
    return tensor.fields_.buffer != nullptr && tensor.fields_.buffer->borrowed;
  }
  /// Lets go of the elements, leaving no value.
  static void reset(Tensor& tensor) noexcept {
    Buffer* old = tensor.fields_.buffer;
    tensor.forget();
    if (old != nullptr) old->release();
  }
  /// Makes it a scalar number or bool, and returns where to write that. Cheaper than assigning one.
  static std::byte* become_number(Tensor& tensor, DType dtype) {
    reset(tensor);
    if (tensor.rank() != 0) tensor.fields_.shape = Shape();
    tensor.fields_.size = 1;
    tensor.fields_.dtype = dtype;
    tensor.fields_.has_value = true;
    return tensor.fields_.number;
  }
  template <class T>
  static void set_number(Tensor& tensor, T value) {
    *reinterpret_cast<T*>(become_number(tensor, dtype_of<T>)) = value;
  }

  // Operands.

  static bool is_literal(const Operand& x) { return x.content_ == Operand::Content::literal; }
  static bool is_raw(const Operand& x) { return x.content_ == Operand::Content::raw; }
  /// The items of a list that holds a value; empty otherwise.
  static const std::vector<Operand>& items(const Operand& x) { return x.items_; }
  /// The content of a literal or a tensor; no value otherwise.
  static Tensor tensor(const Operand& x);
  /// A literal converted to `dtype`, or anything else unchanged. Throws if it does not fit.
  static Operand as(const Operand& x, DType dtype);

  // Devices.

  static Device device(Allocator* allocator, ThreadPool* threads,
                       const Interruption* interruption = nullptr) {
    return {allocator, threads, interruption};
  }
  static Allocator* allocator(const Device& device) { return device.allocator_; }
  static Device with_allocator(const Device& device, Allocator* other) {
    return {other, device.threads_, device.interruption_};
  }
  /// For a write that must not stop halfway.
  static Device without_interruption(const Device& device) {
    return {device.allocator_, device.threads_, nullptr};
  }
  static Device without_threads(const Device& device) {
    return {device.allocator_, nullptr, device.interruption_};
  }
  /// The most threads that `parallel_for` uses, the caller's included.
  static int thread_count(const Device& device);

  /// Whether the run could hold this much more within its `max_bytes`.
  static bool has_room(const Device& device, int64_t bytes);
  /// Throws unless the run has room for this much more text. A kernel that may copy one string many
  /// times asks first, as the text of its outputs is counted only once it has returned.
  static void require_room_for_text(const Device& device, double bytes);
  /// Counts the text of new strings as the run's memory. The executor does so for each output.
  static void count_text(const Device& device, const Tensor& tensor);

  /// A tensor that stands for an object, as for a TensorArray. `construct` is given `bytes` of
  /// memory and must not throw; `finalize` runs when the last copy goes. `data()` is the object.
  static Tensor hold(const Device& device, size_t bytes, absl::FunctionRef<void(void*)> construct,
                     void (*finalize)(Buffer&));

  // What a kernel is given.

  /// The slot that holds a kernel's input, and whether the kernel may take it.
  using Input = KernelContext::Input;

  static KernelContext context(const Device& device, Tensor* slots, std::span<const Input> inputs,
                               int first_output) {
    return {device, slots, inputs, first_output};
  }
  static Resources resources(WarningHandler on_warning) { return Resources(std::move(on_warning)); }
};

}  // namespace internal

using internal::Access;

}  // namespace runnel
