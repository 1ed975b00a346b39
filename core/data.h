// The kinds of data that a run takes and gives. Like `Tensor`, they are cheap to copy.
#pragma once

#include <iosfwd>
#include <variant>
#include <vector>

#include "runnel/core/tensor.h"

namespace runnel {

/// A sparse tensor in coordinate form: `values[i]` stands at the position `indices[i]`.
class SparseTensor {
 public:
  /// Takes indices of shape (n, rank), values of shape (n,) and `rank` sizes, and keeps indices and
  /// sizes as int64. Throws if the shapes disagree. As in TensorFlow, the ops that need indices to
  /// be ordered or in range check that.
  SparseTensor(const Tensor& indices, Tensor values, const Tensor& dense_shape);

  const Tensor& indices() const { return indices_; }
  const Tensor& values() const { return values_; }
  const Tensor& dense_shape() const { return dense_shape_; }
  /// Zeros, with the values in place. Throws if an index is out of range.
  Tensor to_dense() const;

  friend bool operator==(const SparseTensor&, const SparseTensor&) = default;

 private:
  Tensor indices_, values_, dense_shape_;
};

/// Some rows of a dense tensor: `values[i]` adds to the row `indices[i]`, which may repeat.
class IndexedSlices {
 public:
  /// Takes integer indices of shape (n,), values of shape (n, ...) and the dense tensor's sizes.
  /// Throws if the shapes disagree.
  IndexedSlices(Tensor indices, Tensor values, Tensor dense_shape);

  const Tensor& indices() const { return indices_; }
  const Tensor& values() const { return values_; }
  const Tensor& dense_shape() const { return dense_shape_; }
  /// Zeros, with the rows added in. Throws if an index is out of range.
  Tensor to_dense() const;

  friend bool operator==(const IndexedSlices&, const IndexedSlices&) = default;

 private:
  Tensor indices_, values_, dense_shape_;
};

/// Rows of different lengths: row `i` is `values[splits[i] : splits[i + 1]]`.
class RaggedTensor {
 public:
  /// Takes a vector of splits for each ragged axis, outermost first, and keeps them as int64.
  /// Throws unless each rises from 0 to the number of items below it.
  RaggedTensor(Tensor values, const std::vector<Tensor>& row_splits);

  template <Element T>
  static RaggedTensor from_rows(const std::vector<std::vector<T>>& rows) {
    std::vector<T> values;
    std::vector<int64_t> splits = {0};
    for (const std::vector<T>& row : rows) {
      values.insert(values.end(), row.begin(), row.end());
      splits.push_back(std::ssize(values));
    }
    return RaggedTensor(values, std::vector<Tensor>(1, splits));
  }

  const Tensor& values() const { return values_; }
  const std::vector<Tensor>& row_splits() const { return row_splits_; }

  friend bool operator==(const RaggedTensor&, const RaggedTensor&) = default;

 private:
  Tensor values_;
  std::vector<Tensor> row_splits_;
};

/// Data of any kind, or none. Each accessor throws if the data is of another kind.
class Data {
 public:
  Data() = default;
  Data(Tensor tensor) : content_(std::move(tensor)) {}
  Data(SparseTensor sparse) : content_(std::move(sparse)) {}
  Data(IndexedSlices slices) : content_(std::move(slices)) {}
  Data(RaggedTensor ragged) : content_(std::move(ragged)) {}

  bool has_value() const { return content_.index() != 0; }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(content_);
  }

  const Tensor& tensor() const;
  const SparseTensor& sparse() const;
  const IndexedSlices& slices() const;
  const RaggedTensor& ragged() const;

  /// Shorthands for a dense tensor's.
  template <Element T>
  T scalar() const {
    return tensor().scalar<T>();
  }
  template <Element T>
  std::span<const T> values() const {
    return tensor().values<T>();
  }

  /// "Tensor", "SparseTensor", "IndexedSlices", "RaggedTensor" or "None".
  std::string_view kind_name() const;

  friend std::ostream& operator<<(std::ostream& out, const Data& data);

 private:
  template <class Kind>
  const Kind& get(std::string_view wanted) const;

  std::variant<std::monostate, Tensor, SparseTensor, IndexedSlices, RaggedTensor> content_;
};

std::ostream& operator<<(std::ostream& out, const SparseTensor& sparse);
std::ostream& operator<<(std::ostream& out, const IndexedSlices& slices);
std::ostream& operator<<(std::ostream& out, const RaggedTensor& ragged);

}  // namespace runnel
