// The network: letters become vectors, LSTMs read those in both directions, and each frame scores
// every phoneme. The dictionary does not say which letter makes which sound. CTC needs no such
// alignment: it adds a class for "nothing new here", the blank, and sums over all alignments.
#include "model.h"

namespace pronounce {
namespace {

namespace rn = runnel;

constexpr int kEmbeddingSize = 64;
constexpr double kLargestGradient = 5;

/// From (frames, batch, features) to (frames, batch, 2 * units).
rn::Value bidirectional_lstm(const rn::Value& inputs, int units, const std::string& name) {
  rn::LSTMCell forward(units);
  rn::LSTMCell backward(units);
  const rn::BidirectionalRNNResult result =
      rn::bidirectional_dynamic_rnn(forward, backward, inputs, {.time_major = true, .scope = name});
  return rn::concat({result.forward.outputs, result.backward.outputs}, 2);
}

/// From (frames, batch, features) to (frames, batch, classes), as one matrix product.
rn::Value project(const rn::Value& inputs, int classes) {
  rn::Graph& graph = inputs.graph();
  const int64_t features = inputs.shape().dim(2);
  const rn::Variable kernel =
      graph.variable("output/kernel", {features, classes}, rn::glorot_uniform());
  const rn::Variable bias = graph.variable("output/bias", {classes}, rn::zeros_initializer());
  const rn::Value rows = rn::matmul(rn::reshape(inputs, {-1, features}), kernel) + bias;
  return rn::reshape(rows, {rn::dim(inputs, 0), rn::dim(inputs, 1), classes});
}

rn::Value logits_of(const Model& model, const Dictionary& dictionary, const Options& options) {
  const rn::Variable embeddings =
      model.letters.graph().variable("embeddings", {dictionary.letters.size(), kEmbeddingSize},
                                     rn::random_normal_initializer(0, 1));
  rn::Value features = rn::embedding_lookup(embeddings, model.letters);
  for (int layer = 1; layer <= options.layers; ++layer) {
    features = bidirectional_lstm(features, options.units, "layer_" + std::to_string(layer));
    if (options.dropout > 0) features = rn::dropout(features, model.dropout_rate);
  }
  return project(features, dictionary.phonemes.size() + 1);  // The last class is the blank.
}

/// `Optimizer::minimize`, with the gradients summed over the ranks and clipped on the way. That of
/// the embeddings is IndexedSlices, a row for each letter that was looked up, and stays so.
rn::Value training_step(const rn::Value& loss, const rn::Value& learning_rate,
                        const mpi::World& world) {
  const std::vector<rn::Variable> variables = loss.graph().trainable_variables();
  const std::vector<rn::Value> gradients = mpi::all_reduce(world, rn::gradients(loss, variables));
  const rn::Clipped clipped = rn::clip_by_global_norm(gradients, kLargestGradient);
  std::vector<rn::GradientAndVariable> updates(variables.size());
  for (size_t i = 0; i < variables.size(); ++i) updates[i] = {clipped.values[i], variables[i]};
  return rn::AdamOptimizer(learning_rate).apply_gradients(updates);
}

}  // namespace

Model build_model(rn::Graph& graph, const Dictionary& dictionary, const Options& options,
                  const mpi::World& world) {
  // Each rank drops other outputs. The first weights are rank 0's.
  graph.set_random_seed(options.seed + (int64_t{world.rank()} << 32));
  Model model;
  model.letters = graph.placeholder("letters", rn::int32, {rn::unknown, rn::unknown});
  model.phonemes = graph.sparse_placeholder("phonemes", rn::int32, {rn::unknown, rn::unknown});
  model.learning_rate = graph.placeholder("learning_rate", rn::float32, {});
  model.dropout_rate = rn::placeholder_with_default(graph.constant(0.0), {}, "dropout_rate");
  model.weight = graph.placeholder("weight", rn::float32, {});

  const rn::Value logits = logits_of(model, dictionary, options);
  const rn::Value lengths = rn::fill({rn::dim(logits, 1)}, rn::dim(logits, 0));

  const rn::Value loss =
      model.weight * rn::reduce_sum(rn::ctc_loss(model.phonemes, logits, lengths));
  // Dividing by the full size gives each word the same weight, even in a small batch.
  model.train = training_step(loss / options.batch_size, model.learning_rate, world);
  model.loss = mpi::all_reduce(world, loss)[0];

  const rn::CtcBeamSearchResult search =
      rn::ctc_beam_search_decoder(logits, lengths, {.beam_width = options.beam_width});
  model.decoded = rn::cast(search.decoded[0], rn::int32);
  model.edits = rn::edit_distance(model.decoded, model.phonemes, /*normalize=*/false);

  model.letter_symbols = graph.variable("letter_symbols", dictionary.letters.symbols());
  model.phoneme_symbols = graph.variable("phoneme_symbols", dictionary.phonemes.symbols());
  model.epochs_done = graph.variable("epochs_done", 0);
  model.count_epoch = rn::assign_add(model.epochs_done, 1);
  return model;
}

}  // namespace pronounce
