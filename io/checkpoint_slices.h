// A partitioned variable is stored as rectangular slices, each under a binary key of its own.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "runnel/core/tensor.h"
#include "runnel/io/proto/tensor.pb.h"

namespace runnel::internal {

/// The whole tensor of an entry that lists slices, which must cover it. `read` reads a key.
Tensor join_slices(const std::string& key, const proto::BundleEntryProto& entry,
                   absl::FunctionRef<Tensor(const std::string&)> read);

/// The part of a tensor that a saver's text names, as in "20 4 7,7:-": the whole's sizes, and for
/// each axis a start and a length, or "-" for all of it. An empty text names the whole.
Tensor slice_named(const std::string& text, const Tensor& whole);

}  // namespace runnel::internal
