#include "runnel/decode/decoder.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <random>
#include <sstream>

#include "runnel/decode/word_search.h"
#include "tests/testing.h"

namespace runnel::decoding {
namespace {

using testing::random_tensor;
using testing::throws;
using Words = std::vector<std::string>;
using Path = std::vector<int>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

DecoderOptions exhaustive(std::vector<std::shared_ptr<const Scorer>> scorers) {
  return {.scorers = std::move(scorers),
          .beam_width = 1'000'000,
          .top_paths = 1'000'000,
          .beam_margin = kInfinity};
}

std::string joined(const Words& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
  return text;
}

/// Calls `visit` with every sequence of one class a frame, and its log-probability.
void for_each_path(const Tensor& logits, const std::function<void(const Path&, double)>& visit) {
  const int64_t classes = logits.dim(1);
  std::vector<double> logs = logits.to_vector<double>();
  for (auto row = logs.begin(); row != logs.end(); row += classes) {
    double sum = 0;
    std::for_each(row, row + classes, [&](double x) { sum += std::exp(x); });
    std::for_each(row, row + classes, [&](double& x) { x -= std::log(sum); });
  }
  for (Path path(logits.dim(0));;) {
    double score = 0;
    for (size_t t = 0; t < path.size(); ++t) score += logs[t * classes + path[t]];
    visit(path, score);
    size_t t = 0;
    while (t < path.size() && ++path[t] == classes) path[t++] = 0;
    if (t == path.size()) return;
  }
}

/// An alphabet, and what each class writes, with a space where a word starts.
struct Script {
  Alphabet alphabet;
  Words writes;

  std::string written(const Path& path) const {
    std::string text;
    for (size_t t = 0; t < path.size(); ++t) {
      if (t == 0 || path[t] != path[t - 1]) text += writes[path[t]];
    }
    return text;
  }
  Words words(const Path& path) const {
    std::istringstream text(written(path));
    return {std::istream_iterator<std::string>(text), {}};
  }
};

std::vector<Script> scripts() {
  return {{Alphabet({"a", " ", "b"}, 4), {"a", " ", "b", ""}},
          {Alphabet({"|", "a", "b"}, 4, 1), {" ", "", "a", "b"}},
          {Alphabet({"<pad>", "▁a", "b", "▁", "ab"}, 5), {"", " a", "b", " ", "ab"}},
          {Alphabet({"a", "##b", "ab", "b"}, 5), {" a", "b", " ab", " b", ""}}};
}

/// A random model, with the textbook's definition of back-off. Shorter n-grams may be missing.
struct PlainModel {
  PlainModel(const Words& vocabulary, int order, int seed) : order(order) {
    std::mt19937 random(seed);
    const auto weight = [&] { return -static_cast<float>(random() % 300) / 100; };
    Words words = vocabulary;
    words.insert(words.end(), {"<s>", "</s>", "<unk>"});
    internal::NgramTable table(std::vector<int64_t>(order, 5));
    for (const std::string& word : words) {
      const auto [log, back_off] = ngrams[{word}] = {weight(), weight() + 1};
      table.add_word(word, log, back_off);
    }
    table.set_markers(table.find_word("<s>"), table.find_word("</s>"), table.find_word("<unk>"));
    for (int n = 2; n <= order; ++n) {
      for (int i = 0; i < 15 * n * n / 4; ++i) {
        Words ngram;
        uint32_t context = 0;
        uint32_t word = 0;
        for (int j = 0; j < n; ++j) {
          if (j > 0) context = table.add_context(context, word);
          word = table.find_word(ngram.emplace_back(words[random() % words.size()]));
        }
        const auto [entry, is_new] = ngrams.try_emplace(ngram, weight(), weight() + 1);
        EXPECT_EQ(table.add_ngram(context, word, entry->second.first, entry->second.second),
                  is_new);
      }
    }
    model = std::move(table).finish();
  }

