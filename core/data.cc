#include "runnel/core/data.h"

#include <array>

#include "runnel/core/elements.h"

namespace runnel {
namespace {

constexpr int64_t kMostRaggedRowsPrinted = 10;

Tensor as_int64(const Tensor& indices) {
  require_index(indices.dtype());
  if (indices.dtype() == int64) return indices;
  const std::span<const int32_t> narrow = indices.values<int32_t>();
  return {std::vector<int64_t>(narrow.begin(), narrow.end()), indices.shape()};
}

void check_splits(const Tensor& splits, int64_t items) {
  const std::span<const int64_t> at = splits.values<int64_t>();
  if (splits.rank() != 1 || at.empty() || at.front() != 0 || at.back() != items ||
      !std::is_sorted(at.begin(), at.end())) {
    fail("A RaggedTensor's row splits must be a vector that rises from 0 to ", items, ", but got ",
         format_values(splits), ".");
  }
}

// Prints the items [first, last) of a ragged axis, or of the values below the last such axis.
void print_rows(std::ostream& out, const RaggedTensor& ragged, size_t level, int64_t first,
                int64_t last) {
  if (level == ragged.row_splits().size()) {
    out << format_values(ragged.values().rows(first, last));
    return;
  }
  const auto* splits = ragged.row_splits()[level].data<int64_t>();
  const int64_t end = std::min(last, first + kMostRaggedRowsPrinted);
  out << '[';
  for (int64_t row = first; row < end; ++row) {
    if (row > first) out << ", ";
    print_rows(out, ragged, level + 1, splits[row], splits[row + 1]);
  }
  out << (end < last ? ", ...]" : "]");
}

template <class Kind>
std::ostream& print_parts(std::ostream& out, const char* name, const Kind& data) {
  return out << name << "(indices=" << format_values(data.indices())
             << ", values=" << format_values(data.values())
             << ", dense_shape=" << format_values(data.dense_shape())
             << ", dtype=" << data.values().dtype() << ')';
}

}  // namespace

SparseTensor::SparseTensor(const Tensor& indices, Tensor values, const Tensor& dense_shape)
    : indices_(as_int64(indices)), values_(std::move(values)), dense_shape_(as_int64(dense_shape)) {
  if (values_.rank() != 1 || dense_shape_.rank() != 1 ||
      indices_.shape() != Shape{values_.size(), dense_shape_.size()}) {
    fail("A SparseTensor needs indices of shape (n, rank), values of shape (n,) and a dense_shape ",
         "of shape (rank,), but got ", indices_.shape(), ", ", values_.shape(), " and ",
         dense_shape_.shape(), ".");
  }
}

Tensor SparseTensor::to_dense() const {
  const Shape shape = to_shape(dense_shape_);
  Tensor dense = Tensor::zeros(values_.dtype(), shape);
  for (int64_t i = 0; i < values_.size(); ++i) {
    int64_t offset = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t index = index_at(indices_, i * shape.rank() + axis);
      if (index < 0 || index >= shape[axis]) {
        fail("indices[", i, "] = ", format_values(indices_.row(i)), " is outside ", shape, ".");
      }
      offset = offset * shape[axis] + index;
    }
    copy_elements(values_, i, dense, offset, 1);
  }
  return dense;
}

IndexedSlices::IndexedSlices(Tensor indices, Tensor values, Tensor dense_shape)
    : indices_(std::move(indices)),
      values_(std::move(values)),
      dense_shape_(std::move(dense_shape)) {
  require_index(indices_.dtype());
  const Shape shape = to_shape(dense_shape_);
  if (indices_.rank() != 1 || shape.rank() == 0 ||
      values_.shape() != indices_.shape() + shape.slice(1)) {
    fail("IndexedSlices need a vector of indices and one row of the dense shape ", shape,
         " for each, but got indices of shape ", indices_.shape(), " and values of shape ",
         values_.shape(), ".");
  }
}

Tensor IndexedSlices::to_dense() const {
  const Shape shape = to_shape(dense_shape_);
  const int64_t width = shape.slice(1).num_elements();
  Tensor dense = Tensor::zeros(values_.dtype(), shape);
  dispatch_number(values_.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < indices_.size(); ++i) {
      const int64_t row = index_at(indices_, i);
      if (row < 0 || row >= shape[0]) {
        fail("indices[", i, "] = ", row, " is not in [0, ", shape[0], ").");
      }
      const T* from = values_.data<T>() + i * width;
      T* to = dense.mutable_data<T>() + row * width;
      for (int64_t j = 0; j < width; ++j) to[j] += from[j];
    }
  });
  return dense;
}

RaggedTensor::RaggedTensor(Tensor values, const std::vector<Tensor>& row_splits)
    : values_(std::move(values)), row_splits_(row_splits.size()) {
  if (row_splits.empty()) fail("A RaggedTensor needs at least one vector of row splits.");
  if (row_splits.size() >= Shape::kMaxRank) {
    fail("A RaggedTensor has at most ", Shape::kMaxRank - 1, " ragged axes, but got ",
         row_splits.size(), ".");
  }
  values_.shape().require_rank_at_least(1, "a RaggedTensor's values");
  int64_t items = values_.dim(0);
  for (size_t level = row_splits.size(); level-- > 0;) {
    row_splits_[level] = as_int64(row_splits[level]);
    check_splits(row_splits_[level], items);
    items = row_splits_[level].size() - 1;
  }
}

template <class Kind>
const Kind& Data::get(std::string_view wanted) const {
  if (!is<Kind>()) fail("Expected ", wanted, ", but this data is ", *this, ".");
  return std::get<Kind>(content_);
}

const Tensor& Data::tensor() const { return get<Tensor>("a dense Tensor"); }
const SparseTensor& Data::sparse() const { return get<SparseTensor>("a SparseTensor"); }
const IndexedSlices& Data::slices() const { return get<IndexedSlices>("IndexedSlices"); }
const RaggedTensor& Data::ragged() const { return get<RaggedTensor>("a RaggedTensor"); }

std::string_view Data::kind_name() const {
  static constexpr std::array<std::string_view, 5> kNames = {"None", "Tensor", "SparseTensor",
                                                             "IndexedSlices", "RaggedTensor"};
  return kNames.at(content_.index());
}

std::ostream& operator<<(std::ostream& out, const SparseTensor& sparse) {
  return print_parts(out, "SparseTensor", sparse);
}

std::ostream& operator<<(std::ostream& out, const IndexedSlices& slices) {
  return print_parts(out, "IndexedSlices", slices);
}

std::ostream& operator<<(std::ostream& out, const RaggedTensor& ragged) {
  out << "RaggedTensor(";
  print_rows(out, ragged, 0, 0, ragged.row_splits()[0].size() - 1);
  return out << ", dtype=" << ragged.values().dtype() << ')';
}

std::ostream& operator<<(std::ostream& out, const Data& data) {
  if (data.is<Tensor>()) return out << data.tensor();
  if (data.is<SparseTensor>()) return out << data.sparse();
  if (data.is<IndexedSlices>()) return out << data.slices();
  if (data.is<RaggedTensor>()) return out << data.ragged();
  return out << "None";
}

}  // namespace runnel
