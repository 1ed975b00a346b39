// An input is a file, which `CsvReader`, `csv_source` and `decode_csv` each read.
#include "runnel/io/csv.h"

#include <sstream>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runnel/io/files.h"
#include "runnel/ops/text/strings.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

void ignore_note(const std::string& /*note*/) {}

CsvFormat any_format(Random& random) {
  constexpr const char* kEncodings[] = {"UTF-8", "UTF-16LE", "UTF-32BE", "SHIFT_JIS", "LATIN1"};
  CsvFormat format = {.skip_lines = random.below(5) / 3,
                      .literal_quotes = random.one_in(4),
                      .keep_totals = random.one_in(2)};
  if (random.one_in(4)) format.encoding = random.pick(kEncodings);
  if (random.one_in(2)) format.separator = random.pick(std::string_view(",;\t |"));
  if (random.one_in(3)) format.decimal_mark = random.one_in(2) ? '.' : ',';
  if (random.one_in(2)) format.header = random.one_in(2);
  return format;
}

void read_rows(const std::string& input, const CsvFormat& format,
               const std::vector<std::string>& expected) {
  std::istringstream stream(input);
  absl::StatusOr<CsvReader> reader =
      CsvReader::open(stream, "input", {.format = format, .on_note = ignore_note}, expected);
  require_explained(reader.status());
  if (!reader.ok()) return;
  require_explained(reader->find("column 2").status());
  if (!reader->names().empty()) require_explained(reader->find(reader->names().back()).status());
  for (size_t rows = 0;; ++rows) {
    const absl::StatusOr<bool> has_row = reader->next();
    require_explained(has_row.status());
    if (!has_row.value_or(false)) return;
    require(rows < input.size(), "There are more rows than bytes.");
    for (int column = 0; column < std::ssize(reader->names()); ++column) {
      require_explained(reader->number(column).status());
    }
  }
}

struct Decoder {
  Decoder() {
    const Tensor required = Tensor::zeros(int32, {0});
    uses = {decode_csv(line, {required, "", 2.5}),
            decode_csv(line, {Tensor(int64_t{0}), Tensor(0.)},
                       {.field_delim = ';',
                        .use_quote_delim = false,
                        .na_value = "NA",
                        .select_cols = {0, 2}})};
  }

  void check(const std::string& record) {
    for (const Values& use : uses) require_explained(session.run(use, {{line, record}}).status());
    const std::string quoted = '"' + absl::StrReplaceAll(record, {{"\"", "\"\""}}) + '"';
    require_identical(record, internal::or_throw(session.run(text, {{line, quoted}}))[0].tensor());
  }

  Graph graph;
  Value line = graph.placeholder("line", string, {});
  Value text = decode_csv(line, {""})[0];
  std::vector<Values> uses;
  Session session{graph, {.threads = 1}};
};

struct Source {
  Source() {
    open = {names.enqueue({path}), names.close()};
    columns = csv_source(names,
                         {{.names = {"1", "2"}, .default_value = 0.f},
                          {.name = "1", .dtype = int64, .default_value = int64_t{0}},
                          {.name = "2", .classes = {"a", "B"}, .default_value = -1},
                          {.name = "2", .dtype = string}},
                         {.on_note = ignore_note});
  }

  void check(const std::string& input) const {
    Session session(graph, {.threads = 1, .passes = Passes::none()});
    absl::Status status = session.run(open, {{path, scratch_file("input.csv", input)}}).status();
    while (status.ok()) status = session.run(columns).status();
    require_explained(status);
  }

  Graph graph;
  Value path = graph.placeholder("path", string, {});
  Queue names = fifo_queue(graph, 1, {string});
  Values open, columns;
};

}  // namespace

void check_csv(const std::string& input) {
  Random random(input.size() + 1);
  read_rows(input, {}, {});
  read_rows(input, any_format(random), {"a", "name"});

  static Decoder decoder;
  const std::vector<std::string> lines = absl::StrSplit(input, absl::MaxSplits('\n', 2));
  for (const std::string& line : lines) decoder.check(line);

  static const Source source;
  source.check(input);
}

}  // namespace runnel::fuzz
