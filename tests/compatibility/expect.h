// Checks for the programs of this folder. A failed one ends the program.
#pragma once

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "runnel/runtime/session.h"

namespace rn = runnel;

inline void expect(bool holds, rn::SourceLine line = rn::SourceLine::here()) {
  if (holds) return;
  std::cerr << line << ": the check failed\n";
  std::exit(1);
}

inline rn::Results run(rn::Session& session, const rn::Values& fetches,
                       const std::vector<rn::Feed>& feeds = {},
                       rn::SourceLine line = rn::SourceLine::here()) {
  absl::StatusOr<rn::Results> results = session.run(fetches, feeds);
  if (!results.ok()) std::cerr << results.status() << '\n';
  expect(results.ok(), line);
  return *std::move(results);
}

/// Compares the elements of a numeric or bool tensor, in row-major order.
inline void expect_near(const rn::Tensor& tensor, const std::vector<double>& wanted,
                        rn::SourceLine line = rn::SourceLine::here()) {
  bool is_near = tensor.size() == std::ssize(wanted);
  for (int64_t i = 0; is_near && i < tensor.size(); ++i) {
    const double element = tensor.dtype() == rn::float32   ? tensor.values<float>()[i]
                           : tensor.dtype() == rn::float64 ? tensor.values<double>()[i]
                           : tensor.dtype() == rn::int32   ? tensor.values<int32_t>()[i]
                           : tensor.dtype() == rn::int64
                               ? static_cast<double>(tensor.values<int64_t>()[i])
                               : tensor.values<bool>()[i];
    is_near = std::abs(element - wanted[i]) < 1e-3;
  }
  if (!is_near) std::cerr << "Got " << tensor << '\n';
  expect(is_near, line);
}

/// The same for a value that needs no feeds or variables.
inline void expect_value(const rn::Value& value, const std::vector<double>& wanted,
                         rn::SourceLine line = rn::SourceLine::here()) {
  rn::Session session(value.graph(), {.threads = 1});
  expect_near(run(session, value, {}, line)[0].tensor(), wanted, line);
}
