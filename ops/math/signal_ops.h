// What loading and saving need of the spectra.
#pragma once

#include "runnel/core/op.h"
#include "runnel/ops/math/signal.h"

namespace runnel::internal {

/// From (signal, length) to (real, imaginary), and from (real, imaginary, length) to the signal.
/// TensorFlow's ops of these names take or give one complex tensor, so saving translates them.
extern const OpDef kFourier, kInverseFourier;

/// `stft`, with a Hann window that is periodic or symmetric whatever its length.
Spectrum frame_spectra(const Operand& signal, int64_t frame_length, int64_t frame_step,
                       bool is_periodic);

}  // namespace runnel::internal
