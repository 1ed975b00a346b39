#include "runnel/io/decoding.h"

#include <cmath>

#include "absl/strings/str_replace.h"
#include "runnel/decode/ngram_table.h"
#include "tests/scratch.h"

namespace runnel::decoding {
namespace {

using namespace std::string_view_literals;
using testing::is_error;
using testing::Texts;

// Two members of gzip, which hold a model whose "a" has the log -1 and whose "</s>" has -2.
constexpr std::string_view kPacked =
    "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x8b\x49\x49\x2c\x49\x8c\xe1\xca\x4b\x2f\x4a\xcc"
    "\x55\x30\xb4\x35\xe2\xe2\x8a\x31\xd4\x05\x71\x8a\xad\xb8\x00\x60\x18\x2a\x48\x1c\x00\x00"
    "\x00\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xd3\x35\x54\x48\xe4\xd2\x35\x52\xb0\xd1\x2f"
    "\xb6\xe3\x8a\x49\xcd\x4b\x89\xe1\x02\x00\xc4\xed\x42\xa5\x13\x00\x00\x00"sv;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

const std::string kArpa = R"(\data\
ngram 1=4
ngram 2=2
ngram 3=1

\1-grams:
-99 <s> -0.5
-1 </s>
-0.7 a -0.25
-1.5 12

\2-grams:
-0.1 <s> a -0.3
-0.2 a 12

\3-grams:
-0.05 a a 12

\end\
)";

class DecodingFiles : public testing::WithScratch {
 protected:
  absl::StatusOr<NgramModel> arpa_with(const char* from, const char* to) const {
    return read_arpa(write("lm.arpa", absl::StrReplaceAll(kArpa, {{from, to}})));
  }
  /// Each class's text, and a comma.
  std::string alphabet(std::string_view content, int classes,
                       std::optional<int64_t> blank = {}) const {
    const auto result = read_alphabet(write("alphabet", content), classes, blank);
    if (!result.ok()) return std::string(result.status().message());
    std::string texts;
    for (int i = 0; i < classes; ++i) texts += (i == result->blank() ? "-" : result->text(i)) + ",";
    return texts;
  }
};

double log10_of(const NgramModel& model, const Texts& words) {
  return model.log_probability(words) / std::log(10);
}

TEST_F(DecodingFiles, ArpaAsToolkitsWriteIt) {
  const std::pair<const char*, const char*> changes[] = {
      {"\n", "\n"},
      {"\n", "\r\n"},
      {" ", "\t"},
      {"\n\n", "\n"},
      {"\n", " \n\n"},
      {"=", "=     "},
      {"-1 ", "-1.0e+00 "},
      {"-99", "-inf"},
      {"<s>", "<S>"},
      {"\\data\\", "Made by a toolkit.\nIts data mark: \\data\\\n\\1-grams:\n\\data\\"},
      {"\\data\\", "\xef\xbb\xbf\\data\\"},
      {"ngram 3=1", "ngram 3=1\nngram 4=0"}};
  for (const auto& [from, to] : changes) {
    const auto model = arpa_with(from, to);
    ASSERT_TRUE(model.ok()) << model.status();
    EXPECT_NEAR(log10_of(*model, {"a", "12"}), -0.1 + (-0.3 - 0.2) - 1, 1e-6);
    // The trigram's context is no bigram.
    EXPECT_NEAR(log10_of(*model, {"a", "a", "12"}), -0.1 + (-0.3 - 0.25 - 0.7) - 0.05 - 1, 1e-6);
    // With no <unk>, the rarest word stands in.
    EXPECT_NEAR(log10_of(*model, {"new"}), (-0.5 - 1.5) - 1, 1e-6);
  }
}

TEST_F(DecodingFiles, ArpaInGzip) {
  const auto model = read_arpa(write("lm", kPacked));
  ASSERT_TRUE(model.ok()) << model.status();
  EXPECT_NEAR(log10_of(*model, {"a"}), -3, 1e-6);
  std::string damaged(kPacked);
  damaged[damaged.size() - 6] ^= 1;
  for (const std::string_view bytes : {kPacked.substr(0, kPacked.size() - 3), {damaged}}) {
    EXPECT_TRUE(
        is_error(read_arpa(write("lm", bytes)).status(), absl::StatusCode::kDataLoss, {"gzip"}));
  }
}

TEST_F(DecodingFiles, ABadArpaLineIsNamed) {
  const auto refuses = [&](const char* from, const char* to, const Texts& parts) {
    return is_error(arpa_with(from, to).status(), kInvalid, parts);
  };
  EXPECT_TRUE(refuses("-0.7 a", "-0,7 a", {"lm.arpa, line 9", "\"-0,7\""}));
  EXPECT_TRUE(refuses("-0.7 a", "nan a", {"line 9", "probability"}));
  EXPECT_TRUE(refuses("-0.7 a", "0.7 a", {"line 9", "probability"}));
  EXPECT_TRUE(refuses("-0.25", "x", {"line 9", "back-off"}));
  EXPECT_TRUE(refuses("-0.2 a 12", "-0.2 a", {"line 14", "2 words"}));
  EXPECT_TRUE(refuses("-0.2 a 12", "-0.2 a b", {"line 14", "\"b\""}));
  EXPECT_TRUE(refuses("-0.2 a 12", "-0.2 <s> a", {"line 14", "listed before"}));
  EXPECT_TRUE(refuses("2=2", "2=3", {"line 16", "2 2-grams", "say 3"}));
  EXPECT_TRUE(refuses("2=2", "2=1", {"line 14", "more 2-grams"}));
  EXPECT_TRUE(refuses("ngram 2", "ngram 3", {"line 3", "ngram 2=COUNT"}));
  EXPECT_TRUE(refuses("\\2-grams:", "\\3-grams:", {"line 12", "Expected \\2-grams:"}));
  EXPECT_TRUE(refuses("\\data\\", "", {"not an ARPA file"}));
  EXPECT_TRUE(refuses("\\data\\", "iARPA\n\\data\\", {"IRSTLM"}));
  EXPECT_TRUE(refuses("\\data\\", "mmap lm http://kheafield.com/code format", {"KenLM binary"}));
  EXPECT_TRUE(
      is_error(arpa_with("\\end\\", "").status(), absl::StatusCode::kDataLoss, {"\\end\\"}));
  EXPECT_TRUE(is_error(arpa_with("2=2", "2=4000000000").status(),
                       absl::StatusCode::kResourceExhausted, {"line 3", "limit"}));
  EXPECT_TRUE(absl::IsNotFound(read_arpa(path("missing")).status()));
}

TEST_F(DecodingFiles, AModelTakesAtMost24BytesAnNgram) {
  std::string text = "\\data\\\nngram 1=100\nngram 2=10000\n\\1-grams:\n";
  for (int i = 0; i < 100; ++i) text += to_string("-2 w", i, " -1\n");
  text += "\\2-grams:\n";
  for (int i = 0; i < 10000; ++i) text += to_string(-i / 1e4, " w", i % 100, " w", i / 100, "\n");
  const auto model = read_arpa(write("lm", text + "\\end\\"));
  ASSERT_TRUE(model.ok()) << model.status();
  EXPECT_NEAR(log10_of(*model, {"w34", "w12"}), -2.1234, 1e-6);
  EXPECT_LE(internal::NgramTable::of(*model).bytes(), 24 * 10100);
}

TEST_F(DecodingFiles, Alphabets) {
  EXPECT_EQ(alphabet(" aé\r\n\r\n", 4), ",a,é,-,");
  EXPECT_EQ(alphabet(" ae\u0301", 4, 0), "-,,a,é,");
  EXPECT_EQ(alphabet("e\u0301\u0323", 4), "e,\u0301,\u0323,-,");
  EXPECT_EQ(alphabet("abc\n \n\t \n", 4), "a,b,c,-,");
  EXPECT_EQ(alphabet("ab|_", 4), "a,b,,-,");
  EXPECT_EQ(alphabet("a \nch\n \n", 4), "a,ch,,-,");
  EXPECT_EQ(alphabet("<blk> 0\n▁the 1\ns 2\n", 3), "-,the,s,");
  EXPECT_EQ(alphabet("a\n\n##b", 3, 1), "a,-,b,");
  EXPECT_TRUE(testing::mentions(alphabet("a\n\nb", 4), {"line 2", "<space>"}));
  EXPECT_TRUE(testing::mentions(alphabet("a 7\nb 5", 3), {"line 1", "\"a 7\""}));
  EXPECT_TRUE(testing::mentions(alphabet("ab", 5), {"alphabet: ", "2 tokens", "5 classes"}));
  EXPECT_TRUE(testing::mentions(alphabet("", 5), {"0 tokens"}));
}

TEST_F(DecodingFiles, Lexicons) {
  const Alphabet letters({" ", "a", "é"}, 4);
  const auto read = [&](const char* content) {
    return read_lexicon(write("words", content), letters);
  };
  const auto lexicon = read(";;; a comment\r\n a \r\n\r\ne\u0301\nAH(2)\tA é |\n");
  ASSERT_TRUE(lexicon.ok()) << lexicon.status();
  ASSERT_EQ(lexicon->size(), 3);
  EXPECT_EQ((*lexicon)[0].word, "a");
  EXPECT_EQ((*lexicon)[1].word, "é");
  EXPECT_EQ((*lexicon)[2].word, "AH");
  EXPECT_EQ((*lexicon)[2].spelling, (std::vector<int>{1, 2}));
  EXPECT_TRUE(is_error(read("a\nnew york").status(), kInvalid, {"line 2", "\"york\""}));
  EXPECT_TRUE(is_error(read("a a | a").status(), kInvalid, {"line 1", "second word"}));
  EXPECT_TRUE(is_error(read("a,a\naa,a a").status(), kInvalid, {"\",\" in every word"}));
  EXPECT_TRUE(is_error(read("\n").status(), kInvalid, {"no words"}));
}

}  // namespace
}  // namespace runnel::decoding
