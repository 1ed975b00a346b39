// Vectorised functions of float32 rows, each a `RowFunction` of one operand.
#pragma once

#include <cstddef>
#include <cstdint>

namespace runnel::kernels {

void exp_row(const std::byte* const* operands, std::byte* result, int64_t count);
void log_row(const std::byte* const* operands, std::byte* result, int64_t count);
void tanh_row(const std::byte* const* operands, std::byte* result, int64_t count);
void sigmoid_row(const std::byte* const* operands, std::byte* result, int64_t count);

}  // namespace runnel::kernels
