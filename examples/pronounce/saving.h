// Saving the model as a SavedModel, and coming back to it.
#pragma once

#include <functional>
#include <string>

#include "dictionary.h"
#include "model.h"
#include "runnel/runnel.h"

namespace pronounce {

/// Saves all that pronouncing needs, and all that training needs to go on.
void save(runnel::Session& session, const Model& model, const std::string& folder);

/// Restores every variable, the optimizer's too. Throws if the saved model has other sizes, or
/// learned from other letters or phonemes.
void resume(runnel::Session& session, const Model& model, const std::string& folder);

/// A saved model, ready to pronounce.
struct Speaker {
  Dictionary dictionary;  // The alphabets alone.
  /// From `letters_of` to the phonemes of each word.
  std::function<runnel::SparseTensor(const runnel::Tensor&)> decode;
};

Speaker load(const std::string& folder, int threads);

}  // namespace pronounce
