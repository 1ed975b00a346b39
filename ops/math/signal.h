// Spectra of float signals, which lie along the last axis.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// Complex numbers, as two values of one shape.
struct Spectrum {
  Value real;
  Value imaginary;
};

/// The first `length` / 2 + 1 frequencies of the signal's first `length` samples.
Spectrum rfft(const Operand& signal, const Operand& length);
/// The signal of `length` samples that has these frequencies. Any further ones are ignored.
Value irfft(const Spectrum& spectrum, const Operand& length);

/// The spectra of whole frames that start every `frame_step` samples, on a new axis before the
/// last. Each has a Hann window, and is padded with zeros to a power of 2. As in TensorFlow, the
/// window is periodic for an even length, symmetric for an odd one, and 1 for a single sample.
Spectrum stft(const Operand& signal, int64_t frame_length, int64_t frame_step);

}  // namespace runnel