  double conditional(const Words& ngram) const {
    if (ngrams.contains(ngram)) return ngrams.at(ngram).first;
    const auto context = ngrams.find({ngram.begin(), ngram.end() - 1});
    return (context != ngrams.end() ? context->second.second : 0) +
           conditional({ngram.begin() + 1, ngram.end()});
  }
  double sentence(Words words) const {
    words.emplace_back("</s>");
    Words window = {"<s>"};
    double sum = 0;
    for (const std::string& word : words) {
      window.push_back(ngrams.contains({word}) ? word : "<unk>");
      if (std::ssize(window) > order) window.erase(window.begin());
      sum += conditional(window);
    }
    return sum;
  }

  int order;
  std::map<Words, std::pair<float, float>> ngrams;
  std::optional<NgramModel> model;
};

/// Compares every text and score with the sum over all paths, plus `bonus`.
void expect_brute_force(const Script& script, const DecoderOptions& options, int seed,
                        const std::function<double(const Words&)>& bonus) {
  const int64_t classes = script.alphabet.classes();
  const Tensor logits = random_tensor(float64, {classes == 4 ? 6 : 5, classes}, seed, -3, 3);
  std::map<Words, double> probabilities;
  for_each_path(logits, [&](const Path& path, double score) {
    probabilities[script.words(path)] += std::exp(score);
  });
  std::map<std::string, double> expected;
  for (const auto& [words, probability] : probabilities) {
    if (bonus(words) > -kInfinity) expected[joined(words)] = std::log(probability) + bonus(words);
  }
  const std::vector<Transcript> found = decode(logits, script.alphabet, options)[0];
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    ASSERT_TRUE(expected.contains(found[i].text)) << found[i].text;
    EXPECT_NEAR(found[i].score, expected[found[i].text], 1e-5) << found[i].text;
    EXPECT_GE(found[i > 0 ? i - 1 : 0].score, found[i].score);
  }
}

int64_t count_outside(const Words& words, const Words& allowed) {
  return std::count_if(words.begin(), words.end(), [&](const std::string& word) {
    return std::find(allowed.begin(), allowed.end(), word) == allowed.end();
  });
}

/// Nearly certain logits: each character is a frame, and "-" is the blank.
Tensor frames_of(std::string_view frames, std::string_view characters, double certainty = 8) {
  const int64_t classes = std::ssize(characters) + 1;
  std::vector<double> logits(frames.size() * classes);
  for (size_t t = 0; t < frames.size(); ++t) {
    logits[t * classes + std::min(characters.find(frames[t]), characters.size())] = certainty;
  }
  return {logits, {std::ssize(frames), classes}};
}

TEST(NgramModel, BacksOffAsDefined) {
  const Words words = {"a", "b", "c", "unheard"};
  std::mt19937 random(1);
  for (int seed = 0; seed < 15; ++seed) {
    const PlainModel plain({"a", "b", "c"}, 1 + seed % 5, seed);
    EXPECT_EQ(plain.model->order(), plain.order);
    for (int i = 0; i < 100; ++i) {
      Words sentence(random() % 8);
      for (std::string& word : sentence) word = words[random() % words.size()];
      EXPECT_NEAR(plain.model->log_probability(sentence), plain.sentence(sentence), 1e-5);
    }
  }
}

TEST(Decoder, AWideBeamIsBruteForce) {
  const Words vocabulary = {"a", "ab", "b", "bab", "abb"};
  const Words listed = {"a", "ab", "ba"};
  const Lexicon lexicon = {{"ab"}, {"a"}, {"ba"}, {"ab"}, {"unwritable"}};
  int seed = 0;
  for (const Script& script : scripts()) {
    for (int order = 1; order <= 3; ++order) {
      const Alphabet& alphabet = script.alphabet;
      const PlainModel plain(vocabulary, order, ++seed);
      const auto modelled = [&](const Words& words) {
        return 0.5 * plain.sentence(words) + static_cast<double>(words.size());
      };
      expect_brute_force(script, exhaustive({}), seed, [](const Words&) { return 0; });
      expect_brute_force(
          script, exhaustive({lexicon_scorer(alphabet, lexicon, {.word_bonus = 0})}), seed,
          [&](const Words& words) { return count_outside(words, listed) > 0 ? -kInfinity : 0; });
      expect_brute_force(script, exhaustive({ngram_scorer(alphabet, *plain.model)}), seed,
                         [&](const Words& words) {
                           return count_outside(words, vocabulary) > 0 ? -kInfinity
                                                                       : modelled(words);
                         });
      const NgramOptions open = {.lexicon = lexicon, .words = {.unknown_penalty = 3}};
      const Words phrases = {"a b", "b", "a a", "ab a b"};
      expect_brute_force(
          script,
          exhaustive(
              {phrase_scorer(alphabet, phrases, 1.5), ngram_scorer(alphabet, *plain.model, open)}),
          seed, [&](const Words& words) {
            double score =
                modelled(words) - 3.0 * static_cast<double>(count_outside(words, listed));
            const std::string text = " " + joined(words) + " ";
            for (const std::string& phrase : phrases) {
              const auto letters =
                  std::ssize(phrase) - std::count(phrase.begin(), phrase.end(), ' ');
              for (size_t at = 0; (at = text.find(" " + phrase + " ", at)) != text.npos; ++at) {
                score += 1.5 * static_cast<double>(letters);
              }
            }
            return score;
          });
    }
  }
}

TEST(Decoder, TakesAScorerOfTheUsers) {
  struct Alternation : Scorer {
    Step add_label(State state, int label) const override { return {state, label == 0 ? 0.25 : 0}; }
    double max_label_score() const override { return 0.25; }
    Step end_word(State last_size, std::string_view word) const override {
      return {word.size(), word.size() == last_size ? -kInfinity : 0};
    }
    double end_text(State last_size) const override { return static_cast<double>(last_size); }
  };
  expect_brute_force(
      scripts()[0], exhaustive({std::make_shared<Alternation>()}), 1, [](const Words& words) {
        for (size_t i = 1; i < words.size(); ++i) {
          if (words[i].size() == words[i - 1].size()) return -kInfinity;
        }
        const std::string text = joined(words);
        return 0.25 * static_cast<double>(std::count(text.begin(), text.end(), 'a')) +
               static_cast<double>(words.empty() ? 0 : words.back().size());
      });
}

TEST(Decoder, TheModelChoosesAmongHomophones) {
  const Alphabet phones({"T", "UW", "G", "OW"}, 5);
  const Lexicon lexicon = {{"to", {0, 1}}, {"two", {0, 1}}, {"go", {2, 3}}};
  const PlainModel plain({"to", "two", "go"}, 2, 3);
  const auto scorer = ngram_scorer(phones, *plain.model, {.lexicon = lexicon});
  const auto found =
      decode(frames_of("tu-go", "tugo", 12), phones, {.scorers = {scorer}, .top_paths = 2})[0];
  ASSERT_EQ(found.size(), 2);
  const double gap = 0.5 * (plain.sentence({"to", "go"}) - plain.sentence({"two", "go"}));
  EXPECT_EQ(found[0].text, gap > 0 ? "to go" : "two go");
  EXPECT_EQ(found[1].text, gap > 0 ? "two go" : "to go");
  EXPECT_NEAR(found[0].score - found[1].score, std::abs(gap), 1e-5);
}

TEST(Decoder, GivesWordsTheirFrames) {
  const Alphabet alphabet({"A", "B", "|"}, 4);
  const Tensor logits = frames_of("|-aa-b-||-b-b-", "ab|");
  const double confidence = std::exp(8) / (std::exp(8) + 3);
  for (const Transcript& found :
       {decode(logits, alphabet, {.scorers = {lexicon_scorer(alphabet, {{"ab"}, {"bb"}})}})[0][0],
        align(logits, alphabet, " ab  bb").transcript}) {
    EXPECT_EQ(found.text, "ab bb");
    ASSERT_EQ(found.words.size(), 2);
    EXPECT_EQ(std::pair(found.words[0].first, found.words[0].last), std::pair(2L, 5L));
    EXPECT_EQ(std::pair(found.words[1].first, found.words[1].last), std::pair(10L, 12L));
    EXPECT_NEAR(found.words[0].confidence, confidence, 1e-9);
  }
}

TEST(Decoder, EachLabelIsAWordIfNothingMarksThem) {
  const Transcript found = decode(frames_of("ab-b", "ab"), Alphabet({"你", "好"}, 3))[0][0];
  EXPECT_EQ(found.text, "你好好");
  EXPECT_EQ(found.words.size(), 3);
}

TEST(Decoder, ControlTokensCountAsTheBlank) {
  const Alphabet alphabet({"<s>", "<pad>", "|", "a"}, 4);
  EXPECT_EQ(alphabet.blank(), 1);
  EXPECT_EQ(decode(frames_of("-s-p|-", "sp|"), alphabet)[0][0].text, "aa a");
}

TEST(Decoder, DropsAWordThatCannotEnd) {
  const Alphabet alphabet({"a", "b", " "}, 4);
  Decoder decoder(alphabet,
                  {.scorers = {lexicon_scorer(alphabet, {{"a"}, {"bab"}})}, .beam_width = 1});
  decoder.add(frames_of("a ba", "ab "));
  EXPECT_EQ(decoder.best().text, "a ba");
  EXPECT_EQ(decoder.finish()[0].text, "a");
  EXPECT_EQ(decoder.finish()[0].text, "");
}

TEST(Decoder, ExtraWordsJoinTheLexicon) {
  const Alphabet alphabet({"a", "b", " "}, 4);
  for (const auto& words : {std::vector<std::string>{"Bab", "A"}, {"A Bab"}}) {
    const auto scorer = lexicon_scorer(alphabet, {{"a"}}, {.extra_words = words});
    EXPECT_EQ(decode(frames_of("a bab", "ab "), alphabet, {.scorers = {scorer}})[0][0].text,
              "a Bab");
  }
}

TEST(Decoder, AWordCountsOnceHoweverOftenItIsListed) {
  const Alphabet alphabet({"a", "b", " "}, 4);
  const auto decoded = [&](const Lexicon& lexicon) {
    return decode(frames_of("ab ab", "ab "), alphabet,
                  exhaustive({lexicon_scorer(alphabet, lexicon)}));
  };
  EXPECT_EQ(decoded(Lexicon(2000, {"ab"})), decoded({{"ab"}}));
  EXPECT_EQ(decoded({{"ab"}, {"ab", {0, 1}}}), decoded({{"ab"}}));
}

TEST(Decoder, ChunksMakeNoDifferenceAndSettledWordsStay) {
  const PlainModel plain({"a", "ab", "b", "bab"}, 3, 1);
  for (const Script& script : scripts()) {
    const Tensor logits = random_tensor(float32, {1500, script.alphabet.classes()}, 2, -4, 4);
    const DecoderOptions options = {.scorers = {ngram_scorer(script.alphabet, *plain.model)},
                                    .beam_width = 30,
                                    .top_paths = 3,
                                    .max_delay = 50};
    const std::vector<Transcript> whole = decode(logits, script.alphabet, options)[0];
    Decoder decoder(script.alphabet, options);
    for (const int64_t chunk : {1, 77}) {
      for (int64_t t = 0; t < 1500; t += chunk) {
        decoder.add(logits.rows(t, std::min<int64_t>(t + chunk, 1500)));
        const std::vector<Span>& settled = decoder.settled();
        ASSERT_LE(settled.size(), whole[2].words.size());
        ASSERT_TRUE(std::equal(settled.begin(), settled.end(), whole[2].words.begin()));
      }
      EXPECT_GT(decoder.settled().back().last, 1400);
      EXPECT_EQ(decoder.finish(), whole);
    }
    decoder.add(logits);
    std::vector<Span> words = decoder.take_settled();
    const Transcript rest = decoder.finish()[0];
    words.insert(words.end(), rest.words.begin(), rest.words.end());
    EXPECT_EQ(words, whole[0].words);
  }
}

TEST(Decoder, ALongStreamKeepsItsWordsInBoundedMemory) {
  const Alphabet alphabet({"a", "b", " "}, 4);
  const Tensor speech = frames_of("aab- b-b- -a ", "ab ", 5);
  const Tensor silence = frames_of(std::string(13, '-'), "ab ", 5);
  internal::WordSearch search(alphabet, {.beam_width = 20, .max_delay = 100});
  const Words cycle = {"ab", "bb", "a"};
  int64_t count = 0;
  for (int i = 0; i < 3000; ++i) {
    const internal::Frames frames(i < 2000 ? speech : silence, internal::Labels::of(alphabet));
    search.add(frames, 0, frames.size());
    ASSERT_LT(search.history_size(), 12'000);
    for (const Span& word : std::exchange(search.settled(), {})) {
      if (count == 6000) break;
      ASSERT_EQ(word.text, cycle[count % 3]);
      ASSERT_EQ(word.first / 13, count++ / 3);
    }
  }
  EXPECT_EQ(count, 6000);
}

TEST(Decoder, SharesABatchBetweenThreads) {
  const Alphabet alphabet({"a", "b", " "}, 4);
  const Tensor logits = random_tensor(float32, {30, 3, 4}, 1, -3, 3);
  const auto results = decode(logits, alphabet, {}, {.lengths = {30, 0, 12}, .threads = 3});
  EXPECT_EQ(results, decode(logits, alphabet, {}, {.lengths = {30, 0, 12}, .threads = 1}));
  EXPECT_EQ(results[1], std::vector<Transcript>(1));
  Decoder decoder(alphabet);
  for (int64_t t = 0; t < 12; ++t) decoder.add(logits.row(t).rows(2, 3));
  EXPECT_EQ(decoder.finish(), results[2]);
}

TEST(Decoder, WarnsOnceOfProbabilities) {
  int warnings = 0;
  Decoder decoder(Alphabet({"a"}, 2), {.on_warning = [&](const Warning& warning) {
                    warnings += warning.kind == Warning::Kind::probabilities_as_logits ? 1 : 0;
                  }});
  for (int i = 0; i < 2; ++i) decoder.add({{0.3, 0.7}});
  decoder.finish();
  decoder.add({{std::log(0.3), std::log(0.7)}});
  EXPECT_EQ(warnings, 1);
}

TEST(Decoder, ExplainsMistakes) {
  const Alphabet alphabet({"a", " "}, 3);
  const Tensor logits = frames_of("aa", "a ");
  EXPECT_TRUE(throws([] { Alphabet({"a"}, 4); }, {"1 tokens", "4 classes"}));
  EXPECT_TRUE(throws([] { Alphabet({"a", "a"}, 3); }, {"0 and 1", "\"a\""}));
  EXPECT_TRUE(throws([] { Alphabet({"a", "b"}, 2); }, {"which class is the blank"}));
  EXPECT_TRUE(throws([] { Alphabet({"a", "b"}, 3, 3); }, {"class 3"}));
  EXPECT_TRUE(throws([&] { decode(frames_of("a", "a"), alphabet); }, {"3 classes", "(1, 2)"}));
  EXPECT_TRUE(throws(
      [&] {
        decode({{0., 0., 0.}, {0., std::nan(""), 0.}}, alphabet);
      },
      {"Frame 1", "NaN"}));
  EXPECT_TRUE(throws([&] { decode(logits, alphabet, {.beam_width = 0}); }, {"beam_width"}));
  EXPECT_TRUE(throws([&] { decode(logits, alphabet, {}, {.lengths = {3}}); }, {"2 frames"}));
  EXPECT_TRUE(throws(
      [&] {
        Decoder(alphabet).add(Tensor::zeros(float32, {1, 2, 3}));
      },
      {"one item"}));
  EXPECT_TRUE(throws([&] { lexicon_scorer(alphabet, {{"b"}}); }, {"no word"}));
  EXPECT_TRUE(throws([&] { lexicon_scorer(alphabet, {{"b", {2}}}); }, {"\"b\"", "class 2"}));
  EXPECT_TRUE(
      throws([&] { lexicon_scorer(alphabet, {{"a"}}, {.extra_words = {"c"}}); }, {"\"c\""}));
  EXPECT_TRUE(throws([&] { align(logits, alphabet, "aa"); }, {"does not fit in 2 frames"}));
  EXPECT_TRUE(throws([&] { align(logits, alphabet, "a b"); }, {"cannot write \"b\""}));
}

TEST(Alignment, IsTheBestOfAllPaths) {
  int seed = 0;
  for (const Script& script : scripts()) {
    const bool has_pieces = script.alphabet.classes() == 5;
    for (const std::string text : {"", "a", "ab", "abb", "a a", "b ab", "a b a"}) {
      const Tensor logits = random_tensor(float64, {6, script.alphabet.classes()}, ++seed, -3, 3);
      Path best;
      double best_score = -kInfinity;
      for_each_path(logits, [&](const Path& path, double score) {
        if (score > best_score &&
            script.written(path) == (has_pieces && !text.empty() ? " " : "") + text) {
          std::tie(best, best_score) = std::tie(path, score);
        }
      });
      const Alignment found = align(logits, script.alphabet, text);
      EXPECT_NEAR(found.transcript.score, best_score, 1e-9) << text;
      EXPECT_EQ(found.transcript.text, text);
      auto label = found.labels.begin();
      for (int64_t t = 0; t < std::ssize(best); ++t) {
        if (best[t] == script.alphabet.blank()) continue;
        ASSERT_NE(label, found.labels.end());
        EXPECT_EQ(label->first == t, t == 0 || best[t - 1] != best[t]);
        EXPECT_EQ(label->last == t, t + 1 == std::ssize(best) || best[t + 1] != best[t]);
        if (label->last == t) ++label;
      }
      EXPECT_EQ(label, found.labels.end());
    }
  }
}

TEST(Decoder, WordsHaveTheFramesOfTheirLikeliestPath) {
  for (const Script& script : scripts()) {
    const Tensor logits = random_tensor(float64, {6, script.alphabet.classes()}, 9, -3, 3);
    std::map<std::string, std::pair<double, Path>> likeliest;
    for_each_path(logits, [&](const Path& path, double score) {
      auto& best = likeliest.try_emplace(joined(script.words(path)), score, path).first->second;
      if (score > best.first) best = {score, path};
    });
    const auto results = decode(logits, script.alphabet, exhaustive({}));
    for (const Transcript& found : results[0]) {
      const Path& path = likeliest.at(found.text).second;
      for (const Span& word : found.words) {
        EXPECT_EQ(script.words({path.begin() + word.first, path.begin() + word.last + 1}),
                  Words{word.text});
        EXPECT_TRUE(word.first == 0 || path[word.first - 1] != path[word.first]);
        EXPECT_TRUE(word.last == 5 || path[word.last + 1] != path[word.last]);
        EXPECT_NE(script.alphabet.text(path[word.first]), "");
        EXPECT_NE(script.alphabet.text(path[word.last]), "");
      }
    }
  }
}

}  // namespace
}  // namespace runnel::decoding
