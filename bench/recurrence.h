// Ways to read step i in one recurrence: h = tanh(row(i) + h * w), with row(i) from tanh(x).
#pragma once

#include <vector>

#include "runnel/runtime/session.h"

namespace runnel::bench {

enum class Reader {
  gather_sparse,  // Straight from x, with tanh on the row. The gradient stays IndexedSlices.
  gather_dense,   // From tanh(x), whose gradient needs the slices dense.
  tensor_array,   // From tanh(x), unstacked.
  slice,          // From tanh(x), by a subscript.
};

struct NamedReader {
  Reader reader;
  const char* name;
};

inline constexpr NamedReader kReaders[] = {{Reader::gather_sparse, "gather_sparse"},
                                           {Reader::gather_dense, "gather_dense"},
                                           {Reader::tensor_array, "tensor_array"},
                                           {Reader::slice, "slice"}};

struct Workload {
  int64_t rows;
  int64_t steps;  // If not as many as the rows, each reads a random one.
  Shape row;
};

/// The recurrence's graph, with seeded inputs. It gives the sum of every h, or its gradients.
class Recurrence {
 public:
  Recurrence(const Workload& work, Reader reader, bool with_gradients,
             const SessionOptions& options);

  absl::StatusOr<Results> run() { return session_.run(fetches_, feeds_); }
  /// Whether building the gradients warned that slices become dense.
  bool warned() const { return warned_; }

 private:
  Graph graph_;
  Session session_;
  Values fetches_;
  std::vector<Feed> feeds_;
  bool warned_ = false;
};

}  // namespace runnel::bench
