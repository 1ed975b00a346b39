#include "model.h"

#include "runnel/runnel.h"

namespace word2vec {
namespace {

namespace rn = runnel;

// The whole batch shares one draw of negative words, so that scoring them is one matmul.
constexpr int64_t kDrawn = 64;
constexpr double kDistortion = 0.75;
constexpr int64_t kNearest = 9;

}  // namespace

Model build_model(rn::Graph& graph, const Corpus& corpus, const Options& options) {
  const rn::Shape shape = {std::ssize(corpus.words), options.width};
  const double spread = 0.5 / options.width;
  const rn::Variable vectors = graph.variable(
      "vectors", shape, rn::random_uniform_initializer(-spread, spread, options.seed));
  const rn::Variable as_context = graph.variable("as_context", shape, rn::zeros_initializer());

  Model model;
  model.centres = graph.placeholder("centres", rn::int32, {rn::unknown});
  model.contexts = graph.placeholder("contexts", rn::int32, {rn::unknown});
  const rn::Candidates drawn =
      rn::fixed_unigram_candidate_sampler(rn::expand_dims(model.contexts, 1), kDrawn, corpus.counts,
                                          kDistortion, {.unique = false, .seed = options.seed + 1});
  const rn::Value centres = rn::gather(vectors, model.centres);
  const rn::Value true_scores = rn::reduce_sum(centres * rn::gather(as_context, model.contexts), 1);
  const rn::Value drawn_scores =
      rn::matmul(centres, rn::gather(as_context, drawn.sampled_candidates), {.transpose_b = true});
  const rn::Value losses = rn::softplus(-true_scores) +
                           rn::reduce_mean(rn::softplus(drawn_scores), 1) * options.negatives;
  model.loss = rn::reduce_mean(losses);
  rn::Value objective = rn::reduce_sum(losses);
  if (options.l2 > 0) objective = objective + rn::reduce_sum(rn::square(vectors)) * options.l2;
  model.train = rn::AdagradOptimizer(options.learning_rate).minimize(objective);

  model.query = graph.placeholder("query", rn::int32, {});
  const rn::Value directions = rn::l2_normalize(vectors, 1);
  const rn::Value cosines = rn::reduce_sum(directions * rn::gather(directions, model.query), 1);
  model.nearest = rn::top_k(cosines, std::min(kNearest, shape[0])).indices;
  return model;
}

}  // namespace word2vec
