#pragma once

#include "corpus.h"
#include "options.h"
#include "runnel/core/graph.h"

namespace word2vec {

struct Model {
  /// Fed for a step: words, and for each a word that stood near it.
  runnel::Value centres, contexts;
  /// The mean over the batch.
  runnel::Value loss;
  runnel::Value train;
  /// For the word `query`: the words with the most similar vectors, itself included.
  runnel::Value query, nearest;
};

Model build_model(runnel::Graph& graph, const Corpus& corpus, const Options& options);

}  // namespace word2vec
