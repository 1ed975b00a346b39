#include "runnel/io/text.h"

#include "runnel/platform/printable.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using namespace std::string_literals;
using absl::StatusCode;

class TextFile : public WithScratch {
 protected:
  absl::Status read(const std::string& bytes) {
    lines_.clear();
    return read_lines(write("t.txt", bytes), [&](std::string_view line) {
      if (line == "bad") fail("It is bad.");
      lines_.emplace_back(line);
    });
  }

  Texts lines_;
};

TEST_F(TextFile, GivesItsLinesHoweverItWasSaved) {
  for (const std::string& bytes :
       {"{\n\n añ\n"s, "\ufeff{\r\n\r\n añ"s, "{\r\r a\xf1\r"s, "{\0\n\0\n\0 \0a\0\xf1\0"s,
        "\xfe\xff\0{\0\n\0\n\0 \0a\0\xf1"s}) {
    EXPECT_TRUE(read(bytes).ok()) << printable(bytes);
    EXPECT_EQ(lines_, (Texts{"{", "", " añ"})) << printable(bytes);
  }
}

TEST_F(TextFile, FindsUtf8AcrossTheEndOfABuffer) {
  for (size_t size = (1 << 15) - 3; size <= 1 << 15; ++size) {
    const std::string line = std::string(size, 'a') + "€";
    EXPECT_TRUE(read(line).ok() && lines_ == Texts{line}) << size;
  }
}

TEST_F(TextFile, NamesTheLineOfAFault) {
  const StatusCode code = StatusCode::kInvalidArgument;
  EXPECT_TRUE(is_error(read("a\r\nbad\r\n"), code, {"t.txt, line 2: It is bad."}));
  EXPECT_TRUE(is_error(read("é\n\n\xe9!\n"), code, {"line 3", "not UTF-8"}));
  EXPECT_TRUE(is_error(read("a\n" + std::string(9 << 20, 'b')), code, {"line 2", "8 MiB"}));
  EXPECT_TRUE(is_error(read("\x1f\x8b\x08"), absl::StatusCode::kDataLoss, {"gzip"}));
}

TEST(Text, IsSplitIntoComposedCharacters) {
  EXPECT_EQ(characters("Ae\u0301表"), (Texts{"A", "é", "表"}));
  EXPECT_TRUE(throws([] { characters("a\xe9"); }, {"\"a\\xe9\" is not UTF-8"}));
}

TEST(Text, HasItsStrayBytesAndHiddenCharactersEscaped) {
  // An overlong form, a surrogate, a code past the last, and a character cut short.
  EXPECT_EQ(printable("\xc0\x9b\xed\xa0\x80\xf4\x90\x80\x80😀\xe2\x82"),
            R"(\xc0\x9b\xed\xa0\x80\xf4\x90\x80\x80😀\xe2\x82)");
  EXPECT_EQ(internal::printable_lines("a\r\n\tb\x1b"), "a\\x0d\n\tb\\x1b");
  EXPECT_EQ(internal::json_string("\"\\\n\x1b\u009bé\xff"), R"("\"\\\n\u001b\u009bé)"
                                                            "\ufffd\"");
}

}  // namespace
}  // namespace runnel::testing
