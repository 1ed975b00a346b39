// Printing tensors for people.
#include <array>
#include <charconv>

#include "absl/strings/escaping.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/tensor.h"

namespace runnel {
namespace {

constexpr int64_t kMostPrintedWhole = 100;
constexpr int64_t kEdgeItems = 3;

template <class T>
std::string format_element(const T& element) {
  if constexpr (std::same_as<T, std::string>) {
    return '"' + absl::Utf8SafeCHexEscape(element) + '"';
  } else if constexpr (std::same_as<T, bool>) {
    return element ? "true" : "false";
  } else {
    std::array<char, 32> digits{};
    return {digits.data(),
            std::to_chars(digits.data(), digits.data() + digits.size(), element).ptr};
  }
}

void append_values(const Tensor& tensor, bool elide, std::string& text) {
  if (tensor.rank() == 0) {
    text += dispatch(tensor.dtype(), [&]<class T>() { return format_element(*tensor.data<T>()); });
    return;
  }
  const int64_t rows = tensor.size() == 0 ? 0 : tensor.dim(0);
  text += '[';
  for (int64_t i = 0; i < rows; ++i) {
    if (i > 0) text += ", ";
    if (elide && i == kEdgeItems && rows > 2 * kEdgeItems) {
      text += "..., ";
      i = rows - kEdgeItems;
    }
    append_values(tensor.row(i), elide, text);
  }
  text += ']';
}

}  // namespace

std::string format_values(const Tensor& tensor) {
  if (!tensor.has_value()) return "None";
  std::string text;
  append_values(tensor, tensor.size() > kMostPrintedWhole, text);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.has_value()) return out << "None";
  return out << "Tensor(" << format_values(tensor) << ", shape=" << tensor.shape()
             << ", dtype=" << tensor.dtype() << ')';
}

}  // namespace runnel
