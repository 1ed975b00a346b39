#include "runnel/core/dtype.h"

#include <ostream>

#include "runnel/core/dispatch.h"

namespace runnel {

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case float32:
      return "float32";
    case float64:
      return "float64";
    case int32:
      return "int32";
    case int64:
      return "int64";
    case uint8:
      return "uint8";
    case boolean:
      return "bool";
    case string:
      return "string";
  }
  return "an unknown dtype";
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

void internal::refuse_dtype(const char* expected, DType dtype) {
  fail("Expected ", expected, ", but got ", dtype, ".");
}

}  // namespace runnel
