#pragma once

#include "dictionary.h"
#include "options.h"
#include "ranks.h"
#include "runnel/runnel.h"

namespace pronounce {

/// The values of the graph that the rest of the program feeds and fetches.
struct Model {
  // Inputs.
  runnel::Value letters;        // See `letters_of`.
  runnel::Value phonemes;       // See `phonemes_of`.
  runnel::Value learning_rate;  // A scalar.
  runnel::Value dropout_rate;   // A scalar, which is 0 unless it is fed.
  runnel::Value weight;         // A scalar: 1 if this rank's words count in training, or else 0.

  // Outputs.
  runnel::Value loss;     // Summed over every rank's part of the batch.
  runnel::Value train;    // An operation that takes one step.
  runnel::Value decoded;  // The likeliest phonemes of each word, as a sparse matrix.
  runnel::Value edits;    // For each word, the edit distance from `decoded` to `phonemes`.

  // Kept in variables, so that they are saved with the weights.
  runnel::Variable letter_symbols;
  runnel::Variable phoneme_symbols;
  runnel::Variable epochs_done;
  runnel::Value count_epoch;  // Adds one to `epochs_done`.
};

/// Adds the model to a graph. Nothing is computed until a session runs it.
Model build_model(runnel::Graph& graph, const Dictionary& dictionary, const Options& options,
                  const mpi::World& world);

}  // namespace pronounce
