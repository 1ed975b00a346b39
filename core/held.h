// Objects that travel between kernels as tensors, their handles. See `Access::hold`.
#pragma once

#include <memory>

#include "runnel/core/access.h"
#include "runnel/core/device.h"

namespace runnel::internal {

/// A handle to a new `T`, whose constructor must not throw.
template <class T, class... Arguments>
Tensor make_held(const Device& device, Arguments&&... arguments) {
  return Access::hold(
      device, sizeof(T),
      [&](void* memory) { new (memory) T(std::forward<Arguments>(arguments)...); },
      [](Buffer& buffer) { std::destroy_at(reinterpret_cast<T*>(buffer.data())); });
}

/// The object, which every copy of the handle shares.
template <class T>
T& held(const Tensor& handle) {
  return *const_cast<T*>(handle.data<T>());
}

}  // namespace runnel::internal
