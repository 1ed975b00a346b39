#include "options.h"

#include <stdexcept>

#include "common/flags.h"

namespace pronounce {
namespace {

constexpr char kSummary[] =
    R"(Learns to pronounce words from a dictionary, tests itself on every tenth word,
which it has not seen, and then pronounces each WORD.)";

constexpr char kFooter[] =
    R"(A dictionary has lines such as "read R EH D" and "read(2) R IY D". The default is
the CMU Pronouncing Dictionary, from Debian's package pocketsphinx-en-us.

Examples:
  pronounce runnel tensor gradient
  pronounce --layers 2 --units 192 --dropout 0.2 --learning-rate 0.003 --epochs 10
  pronounce --save model
  pronounce --load model runnel)";

std::vector<examples::Flag> flags_of(Options& options) {
  return {
      {"--dictionary", &options.dictionary, "the file to learn from"},
      {"--units", &options.units, "the width of each LSTM", 1, 4096},
      {"--layers", &options.layers, "bidirectional layers", 1, 16},
      {"--dropout", &options.dropout, "the share of each layer's outputs to drop in training", 0,
       0.9},
      {"--epochs", &options.epochs, "passes over the training words", 1, 100000},
      {"--batch-size", &options.batch_size, "words in a training step", 1, 4096},
      {"--learning-rate", &options.learning_rate, "Adam's rate at its peak", 1e-9, 1},
      {"--beam-width", &options.beam_width, "pronunciations that the search keeps", 1, 1000},
      {"--seed", &options.seed, "for the first weights and the order of words", 0, 999999},
      {"--threads", &options.threads, "0 is one for each core", 0, 256},
      {"--save", &options.save, "a folder to save the model in, after each epoch"},
      {"--stop-after", &options.stop_after, "the epoch after which to stop; 0 is the last", 0,
       100000},
      {"--resume", &options.resume, "a saved model to go on training, and to save again"},
      {"--load", &options.load, "a saved model to pronounce with, without training"},
  };
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  const examples::CommandLine line = examples::parse_flags(
      {"pronounce", kSummary, "WORD", flags_of(options), kFooter}, argc, argv);
  options.help = line.help;
  options.words = line.words;
  if (!options.load.empty() && !(options.save.empty() && options.resume.empty())) {
    throw std::invalid_argument("--load does not train, so it cannot go with --save or --resume");
  }
  if (options.save.empty()) options.save = options.resume;
  return options;
}

}  // namespace pronounce
