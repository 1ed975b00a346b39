// A SparseTensor is not a Tensor.
//
// A record may hold a SparseTensor as three strings. What `deserialize_sparse` makes of them is
// still three tensors (indices, values and a shape), which an op on dense tensors refuses. Convert
// it with `sparse_to_dense`, or use an op that takes it as it is.
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

int main() {
  rn::Graph graph;
  const rn::Value original = graph.sparse_placeholder("original", rn::float32, {3, 4});
  const rn::Value record = rn::serialize_sparse(original);
  const rn::Value features = rn::deserialize_sparse(record, rn::float32, /*rank=*/2);
  const rn::Value weights = graph.constant({{1.0}, {10.0}, {100.0}, {1000.0}});

  try {
    rn::matmul(features, weights);
  } catch (const rn::Error& error) {
    std::cout << "The trap:\n" << error.what() << "\n\n";
  }

  const rn::Value dense = rn::sparse_to_dense(features);
  const rn::Value product = rn::matmul(dense, weights);
  const rn::Value same_product = rn::sparse_dense_matmul(features, weights);

  rn::Session session(graph);
  const rn::SparseTensor data({{0, 0}, {1, 2}}, {1.F, 2.F}, {3, 4});
  const absl::StatusOr<rn::Results> results =
      session.run({dense, product, same_product}, {{original, data}});
  if (!results.ok()) {
    std::cerr << results.status() << '\n';
    return 1;
  }
  std::cout << "The fix:\n"
            << "sparse_to_dense:     " << (*results)[0] << '\n'
            << "then matmul:         " << (*results)[1] << '\n'
            << "sparse_dense_matmul: " << (*results)[2] << '\n';
}
