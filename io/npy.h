// NumPy's .npy files.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runnel/core/tensor.h"

namespace runnel {

/// Reads any header version, either byte order and either axis order. A number type that Runnel
/// lacks becomes the next wider one, and Unicode strings become UTF-8. Pickled objects, complex
/// numbers and records give UNIMPLEMENTED.
absl::StatusOr<Tensor> read_npy(const std::string& path);

/// Strings are written as NumPy's fixed-width bytes, which cannot keep zeros at a string's end.
/// The file is written in place, so a failure may leave a part of it.
absl::Status write_npy(const std::string& path, const Tensor& tensor);

}  // namespace runnel
