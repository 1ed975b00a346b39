#include "options.h"

#include "common/flags.h"

namespace word2vec {
namespace {

constexpr char kSummary[] =
    R"(Audits a training step of skip-gram with negative sampling, learns a vector for
each word of a text, and prints the words that are nearest to each WORD.)";

constexpr char kFooter[] =
    R"(The default text is the GNU Collaborative International Dictionary of English,
from Debian's package dict-gcide.

Examples:
  word2vec king river red
  word2vec --text novel.txt --epochs 20 whale
  word2vec --l2 1e-6 --epochs 0)";

std::vector<examples::Flag> flags_of(Options& options) {
  return {
      {"--text", &options.text, "the file to learn from, plain or packed with gzip"},
      {"--min-count", &options.min_count, "rarer words are left out", 1, 1e9},
      {"--width", &options.width, "numbers in a word's vector", 1, 4096},
      {"--window", &options.window, "how far apart a word and its context may be", 1, 100},
      {"--negatives", &options.negatives, "the weight of drawn words against a true one", 1, 100},
      {"--epochs", &options.epochs, "passes over the text; 0 only audits", 0, 100000},
      {"--batch-size", &options.batch_size, "pairs of words in a training step", 1, 65536},
      {"--learning-rate", &options.learning_rate, "Adagrad's rate", 1e-9, 10},
      {"--l2", &options.l2, "the weight of a penalty on the whole table, for the audit to catch", 0,
       1},
      {"--seed", &options.seed, "for the first vectors and every draw", 0, 999999},
      {"--threads", &options.threads, "0 is one for each core", 0, 256},
  };
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  const examples::CommandLine line =
      examples::parse_flags({"word2vec", kSummary, "WORD", flags_of(options), kFooter}, argc, argv);
  options.help = line.help;
  options.words = line.words;
  return options;
}

}  // namespace word2vec
