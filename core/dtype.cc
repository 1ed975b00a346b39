#include "runnel/core/dtype.h"

#include <array>
#include <ostream>

namespace runnel {

std::string_view name_of(DType dtype) {
  static constexpr std::array<std::string_view, 7> kNames = {"float32", "float64", "int32", "int64",
                                                             "uint8",   "bool",    "string"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace runnel
