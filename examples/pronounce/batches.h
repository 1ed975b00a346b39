// From words to tensors.
#pragma once

#include <vector>

#include "dictionary.h"
#include "runnel/runnel.h"

namespace pronounce {

/// CTC emits at most one phoneme a frame, and a word can have more phonemes than letters, as "x"
/// has. So each letter is fed twice.
inline constexpr int kFramesPerLetter = 2;

/// A word, with one of its pronunciations.
struct Example {
  Ids letters;
  Ids phonemes;
};

/// Whether there is a frame for each phoneme, and one for the blank between any equal two.
bool fits_its_frames(const Example& example);

/// Examples whose words have one length, so that nothing needs padding.
using Batch = std::vector<const Example*>;

/// Batches of at most `size`. They point into `examples`, and keep their order within each length.
std::vector<Batch> make_batches(const std::vector<Example>& examples, int size);

/// The letter of each frame: a matrix of shape (frames, batch).
runnel::Tensor letters_of(const Batch& batch);
/// A row of phonemes for each example. Rows differ in length, so the matrix is sparse.
runnel::SparseTensor phonemes_of(const Batch& batch);

}  // namespace pronounce
