#include "runnel/tools/serve/batches.h"

#include <algorithm>
#include <numeric>

#include "runnel/core/dispatch.h"
#include "runnel/core/op.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/sparse/sparse.h"
#include "runnel/ops/support/traits.h"

namespace runnel::tools {
namespace {

using Sizes = std::vector<int64_t>;

// `unknown` if it has no first axis.
int64_t rows_of(const Data& data) {
  if (data.is<RaggedTensor>()) return data.ragged().row_splits()[0].size() - 1;
  if (data.is<SparseTensor>() && data.sparse().dense_shape().size() > 0) {
    return data.sparse().dense_shape().values<int64_t>()[0];
  }
  return data.is<Tensor>() && data.tensor().rank() > 0 ? data.tensor().dim(0) : unknown;
}

// The sizes that a batch's members must share, or be padded to.
Sizes row_sizes(const Data& data) {
  if (data.is<SparseTensor>()) {
    const auto sizes = data.sparse().dense_shape().values<int64_t>();
    return {sizes.begin() + 1, sizes.end()};
  }
  const Shape& shape = (data.is<Tensor>() ? data.tensor() : data.ragged().values()).shape();
  return {shape.begin() + 1, shape.end()};
}

Tensor join_dense(const std::vector<Tensor>& parts, int64_t max_bytes) {
  Shape shape = parts[0].shape();
  shape[0] = 0;
  for (const Tensor& part : parts) {
    shape[0] += part.dim(0);
    for (int axis = 1; axis < shape.rank(); ++axis) {
      shape[axis] = std::max(shape[axis], part.dim(axis));
    }
  }
  if (shape.num_elements() > max_bytes / static_cast<int64_t>(size_of(parts[0].dtype()))) {
    fail("The padded batch is too large.");
  }
  Tensor joined = Tensor::zeros(parts[0].dtype(), shape);
  kernels::Layout corner = kernels::Layout::of(shape);
  for (const Tensor& part : parts) {
    kernels::copy_strided({}, part.shape(), part, kernels::Layout::of(part.shape()), joined,
                          corner);
    corner.offset += part.dim(0) * shape.slice(1).num_elements();
  }
  return joined;
}

SparseTensor join_sparse(const std::vector<Data>& parts, int64_t max_bytes) {
  Sizes indices, sizes(parts[0].sparse().dense_shape().size());
  std::vector<Tensor> values;
  for (const Data& part : parts) {
    const SparseTensor& sparse = part.sparse();
    for (const int64_t index : sparse.indices().values<int64_t>()) {
      indices.push_back(indices.size() % sizes.size() == 0 ? index + sizes[0] : index);
    }
    const auto own_sizes = sparse.dense_shape().values<int64_t>();
    sizes[0] += own_sizes[0];
    for (size_t axis = 1; axis < sizes.size(); ++axis) {
      sizes[axis] = std::max(sizes[axis], own_sizes[axis]);
    }
    values.push_back(sparse.values());
  }
  const Tensor joined = join_dense(values, max_bytes);
  return {Tensor(indices, {joined.size(), std::ssize(sizes)}), joined, sizes};
}

RaggedTensor join_ragged(const std::vector<Data>& parts, int64_t max_bytes) {
  std::vector<Sizes> levels(parts[0].ragged().row_splits().size(), Sizes{0});
  std::vector<Tensor> values;
  for (const Data& part : parts) {
    for (size_t level = 0; level < levels.size(); ++level) {
      const int64_t before = levels[level].back();
      for (const int64_t split : part.ragged().row_splits()[level].values<int64_t>().subspan(1)) {
        levels[level].push_back(before + split);
      }
    }
    values.push_back(part.ragged().values());
  }
  return {join_dense(values, max_bytes), std::vector<Tensor>(levels.begin(), levels.end())};
}

Data join(const std::vector<Data>& parts, int64_t max_bytes) {
  if (parts[0].is<SparseTensor>()) return join_sparse(parts, max_bytes);
  if (parts[0].is<RaggedTensor>()) return join_ragged(parts, max_bytes);
  std::vector<Tensor> tensors;
  tensors.reserve(parts.size());
  for (const Data& part : parts) tensors.push_back(part.tensor());
  return join_dense(tensors, max_bytes);
}

SparseTensor sparse_rows(const SparseTensor& sparse, int64_t first, int64_t last) {
  Sizes indices, sizes = sparse.dense_shape().to_vector<int64_t>();
  sizes[0] = last - first;
  const int64_t rank = std::ssize(sizes);
  Tensor values;
  dispatch(sparse.values().dtype(), [&]<class T>() {
    std::vector<T> kept;
    for (int64_t entry = 0; entry < sparse.values().size(); ++entry) {
      const int64_t* index = sparse.indices().data<int64_t>() + entry * rank;
      if (index[0] < first || index[0] >= last) continue;
      indices.push_back(index[0] - first);
      indices.insert(indices.end(), index + 1, index + rank);
      kept.push_back(sparse.values().data<T>()[entry]);
    }
    values = kept;
  });
  return {Tensor(indices, {values.size(), rank}), values, sizes};
}

RaggedTensor ragged_rows(const RaggedTensor& ragged, int64_t first, int64_t last) {
  std::vector<Tensor> levels;
  for (const Tensor& level : ragged.row_splits()) {
    Sizes splits = level.rows(first, last + 1).to_vector<int64_t>();
    first = splits.front();
    last = splits.back();
    for (int64_t& split : splits) split -= first;
    levels.emplace_back(splits);
  }
  return {ragged.values().rows(first, last), levels};
}

Data take_rows(const Data& data, int64_t first, int64_t last) {
  if (data.is<SparseTensor>()) return sparse_rows(data.sparse(), first, last);
  if (data.is<RaggedTensor>()) return ragged_rows(data.ragged(), first, last);
  return data.tensor().rows(first, last);
}

bool is_tight(const Value& sparse) {
  const Node* maker = sparse.dense_shape().parts()[0].node;
  while (internal::role_of(*maker) == internal::Role::identity) maker = maker->inputs[0].node;
  return internal::traits_of(*maker).is_tight;
}

}  // namespace

std::optional<BatchShape> batch_shape(const NamedData& inputs, bool may_pad) {
  if (inputs.empty()) return std::nullopt;
  BatchShape shape = {.rows = rows_of(inputs.begin()->second), .kind = {}};
  for (const auto& [name, data] : inputs) {
    if (shape.rows <= 0 || rows_of(data) != shape.rows) return std::nullopt;
    try {
      if (data.is<SparseTensor>()) kernels::require_in_range({}, data.sparse());
    } catch (const Error&) {
      return std::nullopt;  // An entry outside its own shape would land in a neighbour's rows.
    }
    shape.kind += name + '\0';
    for (const int64_t size : row_sizes(data)) shape.kind += to_string(may_pad ? 0 : size, ',');
  }
  return shape;
}

NamedData join_rows(const std::vector<NamedData>& requests, int64_t max_bytes) {
  NamedData joined;
  for (const auto& input : requests[0]) {
    std::vector<Data> parts;
    parts.reserve(requests.size());
    for (const NamedData& request : requests) parts.push_back(request.at(input.first));
    joined[input.first] = join(parts, max_bytes);
  }
  return joined;
}

std::vector<NamedData> split_rows(const NamedData& outputs, const Sizes& rows) {
  std::vector<NamedData> shares(rows.size());
  for (const auto& [name, data] : outputs) {
    if (rows_of(data) != std::reduce(rows.begin(), rows.end())) {
      fail("The output '", name, "' does not have a row for each row of the inputs.");
    }
    int64_t first = 0;
    for (size_t i = 0; i < rows.size(); first += rows[i++]) {
      shares[i][name] = take_rows(data, first, first + rows[i]);
    }
  }
  return shares;
}

Data as_if_alone(const Value& output, const Data& share) {
  if (!output.is_sparse() || !is_tight(output)) return share;
  const SparseTensor& sparse = share.sparse();
  // With more axes, empty rows count towards the sizes, and the entries do not show those.
  if (sparse.dense_shape().size() != 2) return share;
  int64_t width = 0;
  const auto indices = sparse.indices().values<int64_t>();
  for (size_t i = 1; i < indices.size(); i += 2) width = std::max(width, indices[i] + 1);
  return SparseTensor(sparse.indices(), sparse.values(), Sizes{rows_of(share), width});
}

}  // namespace runnel::tools
