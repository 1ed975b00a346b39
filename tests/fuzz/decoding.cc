// An input is an ARPA file, a lexicon or an alphabet. What is read is then used to decode.
#include "runnel/io/decoding.h"

#include <cmath>

#include "runnel/decode/decoder.h"
#include "runnel/io/files.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

using decoding::Alphabet;
using decoding::Transcript;
using Scorers = std::vector<std::shared_ptr<const decoding::Scorer>>;

std::vector<Alphabet> alphabets() {
  return {Alphabet({" ", "a", "b", "é"}, 5), Alphabet({"▁", "▁a", "b", "ab"}, 5, 0),
          Alphabet({"A", "B", "CH"}, 4)};
}

Tensor any_logits(int64_t classes, size_t seed) {
  constexpr int64_t kFrames = 20;
  Random random(seed);
  std::vector<float> logits(kFrames * classes);
  for (float& logit : logits) logit = static_cast<float>(random.below(1000) - 500) / 100;
  return {logits, {kFrames, classes}};
}

void check_decoding(const Alphabet& alphabet, size_t seed, absl::FunctionRef<Scorers()> scorers) {
  require_explained(internal::catching<absl::Status>([&] {
    const Tensor logits = any_logits(alphabet.classes(), seed);
    decoding::Decoder decoder(
        alphabet, {.scorers = scorers(), .beam_width = 6, .top_paths = 2, .max_delay = 4});
    decoder.add(logits);
    const std::vector<Transcript> whole = decoder.finish();
    for (int64_t t = 0; t < logits.dim(0); ++t) decoder.add(logits.rows(t, t + 1));
    require(decoder.finish() == whole, "Chunks change the result.");
    int64_t last = -1;
    for (const decoding::Span& word : whole[0].words) {
      require(last < word.first && word.first <= word.last && word.last < logits.dim(0) &&
                  word.confidence >= 0 && word.confidence <= 1,
              "The word ", word.text, " has a wrong span.");
      last = word.last;
    }
    require(std::isfinite(whole[0].score), "The score is ", whole[0].score);
    decoding::align(logits, alphabet, whole[0].text);
    return absl::OkStatus();
  }));
}

}  // namespace

void check_arpa(const std::string& input) {
  const auto model = decoding::read_arpa(scratch_file("lm.arpa", input));
  require_explained(model.status());
  if (!model.ok()) return;
  require(std::isfinite(model->log_probability({"a", "b", "a", "?"})), "A score is not finite.");
  for (const Alphabet& alphabet : alphabets()) {
    check_decoding(alphabet, input.size(), [&] { return Scorers{ngram_scorer(alphabet, *model)}; });
  }
}

void check_lexicon(const std::string& input) {
  const std::string path = scratch_file("lexicon", input);
  for (const Alphabet& alphabet : alphabets()) {
    const auto lexicon = decoding::read_lexicon(path, alphabet);
    require_explained(lexicon.status());
    if (!lexicon.ok()) continue;
    decoding::LexiconOptions options;
    if (input.size() % 2 == 0) options.unknown_penalty = 2;
    check_decoding(alphabet, input.size(), [&] {
      return Scorers{lexicon_scorer(alphabet, *lexicon, options),
                     phrase_scorer(alphabet, {lexicon->back().word, "a b"})};
    });
  }
}

void check_alphabet(const std::string& input) {
  const std::string path = scratch_file("alphabet", input);
  for (const int64_t classes : {2, 4, 5, 6}) {
    const auto blank = input.size() % 3 == 0 ? std::optional<int64_t>(0) : std::nullopt;
    const auto alphabet = decoding::read_alphabet(path, classes, blank);
    require_explained(alphabet.status());
    if (alphabet.ok()) check_decoding(*alphabet, input.size(), [] { return Scorers(); });
  }
}

}  // namespace runnel::fuzz
