#include "runnel/tools/text.h"

#include <algorithm>

#include "runnel/inspect/tensor_format.h"
#include "runnel/io/text.h"
#include "runnel/platform/printable.h"

namespace runnel::tools {
namespace {

constexpr int64_t kMostPrintedWhole = 200;
constexpr int64_t kLongestWholeAxis = 7;
constexpr size_t kLineWidth = 100;
constexpr size_t kLongestElement = 200;

std::string format_element(const Tensor& scalar) {
  if (scalar.dtype() == float32) return to_string(scalar.scalar<float>());
  if (scalar.dtype() == float64) return to_string(scalar.scalar<double>());
  const std::string text = format_values(scalar);
  return printable(text, kLongestElement);
}

// Lays a tensor out as NumPy does.
std::string lay_out(const Tensor& tensor) {
  constexpr size_t kMargin = 2;
  std::string text;
  size_t width = 0;
  const auto element = [&](const Tensor& scalar) {
    const std::string shown = format_element(scalar);
    width = std::max(width, shown.size());
    text.append(scalar.dtype() == string ? 0 : width - shown.size(), ' ') += shown;
  };
  const auto separator = [&](int rank) {
    const size_t column = text.size() - (text.rfind('\n') + 1);
    if (rank == 1 && column + width + 2 <= kLineWidth) {
      text += ' ';
    } else {
      text.append(rank > 2 ? 2 : 1, '\n').append(kMargin + tensor.rank() - rank + 1, ' ');
    }
  };
  const internal::TensorStyle style = {kMostPrintedWhole, kLongestWholeAxis, element, separator};
  internal::append_tensor(tensor, style, text);  // Only to find the widest element.
  text.assign(kMargin, ' ');
  internal::append_tensor(tensor, style, text);
  return text;
}

}  // namespace

std::string format_table(std::vector<Row> rows) {
  std::vector<int> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = internal::printable(row[i]);
      widths[i] = std::max(widths[i], display_width(row[i]));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text.append("  ").append(row[i]).append(widths[i] - display_width(row[i]), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string format_output(const Fetched& output) {
  // In the order of Value::Kind.
  constexpr const char* kKinds[] = {"None", "", "SparseTensor", "IndexedSlices", "RaggedTensor"};
  const std::string name = internal::printable(output.name);
  std::string text;
  if (output.kind != Value::Kind::dense) {
    text = to_string(name, "  ", kKinds[static_cast<int>(output.kind)], '\n');
  }
  for (const auto& [part, tensor] : output.parts) {
    text += to_string(name, part.empty() ? "" : ".", part, "  ", tensor.dtype(), "  ",
                      tensor.shape(), '\n', lay_out(tensor), '\n');
  }
  return text;
}

}  // namespace runnel::tools
