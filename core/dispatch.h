// From a run-time dtype to a C++ type:
//
//   dispatch_float(x.dtype(), [&]<class T>() { use(x.data<T>()); });
//
// Each function throws if the dtype is not in its set.
#pragma once

#include "runnel/core/dtype.h"
#include "runnel/core/error.h"

namespace runnel {
namespace internal {
[[noreturn]] void refuse_dtype(const char* expected, DType dtype);
}

inline void require_float(DType dtype) {
  if (!is_float(dtype)) internal::refuse_dtype("float32 or float64", dtype);
}

inline void require_index(DType dtype) {
  if (!is_index(dtype)) internal::refuse_dtype("int32 or int64", dtype);
}

inline void require_number(DType dtype) {
  if (!is_number(dtype)) internal::refuse_dtype("a numeric type", dtype);
}

inline void require_same(DType a, DType b) {
  if (a != b) fail("The types ", a, " and ", b, " must be the same. Use cast to convert one.");
}

template <class Function>
decltype(auto) dispatch_float(DType dtype, Function&& function) {
  switch (dtype) {
    case float32:
      return function.template operator()<float>();
    case float64:
      return function.template operator()<double>();
    case int32:
    case int64:
    case uint8:
    case boolean:
    case string:
      break;
  }
  internal::refuse_dtype("float32 or float64", dtype);
}

template <class Function>
decltype(auto) dispatch_index(DType dtype, Function&& function) {
  switch (dtype) {
    case int32:
      return function.template operator()<int32_t>();
    case int64:
      return function.template operator()<int64_t>();
    case float32:
    case float64:
    case uint8:
    case boolean:
    case string:
      break;
  }
  internal::refuse_dtype("int32 or int64", dtype);
}

template <class Function>
decltype(auto) dispatch_number(DType dtype, Function&& function) {
  switch (dtype) {
    case float32:
      return function.template operator()<float>();
    case float64:
      return function.template operator()<double>();
    case int32:
      return function.template operator()<int32_t>();
    case int64:
      return function.template operator()<int64_t>();
    case uint8:
      return function.template operator()<uint8_t>();
    case boolean:
    case string:
      break;
  }
  internal::refuse_dtype("a numeric type", dtype);
}

template <class Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  switch (dtype) {
    case float32:
      return function.template operator()<float>();
    case float64:
      return function.template operator()<double>();
    case int32:
      return function.template operator()<int32_t>();
    case int64:
      return function.template operator()<int64_t>();
    case uint8:
      return function.template operator()<uint8_t>();
    case boolean:
      return function.template operator()<bool>();
    case string:
      return function.template operator()<std::string>();
  }
  internal::refuse_dtype("a dtype", dtype);
}

}  // namespace runnel
