// From a run-time dtype to a C++ type:
//
//   dispatch_float(x.dtype(), [&]<class T>() { use(x.data<T>()); });
//
// Each function throws if the dtype is not in its set.
#pragma once

#include "runnel/core/dtype.h"
#include "runnel/core/error.h"

namespace runnel {

inline void require_float(DType dtype) {
  if (!is_float(dtype)) fail("Expected float32 or float64, but got ", dtype, ".");
}

inline void require_index(DType dtype) {
  if (!is_index(dtype)) fail("Expected int32 or int64, but got ", dtype, ".");
}

inline void require_number(DType dtype) {
  if (!is_number(dtype)) fail("Expected a numeric type, but got ", dtype, ".");
}

inline void require_same(DType a, DType b) {
  if (a != b) fail("The types ", a, " and ", b, " must be the same. Use cast to convert one.");
}

template <class Function>
decltype(auto) dispatch_float(DType dtype, Function&& function) {
  require_float(dtype);
  if (dtype == float32) return function.template operator()<float>();
  return function.template operator()<double>();
}

template <class Function>
decltype(auto) dispatch_index(DType dtype, Function&& function) {
  require_index(dtype);
  if (dtype == int32) return function.template operator()<int32_t>();
  return function.template operator()<int64_t>();
}

template <class Function>
decltype(auto) dispatch_number(DType dtype, Function&& function) {
  require_number(dtype);
  if (is_float(dtype)) return dispatch_float(dtype, function);
  if (is_index(dtype)) return dispatch_index(dtype, function);
  return function.template operator()<uint8_t>();
}

template <class Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  if (dtype == boolean) return function.template operator()<bool>();
  if (dtype == string) return function.template operator()<std::string>();
  return dispatch_number(dtype, function);
}

}  // namespace runnel
