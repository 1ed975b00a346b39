#include "runnel/io/csv.h"

#include <cmath>
#include <sstream>

#include "runnel/io/text.h"
#include "runnel/runnel.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using namespace std::string_literals;
using absl::StatusCode;

// What a reader makes of a text: its names, and then its rows, with numbers in their plain form.
struct Reading {
  Reading(std::istream& stream, CsvReadOptions options, const Texts& expected) {
    options.on_note = [&](const std::string& note) { notes += note + '\n'; };
    absl::StatusOr<CsvReader> reader = CsvReader::open(stream, "t.csv", options, expected);
    status = reader.status();
    if (!reader.ok()) return;
    for (const std::string& name : reader->names()) table += name + '|';
    while (status.ok()) {
      const absl::StatusOr<bool> has_row = reader->next();
      status = has_row.status();
      if (!has_row.value_or(false)) return;
      table += '/';
      for (int i = 0; i < std::ssize(reader->names()); ++i) {
        const absl::StatusOr<double> number = reader->number(i);
        if (absl::IsFailedPrecondition(number.status())) status = number.status();
        table += (number.ok() ? to_string(*number) : reader->text(i)) + '|';
      }
    }
  }

  std::string table;
  std::string notes;
  absl::Status status;
};

Reading read(const std::string& text, const CsvFormat& format = {}, const Texts& expected = {}) {
  std::istringstream stream(text);
  return {stream, {.format = format}, expected};
}

// Whether the text gives this table, with notes that mention the parts, or else with no note.
AssertionResult gives(const Reading& reading, const std::string& table, const Texts& noted = {}) {
  if (!reading.status.ok() || reading.table != table || noted.empty() != reading.notes.empty()) {
    return ::testing::AssertionFailure() << reading.status << '\n'
                                         << reading.table.substr(0, 200) << '\n'
                                         << reading.notes;
  }
  return mentions(reading.notes, noted);
}

