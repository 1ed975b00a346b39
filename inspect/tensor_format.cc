#include "runnel/inspect/tensor_format.h"

#include <array>
#include <charconv>

#include "absl/strings/escaping.h"
#include "runnel/core/dispatch.h"
#include "runnel/platform/printable.h"

namespace runnel {
namespace {

constexpr int64_t kMostPrintedWhole = 100;
constexpr int64_t kEdgeItems = 3;

template <class T>
std::string format_element(const T& element) {
  if constexpr (std::same_as<T, std::string>) {
    return '"' + internal::printable(absl::Utf8SafeCHexEscape(element)) + '"';
  } else if constexpr (std::same_as<T, bool>) {
    return element ? "true" : "false";
  } else {
    std::array<char, 32> digits{};
    return {digits.data(),
            std::to_chars(digits.data(), digits.data() + digits.size(), element).ptr};
  }
}

void append_part(const Tensor& part, const internal::TensorStyle& style, bool elides,
                 std::string& text) {
  if (part.rank() == 0) return style.append_element(part);
  const int64_t rows = part.size() == 0 ? 0 : part.dim(0);
  text += '[';
  for (int64_t i = 0; i < rows; ++i) {
    if (i > 0) style.append_separator(part.rank());
    if (elides && i == kEdgeItems && rows > style.longest_whole_axis) {
      text += "...";
      style.append_separator(part.rank());
      i = rows - kEdgeItems;
    }
    append_part(part.row(i), style, elides, text);
  }
  text += ']';
}

}  // namespace

void internal::append_tensor(const Tensor& tensor, const TensorStyle& style, std::string& text) {
  append_part(tensor, style, tensor.size() > style.most_whole_elements, text);
}

std::string format_values(const Tensor& tensor) {
  if (!tensor.has_value()) return "None";
  std::string text;
  const auto element = [&](const Tensor& scalar) {
    text += dispatch(scalar.dtype(), [&]<class T>() { return format_element(*scalar.data<T>()); });
  };
  const auto comma = [&](int /*rank*/) { text += ", "; };
  internal::append_tensor(tensor, {kMostPrintedWhole, 2 * kEdgeItems, element, comma}, text);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.has_value()) return out << "None";
  return out << "Tensor(" << format_values(tensor) << ", shape=" << tensor.shape()
             << ", dtype=" << tensor.dtype() << ')';
}

}  // namespace runnel
