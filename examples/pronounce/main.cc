// Learns to pronounce English from the CMU Pronouncing Dictionary, of Carnegie Mellon University.
//
// model.cc builds the graph, once. This file runs it: to train, to test, and to pronounce. Each run
// computes only what its fetches need, so one graph serves all three.
//
// Under mpirun every rank trains, on its share of each batch. Rank 0 alone does the rest.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <random>
#include <stdexcept>

#include "batches.h"
#include "common/progress_bar.h"
#include "common/status.h"
#include "dictionary.h"
#include "model.h"
#include "options.h"
#include "ranks.h"
#include "runnel/io/text.h"
#include "runnel/runnel.h"
#include "saving.h"

namespace pronounce {
namespace {

namespace rn = runnel;

constexpr int kTestBatchSize = 256;

struct Split {
  std::vector<Example> training;
  std::vector<Example> held_out;  // Every pronunciation of every tenth word.
  size_t skipped = 0;
};

Split split_words(const Dictionary& dictionary) {
  Split split;
  for (size_t i = 0; i < dictionary.words.size(); ++i) {
    const Word& word = dictionary.words[i];
    for (const Ids& phonemes : word.pronunciations) {
      const Example example = {word.letters, phonemes};
      if (i % 10 == 9) {
        split.held_out.push_back(example);
      } else if (fits_its_frames(example)) {
        split.training.push_back(example);
      } else {
        ++split.skipped;
      }
    }
  }
  return split;
}

void describe(const Dictionary& dictionary, const Split& split) {
  std::printf("%zu words, of which %zu are held out.\n", dictionary.words.size(),
              dictionary.words.size() / 10);
  std::printf("Training on %zu pronunciations, and skipping %zu that have too many phonemes.\n",
              split.training.size(), split.skipped);
}

rn::Results run(rn::Session& session, const rn::Values& fetches,
                const std::vector<rn::Feed>& feeds = {}) {
  return examples::or_throw(session.run(fetches, feeds));
}

/// The rate rises over the first twentieth of training, and then falls to zero.
float learning_rate(double peak, double progress) {
  constexpr double kWarmUp = 0.05;
  return static_cast<float>(peak * std::min(progress / kWarmUp, (1 - progress) / (1 - kWarmUp)));
}

/// Learns from a batch, of which each rank takes a share. Returns the loss of the whole.
float take_step(rn::Session& session, const Model& model, const Batch& batch, float rate,
                const Options& options, const mpi::World& world) {
  // A batch may have fewer words than there are ranks. One with none runs a word for nothing.
  Batch mine = world.share(batch);
  const float weight = mine.empty() ? 0 : 1;
  if (mine.empty()) mine.push_back(batch[0]);
  return run(session, {model.loss, model.train},
             {{model.letters, letters_of(mine)},
              {model.phonemes, phonemes_of(mine)},
              {model.weight, weight},
              {model.learning_rate, rate},
              {model.dropout_rate, static_cast<float>(options.dropout)}})[0]
      .scalar<float>();
}

void train(rn::Session& session, const Model& model, std::vector<Example> examples,
           const Options& options, const mpi::World& world) {
  std::mt19937 random(options.seed);
  const int first = run(session, model.epochs_done)[0].scalar<int32_t>();
  if (first > 0 && world.rank() == 0) std::printf("Resuming after epoch %d.\n", first);
  const int end =
      options.stop_after > 0 ? std::min(options.stop_after, options.epochs) : options.epochs;
  for (int epoch = 0; epoch < end; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    std::shuffle(examples.begin(), examples.end(), random);
    std::vector<Batch> batches = make_batches(examples, options.batch_size);
    std::shuffle(batches.begin(), batches.end(), random);
    if (epoch < first) continue;  // Shuffled all the same, for the order of an unbroken run.

    const std::string title =
        "Epoch " + std::to_string(epoch + 1) + " of " + std::to_string(options.epochs);
    double loss = 0;
    int64_t done = 0;
    for (examples::ProgressBar bar(title, std::ssize(examples)); const Batch& batch : batches) {
      const double progress =
          (epoch + (done + 0.5 * batch.size()) / examples.size()) / options.epochs;
      const float rate = learning_rate(options.learning_rate, progress);
      loss += take_step(session, model, batch, rate, options, world);
      if (!std::isfinite(loss))
        throw std::runtime_error("training diverged; lower --learning-rate");
      done += std::ssize(batch);
      if (world.rank() == 0) bar.update(done, loss / done);
    }
    run(session, model.count_epoch);
    if (world.rank() != 0) continue;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("%s: loss %.2f, %.1f s, %.0f words a second\n", title.c_str(), loss / done,
                time.count(), done / time.count());
    if (!options.save.empty()) save(session, model, options.save);
  }
}

/// Each word is scored against the nearest of its pronunciations.
void test(rn::Session& session, const Model& model, const std::vector<Example>& examples) {
  using Score = std::pair<double, size_t>;  // The edits, and the phonemes that they are out of.
  std::map<Ids, Score> nearest;
  for (const Batch& batch : make_batches(examples, kTestBatchSize)) {
    const rn::Results results =
        run(session, model.edits,
            {{model.letters, letters_of(batch)}, {model.phonemes, phonemes_of(batch)}});
    for (size_t i = 0; i < batch.size(); ++i) {
      const Score score = {results[0].values<float>()[i], batch[i]->phonemes.size()};
      Score& best = nearest.try_emplace(batch[i]->letters, score).first->second;
      best = std::min(best, score);
    }
  }
  double wrong_words = 0;
  double edits = 0;
  double phonemes = 0;
  for (const auto& [letters, score] : nearest) {
    wrong_words += score.first > 0 ? 1 : 0;
    edits += score.first;
    phonemes += score.second;
  }
  std::printf("On the held-out words: word error rate %.1f%%, phoneme error rate %.1f%%\n",
              100 * wrong_words / nearest.size(), 100 * edits / phonemes);
}

void say(const Speaker& speaker, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const Example example = {speaker.dictionary.spell(word), {}};
    const Ids phonemes = speaker.decode(letters_of({&example})).values().to_vector<int>();
    const std::string sounds = speaker.dictionary.phonemes.join(phonemes);
    std::printf("%-16s %s\n", rn::printable(word, word.size()).c_str(),
                rn::printable(sounds, sounds.size()).c_str());
  }
}

void learn_and_pronounce(const Options& options, const mpi::World& world) {
  if (options.dictionary == kDefaultDictionary && !std::filesystem::exists(options.dictionary)) {
    throw std::runtime_error(
        "the dictionary is missing; install the package pocketsphinx-en-us, or name another with "
        "--dictionary");
  }
  const Dictionary dictionary = read_dictionary(options.dictionary);
  // Before training, so that a mistake costs no time.
  for (const std::string& word : options.words) dictionary.spell(word);
  const Split split = split_words(dictionary);
  if (world.rank() == 0) describe(dictionary, split);
  if (split.training.empty()) throw std::runtime_error("there is nothing to train on");

  rn::Graph graph;
  const Model model = build_model(graph, dictionary, options, world);
  rn::Session session(graph, {.threads = options.threads > 0 ? options.threads : world.threads()});
  if (world.rank() == 0) {
    run(session, rn::global_variables_initializer(graph));
    if (!options.resume.empty()) resume(session, model, options.resume);
    // A new folder is tried at once too. A model that is there stays until an epoch is done.
    if (!options.save.empty() && !std::filesystem::exists(options.save + "/saved_model.pb")) {
      save(session, model, options.save);
    }
  }
  run(session, mpi::broadcast_variables(world, graph));

  train(session, model, split.training, options, world);
  if (world.rank() != 0) return;
  if (!split.held_out.empty()) test(session, model, split.held_out);
  const auto decode = [&](const rn::Tensor& letters) {
    return run(session, model.decoded, {{model.letters, letters}})[0].sparse();
  };
  say({{dictionary.letters, dictionary.phonemes, {}}, decode}, options.words);
}

}  // namespace
}  // namespace pronounce

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Keeps lines in step with the progress bar's.
  try {
    const pronounce::Options options = pronounce::parse_options(argc, argv);
    const pronounce::mpi::World world;
    if (!options.help.empty()) {
      if (world.rank() == 0) std::fputs(options.help.c_str(), stdout);
    } else if (options.load.empty()) {
      pronounce::learn_and_pronounce(options, world);
    } else if (world.rank() == 0) {
      pronounce::say(pronounce::load(options.load, options.threads), options.words);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "pronounce: %s\nSee pronounce --help.\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "pronounce: %s\n", error.what());
    return 1;
  }
}