AssertionResult is_refused(const Reading& reading, const Texts& parts,
                           StatusCode code = StatusCode::kInvalidArgument) {
  return is_error(reading.status, code, parts);
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

std::string utf16(const std::u16string& text, bool is_big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(is_big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(is_big_endian ? unit : unit >> 8);
  }
  return bytes;
}

constexpr char kTable[] = "x|y|kind|/1.5|2|café|/-3|4.25|b|";

TEST(CsvReader, ReadsOneTableHoweverItWasSaved) {
  const std::u16string wide = u"x\ty\tkind\r\n1.5\t2\tcafé\r\n-3\t4.25\tb\r\n";
  for (const std::string& text : Texts{
           "x,y,kind\n1.5,2,café\n-3,4.25,b\n",
           "x,y,kind\r\n1.5,2,café\r\n-3,4.25,b",
           "x,y,kind\r1.5,2,café\r-3,4.25,b\r",
           "x,y,kind\r\r\n1.5,2,café\n-3,4.25,b\r\x1a",
           "\ufeff\"x\",\"y\",\"kind\"\n\"1.5\",\" 2\",\"café\"\n\"-3\",\"4.25\",\"b\"\n",
           "\n \nx , y, kind\n\n 1.5,\t2, \"café\" \n,,\n-3\u00a0,4.25,b\0\n,,\n\n"s,
           "x,y,kind,\n1.5,2,café,\n-3,4.25,b,\n",
           "x,y,kind\n1.5,2,café,,\n-3,4.25,b\n",
           "x,y,kind,\n1.5,2,café\n-3,4.25,b\n",
           "x;y;kind\n1,5;2;café\n-3;4,25;b\n",
           "x,y,kind\n\"1,5\",2,café\n-3,\"4,25\",b\n",
           "x|y|kind\n15E-1|+2|café\n\u22123|4.25|b\n",
           "sep=:\nx:y:kind\n1.5:2:café\n(3):4.25:b\n",
           "# x,y,kind\n1.5,2.0,café\n3-,4.25,b\n",
           " x  y \"kind\"\n1.5  2 café \n -3 4.25 b\n",
           utf16(u"\ufeff" + wide, false),
           utf16(u"\ufeff" + wide, true),
           utf16(wide, false),
           utf16(wide, true),
       }) {
    EXPECT_TRUE(gives(read(text), kTable)) << printable(text);
    EXPECT_TRUE(gives(read(text, {}, {"KIND"}), kTable)) << printable(text);
  }
}

TEST(CsvReader, SaysWhatItLeavesOutOrAssumes) {
  const std::string rows = "1.5,2,café\n-3,4.25,b\n";
  for (const auto& [text, note] : std::vector<std::pair<std::string, std::string>>{
           {"Report\n\nx,y,kind\n" + rows, "starts on line 3. Left out what is above it"},
           {"Report,,\n,,\nx,y,kind\n" + rows, "from \"Report\" on"},
           {"# Made: May, 2024\n# By: a, b, c\nx,y,kind\n" + rows, "starts on line 3"},
           {"Sizes,,Other\nx,y,kind\n" + rows, "starts on line 2"},
           {"Report, 2024, May\nx;y;kind\n1,5;2,0;café\n-3,0;4,25;b\n", "starts on line 2"},
           {"x,y,kind\ncm,-,\n" + rows, "Left out line 2, \"cm,-\", as a row of units"},
           {"x,y,kind\n" + rows + "-1.5,6.25,TOTAL:\n\n", "line 4, as it says \"TOTAL:\""},
           {"x,y,kind\n" + rows + "# The end\n", "line 4, and any others like it, as a comment"},
           {"x,y,kind\n1.5,2,café\n\ufeffx,y,kind\n-3,4.25,b\n", "a repeat of the header"},
           {"x,y,kind\n1.5,2,caf\xe9\n-3,4.25,b\n", "t.csv: It is not UTF-8, so it is read as Win"},
       }) {
    EXPECT_TRUE(gives(read(text), kTable, {note})) << printable(text);
    EXPECT_TRUE(gives(read(text, {}, {"kind"}), kTable, {note})) << printable(text);
  }
  EXPECT_TRUE(gives(read("x,y\n-,-\n1,2\n"), "x|y|/1|2|", {"a row of units"}));
  EXPECT_TRUE(gives(read("1,2,\"3\nx,y,kind\n" + rows, {.skip_lines = 1}), kTable));
}

TEST(CsvReader, KeepsRowsThatOnlyLookLikeAsides) {
  EXPECT_TRUE(
      gives(read("loss,x\ntotal,1\npart,2\ntotal,3\n"), "loss|x|/total|1|/part|2|/total|3|"));
  EXPECT_TRUE(gives(read("a,x\nb,1\nTotal,1\n", {.keep_totals = true}), "a|x|/b|1|/Total|1|"));
  EXPECT_TRUE(gives(read("#,colour\n1,#f00\n2,#0f0\n"), "#|colour|/1|#f00|/2|#0f0|"));
  EXPECT_TRUE(gives(read("c,x\n#f00,1\n#0f0,2\n"), "c|x|/#f00|1|/#0f0|2|"));
  EXPECT_TRUE(gives(read("x,y,k\nNA,,a\n1,2,b\n"), "x|y|k|/nan|nan|a|/1|2|b|"));
}

TEST(CsvReader, ReadsQuotes) {
  EXPECT_TRUE(gives(read("n,text\r\n1,\"a, \"\"b\"\"\"\r\n2,\" c\r\n\r\nd\"\r\n3,5\" disk\r\n"),
                    "n|text|/1|a, \"b\"|/2| c\n\nd|/3|5\" disk|"));
  const std::string speech = "n\ttext\n1\t\"Hi\" she said\n2\t\"Oh\n";
  EXPECT_TRUE(is_refused(read(speech), {"line 2, column 2 (\"text\"): Found text after a closing "
                                        "quote, in \"Hi\" she said",
                                        "literal_quotes"}));
  EXPECT_TRUE(gives(read(speech, {.literal_quotes = true}), "n|text|/1|\"Hi\" she said|/2|\"Oh|"));
  EXPECT_TRUE(
      is_refused(read("a,b\n1,x\n\"2\n\",\"y\n3,z\n"),
                 {"t.csv, line 4, column 2: The quote that opens \"y\\n3,z\\n is not closed"}));
}

TEST(CsvReader, FindsTheHeaderOrSaysThatItCannot) {
  EXPECT_TRUE(gives(read("1,2,a\n3,4,b\n"), "|||/1|2|a|/3|4|b|"));
  EXPECT_TRUE(gives(read("1,2,3\n4,5,6\n"), "|||/1|2|3|/4|5|6|"));
  EXPECT_TRUE(gives(read("1,2,a\n3,4,a\n", {}, {"a"}), "|||/1|2|a|/3|4|a|"));
  EXPECT_TRUE(gives(read(",x\n0,5\n1,7\n"), "|x|/0|5|/1|7|"));
  EXPECT_TRUE(gives(read("x,y\n", {}, {"x"}), "x|y|"));
  EXPECT_TRUE(gives(read("a,b\nc,d\n"), "a|b|/c|d|", {"Line 1 is taken as the header"}));
  EXPECT_TRUE(gives(read("a,b\nc,b\n"), "||/a|b|/c|b|"));

  const std::string years = "land,2021,2022,2023\na,5,3,8\nb,1,9,2\n";
  const std::string rows = "/a|5|3|8|/b|1|9|2|";
  EXPECT_TRUE(is_refused(read(years), {"line 1: \"land,2021,2022,2023\" could be a header or data",
                                       "CsvFormat::header"}));
  EXPECT_TRUE(gives(read(years, {}, {"Land"}), "land|2021|2022|2023|" + rows));
  EXPECT_TRUE(gives(read(years, {.header = true}), "land|2021|2022|2023|" + rows));
  EXPECT_TRUE(gives(read(years, {.header = false}), "||||/land|2021|2022|2023|" + rows));
  EXPECT_TRUE(is_refused(read("about 5,1\n2,3\n4,5\n"), {"could be a header or data"}));
  EXPECT_TRUE(is_refused(read("unknown,a\n2,a\n4,b\n"), {"could be a header or data"}));
}

TEST(CsvReader, FindsTheSeparatorOrSaysThatItCannot) {
  EXPECT_TRUE(gives(read("1,5;2,5\n3,5;4,5\n"), "||/1.5|2.5|/3.5|4.5|"));
  EXPECT_TRUE(gives(read("a, m;b, m\n1,5;2,5\n"), "a, m|b, m|/1.5|2.5|"));
  EXPECT_TRUE(gives(read("n,tags\n1,a;b;c\n2,d;e;f\n"), "n|tags|/1|a;b;c|/2|d;e;f|"));
  EXPECT_TRUE(gives(read("size\n1,5\n2,25\n"), "size|/1.5|/2.25|"));
  EXPECT_TRUE(gives(read("1 2 3\n4 5 6\n"), "|||/1|2|3|/4|5|6|"));
  EXPECT_TRUE(gives(read("5 kg\n6 kg\n", {.header = false}), "|/5 kg|/6 kg|"));
  EXPECT_TRUE(is_refused(read("a,b;c\nd,e;f\n"), {"by commas or by semicolons", "::separator"}));
}

TEST(CsvReader, ReadsNumbersAsSpreadsheetsShowThem) {
  EXPECT_TRUE(gives(read("a,b,c,d\n\"1,234.5\",$5,12%,1.234E+02\n\"1,23,456\",-$2.50,0,-inf\n"),
                    "a|b|c|d|/1234.5|5|0.12|123.4|/123456|-2.5|0|-inf|"));
  EXPECT_TRUE(gives(read("a;b;c\n1.234,5;1\u00a0234,5 €;1.234\n1'000;(2 €);7\n"),
                    "a|b|c|/1234.5|1234.5|1234|/1000|-2|7|"));
  // These are left as text, which is to say that `number` refuses them.
  for (const std::string text : {"12,34.5", "1 23", "1.2.3", "0x10", "5 kg", "--1", "1e", "1e999",
                                 "5%", "$5", "1,5", "5²", "1/2", "2024-01-02", "(-1)"}) {
    EXPECT_TRUE(gives(read("a\tb\n" + repeated("1.5\t1\n", 1000) + text + "\t1\n"),
                      "a|b|" + repeated("/1.5|1|", 1000) + "/" + text + "|1|"))
        << text;
  }
  EXPECT_TRUE(gives(read("a,b\n5%,$1\n5,€1\n"), "a|b|/0.05|1|/5|€1|"));
}

TEST(CsvReader, DoesNotGuessBetweenThousandsAndFractions) {
  const std::string text = "a;b\n987;x\n1.234;y\n";
  EXPECT_TRUE(is_refused(read(text),
                         {"line 3, column 1 (\"a\"): Found \"1.234\", which is 1.234 if",
                          "1234 if it is a comma", "CsvFormat::decimal_mark"},
                         StatusCode::kFailedPrecondition));
  EXPECT_TRUE(gives(read(text, {.decimal_mark = ','}), "a|b|/987|x|/1234|y|"));
  EXPECT_TRUE(gives(read(text, {.decimal_mark = '.'}), "a|b|/987|x|/1.234|y|"));
  EXPECT_TRUE(gives(read(text + "0.125;z\n"), "a|b|/987|x|/1.234|y|/0.125|z|"));
  EXPECT_TRUE(gives(read("a,b\n987,x\n1.234,y\n"), "a|b|/987|x|/1.234|y|"));
  EXPECT_TRUE(
      is_refused(read("a,b\n\"1,234\",x\n"), {"\"1,234\""}, StatusCode::kFailedPrecondition));
  EXPECT_TRUE(gives(read("a;b\n1,234;x\n"), "a|b|/1.234|x|", {"\"1,234\" are read as fractions"}));
}

TEST(CsvReader, RefusesUnevenRows) {
  EXPECT_TRUE(is_refused(read("a,b,c\n1,2,3\n\"\n\",\x1b[2J\n"),
                         {"t.csv, line 4, column 2 (\"b\"): The row ends here, with \"\\x1b[2J\", "
                          "but the table has 3 columns"}));
  EXPECT_TRUE(is_refused(read("a,b\n1,2\n3,4,5\n6,7\n"), {"line 3, column 3:", "\"5\"", "commas"}));
  EXPECT_TRUE(is_refused(read("a,b\n\"1\",5,6\n\"2\",7,8\n"), {"line 2", "as R writes"}));
  // The thousands comma shifts each field, and only an empty one falls off the end.
  EXPECT_TRUE(is_refused(read("a,b,note\n1,2,\n1,234,5,\n3,4,x\n"), {"line 3, column 4"}));
}

TEST(CsvReader, DecodesAcrossItsBuffers) {
  // Rows of an odd length put every byte, CRLF and multi-byte letters too, at a buffer's end.
  const int rows = 33000;
  const Reading reading = read("n,text\r\n" + repeated("1,\"€\r\n\"\"\"\r\n", rows) + "2\r\n");
  EXPECT_TRUE(reading.table == "n|text|" + repeated("/1|€\n\"|", rows));
  EXPECT_TRUE(is_refused(reading, {to_string("line ", 2 * rows + 2, ",")}));

  const std::string ascii = "n,text\n" + repeated("1," + std::string(300, 'a') + '\n', 1000);
  EXPECT_TRUE(read(ascii + "2,\xe9").table.ends_with("/2|é|"));
  EXPECT_TRUE(
      is_refused(read(ascii + "2,é\n3,é\xe9!\n"),
                 {"line 1003, character 4: Found the bytes \"\\xe9!\", which are not UTF-8"}));
  EXPECT_TRUE(gives(read("n,text\n1,\x95\x5c\n", {.encoding = "SHIFT_JIS"}), "n|text|/1|表|"));
}

TEST(CsvReader, RefusesWhatIsNotCsv) {
  EXPECT_TRUE(is_refused(read(""), {"t.csv is empty."}));
  EXPECT_TRUE(is_refused(read("\ufeff\n,,\n", {.separator = ','}), {"t.csv is empty."}));
  EXPECT_TRUE(is_refused(read("PK\3\4..."), {"t.csv: This file is a workbook", "as CSV"}));
  EXPECT_TRUE(is_refused(read("\x1f\x8b\x08"), {"gunzip"}));
  EXPECT_TRUE(is_refused(read("<!DOCTYPE html>\n"), {"a web page"}));
  EXPECT_TRUE(is_refused(read("\x7f"
                              "ELF\2\2\3\4"),
                         {"not text: it starts with \"\\x7fELF\\x02"}));
  EXPECT_TRUE(is_refused(read("a", {.encoding = "elvish"}), {"no encoding \"elvish\""}));
  EXPECT_TRUE(is_refused(read("a", {.separator = '"'}), {"CsvFormat::separator cannot be"}));
  EXPECT_TRUE(is_error(CsvReader::open("absent.csv").status(), StatusCode::kNotFound, {"absent"}));
}

// A start, and then a text again and again for ever.
class Endless : public std::streambuf {
 public:
  Endless(std::string start, const std::string& text)
      : start_(std::move(start)), block_(repeated(text, 4096)) {
    setg(start_.data(), start_.data(), start_.data() + start_.size());
  }

 private:
  int_type underflow() override {
    setg(block_.data(), block_.data(), block_.data() + block_.size());
    return block_[0];
  }

  std::string start_;
  std::string block_;
};

TEST(CsvReader, StopsAtItsLimits) {
  const auto read_endless = [](const std::string& start, const std::string& text) {
    Endless bytes(start, text);
    std::istream stream(&bytes);
    return Reading(stream, {}, {});
  };
  const std::string start = "a,b\n" + repeated("1,2\n", 20);
  EXPECT_TRUE(is_refused(read_endless(start + "3,\"4", "5,6\n"),
                         {"line 22, column 2", "not closed within the limit of 8 MiB"}));
  EXPECT_TRUE(is_refused(read_endless(start, "x"), {"line 22", "longer than the limit of 8 MiB"}));
  EXPECT_TRUE(is_refused(read(start + repeated("1,", 100'000) + "1\n"), {"line 22", "100000 col"}));
}

TEST(CsvReader, FindsColumns) {
  std::istringstream stream("Petal_Width,x,X,twin,twin,Se\u0301pale,\n1,2,3,4,5,6,7\n");
  CsvReader reader = CsvReader::open(stream, "t.csv").value();
  for (const auto& [name, index] : std::vector<std::pair<std::string, int>>{
           {"petal width", 0}, {"x", 1}, {"X", 2}, {"column 5", 4}, {"SÉPALE", 5}, {"7", 6}}) {
    EXPECT_EQ(reader.find(name).value(), index) << name;
  }
  EXPECT_TRUE(is_error(reader.find("twin").status(), StatusCode::kInvalidArgument,
                       {"could be column 4 or column 5"}));
  EXPECT_TRUE(is_error(reader.find("petal").status(), StatusCode::kNotFound, {"'Petal_Width'"}));
  EXPECT_TRUE(is_error(reader.find("8").status(), StatusCode::kNotFound));
  EXPECT_TRUE(throws([&] { reader.text(0); }, {"next()"}));
  ASSERT_TRUE(reader.next().value());
  EXPECT_TRUE(throws([&] { reader.text(7); }, {"no column of index 7"}));
}

TEST(Text, IsFoldedAndMadePrintable) {
  EXPECT_EQ(folded(" Ｓtraße\u00a0 E\u0301\t"), "strasse é");
  EXPECT_EQ(printable("é\x1b\n\xff\u009b\u2028表"), "é\\x1b\\n\\xff\\u009b\\u2028表");
  EXPECT_EQ(printable("ééé", 2), "éé...");
  EXPECT_EQ(display_width("表e\u0301"), 3);
}

class CsvSource : public WithScratch {
 protected:
  // Starts a new graph.
  Queue names_of(const Texts& paths, int epochs = 1) {
    return string_input_producer(graph_.emplace(), paths, {.num_epochs = epochs, .shuffle = false});
  }

  // Everything that the values give, as one batch.
  absl::StatusOr<Results> drain(const std::vector<Value>& values) {
    const std::vector<Value> all =
        batch(values, 10000, {.enqueue_many = true, .allow_smaller_final_batch = true});
    Session session(*graph_);
    EXPECT_TRUE(session.run(local_variables_initializer(*graph_)).ok());
    start_queue_runners(session);
    return session.run(all);
  }

  std::optional<Graph> graph_;
};

TEST_F(CsvSource, GivesTypedColumnsOfFilesInAnyFormat) {
  const Texts files = {write("a.csv", "Title\nx,y,id,ok,kind\n1.5,2,9007199254740993,TRUE,cat\n"),
                       write("b.csv", "x,y,id,ok,kind\n"),
                       write("c.csv", "KIND;OK;ID;Y;X\r\ndog;no;12,0;n/a;0,25\r\n;1;-1;4;3\r\n")};
  Texts notes;
  const std::vector<Value> values =
      csv_source(names_of(files, 2),
                 {{.names = {"x", "y"}, .default_value = -1.f},
                  {.name = "id", .dtype = int64},
                  {.name = "ok", .dtype = boolean},
                  {.name = "kind", .dtype = string},
                  {.name = "kind", .classes = {"dog", "cat"}, .default_value = 2}},
                 {.on_note = [&](const std::string& note) { notes.push_back(note); }});
  EXPECT_EQ(values[0].shape(), (Shape{unknown, 2}));
  const Results results = drain(values).value();
  const std::vector<Tensor> epoch = {Tensor{{1.5f, 2.f}, {0.25f, -1.f}, {3.f, 4.f}},
                                     std::vector<int64_t>{9007199254740993, 12, -1},
                                     Tensor{true, false, true}, Tensor{"cat", "dog", ""},
                                     Tensor{1, 0, 2}};
  for (size_t i = 0; i < epoch.size(); ++i) {
    EXPECT_EQ(results[i].tensor().rows(0, 3), epoch[i]);
    EXPECT_EQ(results[i].tensor().rows(3, 6), epoch[i]);
  }
  EXPECT_EQ(notes.size(), 1);
}

TEST_F(CsvSource, ShardsShareOutTheRows) {
  std::string text = "n,text\n";
  for (int i = 0; i < 1000; ++i) text += to_string(i, ",\"two\nlines\"\n\n");
  const std::string file = write("a.csv", text);
  for (int shard = 0; shard < 3; ++shard) {
    std::vector<int32_t> expected;
    for (int i = shard; i < 900; i += 3) expected.push_back(i);
    const CsvReadOptions options = {
        .shard_index = shard, .shard_count = 3, .keep_row = [](int64_t row) { return row < 900; }};
    const auto rows = drain(csv_source(names_of({file}), {{.name = "n", .dtype = int32}}, options));
    EXPECT_EQ(rows.value()[0].tensor(), Tensor(expected));
  }
}

TEST_F(CsvSource, BringsErrorsToTheThreadThatTrains) {
  const auto error_of = [&](const std::string& field, const CsvColumn& column) {
    const std::string file = write("a.csv", "n,x\n1,1\n2," + field + "\n");
    return drain(csv_source(names_of({file}), {column})).status();
  };
  for (const auto& [field, column, message] :
       std::vector<std::tuple<std::string, CsvColumn, std::string>>{
           {"1\x07", {.name = "x"}, "Expected a number, but found \"1\\x07\"."},
           {"", {.name = "x"}, "The value is missing"},
           {"1e39", {.name = "x"}, "Expected a number that fits float32"},
           {"1.5", {.name = "x", .dtype = int32}, "Expected a whole number, but found \"1.5\""},
           {"256", {.name = "x", .dtype = uint8}, "Expected a number that fits uint8"},
           {"9.007199254740993e15", {.name = "x", .dtype = int64}, "Expected a whole number in"},
           {"2", {.name = "x", .dtype = boolean}, "Expected true, false"},
           {"2", {.name = "x", .classes = {"1"}}, "Found \"2\", which is not one of the classes"},
       }) {
    EXPECT_TRUE(is_error(error_of(field, column), StatusCode::kInvalidArgument,
                         {"a.csv, line 3, column 2 (\"x\"): " + message}));
  }
  EXPECT_TRUE(is_error(error_of("1", {.name = "y"}), StatusCode::kNotFound, {"no column \"y\""}));
}

TEST_F(CsvSource, RefusesMistakesWhenItIsBuilt) {
  const Queue names = names_of({"a.csv"});
  const auto is_thrown = [&](const std::vector<CsvColumn>& columns, const std::string& message,
                             const CsvReadOptions& options = {}) {
    return throws([&] { csv_source(names, columns, options); }, {message, "csv_test.cc"});
  };
  EXPECT_TRUE(is_thrown({}, "no columns"));
  EXPECT_TRUE(is_thrown({CsvColumn()}, "either a name or names"));
  EXPECT_TRUE(is_thrown({{.name = "x", .default_value = 0}}, "a scalar of type float32"));
  EXPECT_TRUE(is_thrown({{.name = "x", .classes = {"a", "a"}}}, "list \"a\" twice"));
  EXPECT_TRUE(
      is_thrown({{.name = "x"}}, "no shard 2 among 2", {.shard_index = 2, .shard_count = 2}));
}

}  // namespace
}  // namespace runnel::testing
