#include "runnel/runtime/exchange.h"

#include <algorithm>

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/ops/array/basic_ops.h"

namespace runnel::internal {
namespace {

void require_top_level(const Graph& graph, const Value& value, const char* verb) {
  for (const Output part : value.parts()) {
    const Node& node = *part.node;
    try {
      if (node.graph != &graph) fail("Cannot ", verb, " ", value, ": it belongs to another Graph.");
      if (node.block->parent != nullptr) {
        fail("Cannot ", verb, " ", value,
             ", because it is inside a while_loop or cond, where it has ",
             "a value for each iteration, or none. To see every iteration's value, write it to a ",
             "TensorArray that is a loop variable, and fetch that. For the last one, return it.");
      }
    } catch (const Error& error) {
      throw error.at(node.label(), node.line);
    }
  }
}

// Indices and sizes may come as either integer type.
Tensor as_indices(const Tensor& given, DType dtype) {
  if (given.dtype() == dtype) return given;
  Tensor converted = Tensor::zeros(dtype, given.shape());
  dispatch_index(dtype, [&]<class T>() {
    for (int64_t i = 0; i < given.size(); ++i) {
      const int64_t index = index_at(given, i);
      if (!std::in_range<T>(index)) fail("The index or size ", index, " does not fit ", dtype, ".");
      converted.mutable_data<T>()[i] = static_cast<T>(index);
    }
  });
  return converted;
}

template <class Kind>
std::vector<Tensor> parts_of(const Value& value, const Kind& data) {
  return {as_indices(data.indices(), value.indices().dtype()), data.values(),
          as_indices(data.dense_shape(), value.dense_shape().dtype())};
}

std::vector<Tensor> split_into_parts(const Value& value, const Data& data) {
  if ((value.is_dense() || value.is_array()) && data.is<Tensor>()) return {data.tensor()};
  if (value.is_sparse() && data.is<SparseTensor>()) return parts_of(value, data.sparse());
  if (value.is_slices() && data.is<IndexedSlices>()) return parts_of(value, data.slices());
  if (value.is_ragged() && data.is<RaggedTensor>() &&
      std::ssize(data.ragged().row_splits()) == value.ragged_rank()) {
    std::vector<Tensor> parts;
    for (const Tensor& splits : data.ragged().row_splits()) {
      parts.push_back(as_indices(splits, value.parts()[parts.size()].type().dtype));
    }
    parts.push_back(data.ragged().values());
    return parts;
  }
  if (value.is_dense() && data.is<SparseTensor>()) {
    fail("Failed to convert elements of ", data, " to Tensor. Consider casting elements to a ",
         "supported type. ", value, " takes a dense tensor: feed to_dense() of this one, or make ",
         "the input with sparse_placeholder and use sparse_to_dense.");
  }
  fail("Cannot feed ", data, " to ", value, ", which is of another kind.");
}

// What a plan may assume of a fed part. Only a placeholder's shape is enforced.
Type fed_type(Output part, const Tensor& tensor) {
  const Type& declared = part.type();
  if (!tensor.has_value()) fail("The tensor fed to '", part.name(), "' has no value.");
  if (tensor.dtype() != declared.dtype) {
    fail("Cannot feed ", tensor, " to '", part.name(), "', whose dtype is ", declared.dtype, ".");
  }
  if (declared.array_depth > 0) return {declared.dtype, Shape::any()};
  const bool fits = tensor.shape().refines(declared.shape);
  if (part.node->op != &kPlaceholder && part.node->op != &kPlaceholderWithDefault) {
    return {declared.dtype, fits ? declared.shape : Shape::any()};
  }
  if (!fits) {
    fail("Cannot feed a value of shape ", tensor.shape(), " to '", part.name(),
         "', which has shape ", declared.shape, ".");
  }
  if (declared.sizes && !to_shape(tensor).refines(*declared.sizes)) {
    fail("Cannot feed the sizes ", format_values(tensor), " to '", part.name(), "', which must be ",
         *declared.sizes, ".");
  }
  return declared;
}

void add_feed(const Feed& feed, Request& request, std::vector<Tensor>& fed) {
  const std::vector<Tensor> tensors = split_into_parts(feed.value, feed.data);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Output part = feed.value.parts()[i];
    const auto earlier =
        std::find_if(request.feeds.begin(), request.feeds.end(),
                     [part](const Request::Fed& other) { return other.value == part; });
    if (earlier != request.feeds.end()) {
      if (tensors.size() > 1 && fed[earlier - request.feeds.begin()] == tensors[i]) continue;
      fail("'", part.name(), "' is fed more than once.");
    }
    request.feeds.push_back({part, fed_type(part, tensors[i])});
    // Plans count on a scalar holding no buffer.
    fed.push_back(tensors[i].size() == 1 && Access::is_borrowed(tensors[i]) ? tensors[i].clone()
                                                                            : tensors[i]);
  }
}

}  // namespace

Request make_request(const Graph& graph, const Values& fetches, const std::vector<Feed>& feeds,
                     std::vector<Tensor>& fed) {
  Request request;
  for (const Value& fetch : fetches) {
    require_top_level(graph, fetch, "fetch");
    if (fetch.kind() == Value::Kind::operation) {
      request.targets.push_back(fetch.output().node);
    } else {
      request.fetches.insert(request.fetches.end(), fetch.parts().begin(), fetch.parts().end());
    }
  }
  for (const Feed& feed : feeds) {
    require_top_level(graph, feed.value, "feed");
    const Node& node = *feed.value.output().node;
    try {
      add_feed(feed, request, fed);
    } catch (const Error& error) {
      throw error.at(node.label(), node.line);
    }
  }
  return request;
}

std::vector<Data> assemble(const Values& fetches, std::span<Tensor> parts) {
  std::vector<Data> results;
  results.reserve(fetches.size());
  for (const Value& fetch : fetches) {
    Data& data = results.emplace_back();
    if (!fetch.has_value() || fetch.kind() == Value::Kind::operation) continue;
    const std::span<Tensor> own = parts.first(fetch.parts().size());
    parts = parts.subspan(own.size());
    try {
      if (fetch.is_sparse()) {
        data = SparseTensor(own[0], own[1], own[2]);
      } else if (fetch.is_slices()) {
        data = IndexedSlices(own[0], own[1], own[2]);
      } else if (fetch.is_ragged()) {
        data = RaggedTensor(own.back(), std::vector(own.begin(), own.end() - 1));
      } else {
        data = std::move(own[0]);
      }
    } catch (const Error& error) {
      throw error.at("the fetch " + fetch.name(), fetch.output().node->line);
    }
  }
  return results;
}

}  // namespace runnel::internal
