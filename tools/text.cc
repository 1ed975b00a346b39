#include "runnel/tools/text.h"

#include <algorithm>

#include "runnel/core/dispatch.h"

namespace runnel::tools {
namespace {

constexpr int64_t kMostPrintedWhole = 200;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 100;
constexpr size_t kLongestElement = 200;

std::string format_element(const Tensor& scalar) {
  if (scalar.dtype() == float32) return to_string(scalar.scalar<float>());
  if (scalar.dtype() == float64) return to_string(scalar.scalar<double>());
  const std::string text = format_values(scalar);
  return text.size() <= kLongestElement ? text : text.substr(0, kLongestElement) + "...";
}

// Lays a tensor out as NumPy does.
class Layout {
 public:
  explicit Layout(const Tensor& tensor) : elides_(tensor.size() > kMostPrintedWhole) {
    append(tensor, 2);  // Only to find the widest element.
    text_ = "  ";
    append(tensor, 2);
  }

  const std::string& text() const { return text_; }

 private:
  void append(const Tensor& tensor, size_t indent) {
    if (tensor.rank() == 0) {
      const std::string element = format_element(tensor);
      width_ = std::max(width_, element.size());
      text_.append(tensor.dtype() == string ? 0 : width_ - element.size(), ' ') += element;
      return;
    }
    text_ += '[';
    const int64_t rows = tensor.size() == 0 ? 0 : tensor.dim(0);
    for (int64_t i = 0; i < rows; ++i) {
      if (i > 0) separate(tensor.rank(), indent + 1);
      if (elides_ && i == kEdgeItems && rows > 2 * kEdgeItems + 1) {
        text_ += "...";
        separate(tensor.rank(), indent + 1);
        i = rows - kEdgeItems;
      }
      append(tensor.row(i), indent + 1);
    }
    text_ += ']';
  }

  void separate(int rank, size_t indent) {
    const size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (rank == 1 && column + width_ + 2 <= kLineWidth) {
      text_ += ' ';
    } else {
      text_.append(rank > 2 ? 2 : 1, '\n').append(indent, ' ');
    }
  }

  bool elides_;
  size_t width_ = 0;
  std::string text_;
};

}  // namespace

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text.append("  ").append(row[i]).append(widths[i] - row[i].size(), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string format_output(const Fetched& output) {
  // In the order of Value::Kind.
  constexpr const char* kKinds[] = {"None", "", "SparseTensor", "IndexedSlices", "RaggedTensor"};
  std::string text;
  if (output.kind != Value::Kind::dense) {
    text = to_string(output.name, "  ", kKinds[static_cast<int>(output.kind)], '\n');
  }
  for (const auto& [part, tensor] : output.parts) {
    text += to_string(output.name, part.empty() ? "" : ".", part, "  ", tensor.dtype(), "  ",
                      tensor.shape(), '\n', Layout(tensor).text(), '\n');
  }
  return text;
}

}  // namespace runnel::tools
