// Skip-gram with negative sampling (Mikolov et al., 2013), and the audit of its training step.
//
// model.cc builds the graph. This file makes pairs of nearby words, and runs it.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <random>
#include <stdexcept>

#include "common/progress_bar.h"
#include "common/status.h"
#include "model.h"
#include "runnel/inspect/sparsity_audit.h"
#include "runnel/io/text.h"
#include "runnel/ops/state/variables.h"

namespace word2vec {
namespace {

namespace rn = runnel;
using examples::or_throw;

// A word that is more than this share of the text is skipped now and then, as it says little.
constexpr double kCommonShare = 1e-4;

// An epoch's text, and its positions in the order in which they are taken.
class Pairs {
 public:
  Pairs(const Corpus& corpus, int window, std::mt19937& random) : window_(window), random_(random) {
    // In a short text, no word is so common that it can be spared.
    const double common = std::max(kCommonShare * static_cast<double>(corpus.text.size()), 100.0);
    std::uniform_real_distribution<double> chance;
    for (const int word : corpus.text) {
      if (chance(random) < std::sqrt(common / corpus.counts[word])) text_.push_back(word);
    }
    order_.resize(text_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), random);
  }

  int64_t total() const { return std::ssize(order_); }
  int64_t done() const { return done_; }

  /// The feeds of about `count` pairs. Near words are paired more often than far ones.
  std::vector<rn::Feed> next(const Model& model, int count) {
    std::vector<int> centres;
    std::vector<int> contexts;
    while (done_ < total() && std::ssize(centres) < count) {
      const int64_t at = order_[done_++];
      const int reach = std::uniform_int_distribution(1, window_)(random_);
      for (int64_t i = std::max<int64_t>(at - reach, 0); i <= at + reach && i < total(); ++i) {
        if (i == at) continue;
        centres.push_back(text_[i]);
        contexts.push_back(text_[at]);
      }
    }
    return {{model.centres, centres}, {model.contexts, contexts}};
  }

 private:
  int window_;
  std::mt19937& random_;
  std::vector<int> text_;
  std::vector<int64_t> order_;
  int64_t done_ = 0;
};

void train_epoch(rn::Session& session, const Model& model, Pairs pairs, int batch_size,
                 const std::string& title) {
  const auto start = std::chrono::steady_clock::now();
  double loss = 0;
  int64_t steps = 0;
  for (examples::ProgressBar bar(title, pairs.total()); pairs.done() < pairs.total();) {
    const std::vector<rn::Feed> feeds = pairs.next(model, batch_size);
    loss += or_throw(session.run({model.loss, model.train}, feeds))[0].scalar<float>();
    if (!std::isfinite(loss)) throw std::runtime_error("training diverged; lower --learning-rate");
    bar.update(pairs.done(), loss / static_cast<double>(++steps));
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << title << ": loss " << std::fixed << std::setprecision(2)
            << loss / static_cast<double>(steps) << ", " << time.count() << " s\n";
}

// The words asked for, or else some of several frequencies.
std::vector<int> queries_of(const Corpus& corpus, const Options& options) {
  std::vector<int> queries;
  for (const std::string& word : options.words) {
    const auto found = corpus.ids.find(rn::folded(word));
    if (found == corpus.ids.end()) {
      rn::fail("The word \"", rn::printable(word), "\" is not in the text ", options.min_count,
               " times or more.");
    }
    queries.push_back(found->second);
  }
  for (size_t share = 256; options.words.empty() && share >= 8; share /= 2) {
    queries.push_back(static_cast<int>(corpus.words.size() / share));
  }
  queries.erase(std::unique(queries.begin(), queries.end()), queries.end());
  return queries;
}

void print_nearest(rn::Session& session, const Model& model, const Corpus& corpus, int query) {
  const rn::Results nearest = or_throw(session.run(model.nearest, {{model.query, query}}));
  std::cout << rn::printable(corpus.words[query]) << ':';
  for (const int word : nearest[0].values<int>()) {
    if (word != query) std::cout << ' ' << rn::printable(corpus.words[word]);
  }
  std::cout << '\n';
}

void learn(const Options& options) {
  if (options.text == kDefaultText && !std::filesystem::exists(options.text)) {
    rn::fail("The text is missing. Install the package dict-gcide, or name another with --text.");
  }
  const Corpus corpus = read_corpus(options.text, options.min_count);
  if (corpus.words.size() < 2) {
    rn::fail(options.text, " has fewer than two words that occur ", options.min_count,
             " times or more. See --min-count.");
  }
  const std::vector<int> queries = queries_of(corpus, options);
  std::cout << corpus.text.size() << " words, of which " << corpus.words.size() << " differ.\n";

  rn::Graph graph;
  const Model model = build_model(graph, corpus, options);
  rn::Session session(graph, {.threads = options.threads});
  or_throw(session.run(rn::global_variables_initializer(graph)));

  std::mt19937 random(options.seed);
  const std::vector<rn::Feed> batch =
      Pairs(corpus, options.window, random).next(model, options.batch_size);
  const rn::SparsityAudit audit = or_throw(rn::audit_sparsity(session, model.train, batch));
  std::cout << "\nThe audit of a step is " << (audit.is_clean() ? "clean" : "not clean") << ":\n"
            << audit << '\n';
  if (options.epochs == 0) return;

  for (int epoch = 1; epoch <= options.epochs; ++epoch) {
    train_epoch(session, model, Pairs(corpus, options.window, random), options.batch_size,
                rn::to_string("Epoch ", epoch, " of ", options.epochs));
  }
  std::cout << "\nNearest words:\n";
  for (const int query : queries) print_nearest(session, model, corpus, query);
}

}  // namespace
}  // namespace word2vec

int main(int argc, char** argv) {
  std::cout << std::unitbuf;  // Keeps lines in step with the progress bar's.
  try {
    const word2vec::Options options = word2vec::parse_options(argc, argv);
    std::cout << options.help;
    if (options.help.empty()) word2vec::learn(options);
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "word2vec: " << error.what() << "\nSee word2vec --help.\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "word2vec: " << error.what() << '\n';
    return 1;
  }
}
