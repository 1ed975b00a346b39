// What an op is, and what its kernel is given.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "runnel/core/device.h"
#include "runnel/core/node.h"

namespace runnel {

class Backward;
class Resources;
namespace internal {
struct OpTraits;
}

/// A kernel's view of one call. It and the references that it gives end with that call.
class KernelContext {
 public:
  const Device& device() const { return device_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Tensor& input(int i) const { return slots_[inputs_[i].slot]; }

  /// An input by value, moved if nothing later needs it, so that its buffer can be reused.
  /// `input(i)` must not be used afterwards.
  Tensor take(int i) {
    Tensor& slot = slots_[inputs_[i].slot];
    if (inputs_[i].is_last_use) return std::move(slot);
    return slot;
  }

  /// A kernel assigns to every output a tensor of the type that its shape rule gave.
  Tensor& output(int i = 0) { return outputs_[i]; }

 private:
  friend class internal::Access;

  struct Input {
    int slot;
    bool is_last_use;
  };

  KernelContext(const Device& device, Tensor* slots, std::span<const Input> inputs,
                int first_output)
      : device_(device), slots_(slots), inputs_(inputs), outputs_(slots + first_output) {}

  const Device& device_;
  Tensor* slots_;
  std::span<const Input> inputs_;
  Tensor* outputs_;
};

/// Computes a node's outputs, and throws `Error` on bad data. Runs may call it concurrently.
using Kernel = std::function<void(KernelContext&)>;

/// The definition of an op: a constant that its builder names and its nodes point to. It must
/// outlive the graphs that use it.
struct OpDef {
  /// TensorFlow's name for the op, where it has one.
  std::string_view name;
  Effect effect = Effect::pure;

  /// Gives the outputs' types from the inputs' types and the attributes. Throws on a mistake.
  Types (*infer)(const Node&) = nullptr;

  /// The kernel, for an op that has no attributes and no state.
  void (*compute)(KernelContext&) = nullptr;
  /// Otherwise, makes the kernel once for each plan. The node outlives the kernel.
  Kernel (*bind)(const Node&, Resources&) = nullptr;

  /// Adds the nodes that carry gradients from the outputs to the inputs. If it is null,
  /// differentiating through the op is an error; `no_gradient` lets nothing through.
  void (*gradient)(Backward&) = nullptr;

  /// Not part of the API. For control flow: the values that an output comes from, in place of all
  /// the node's inputs.
  std::vector<Output> (*sources)(Output) = nullptr;
  /// Not part of the API. What passes and reports may assume of the op; if null, nothing.
  const internal::OpTraits* traits = nullptr;
};

/// The gradient rule of an op whose result counts as a constant.
void no_gradient(Backward& backward);

/// A family's ops, for listings and importers.
using OpList = std::span<const OpDef* const>;

}  // namespace runnel
