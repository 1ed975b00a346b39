#include "options.h"

#include <map>
#include <stdexcept>

#include "common/flags.h"

namespace classify {
namespace {

constexpr char kSummary[] =
    R"(Learns to predict one column of a CSV file from the others, by softmax regression, and
tests itself on rows that it has not seen. With no FILE it uses Fashion-MNIST, from
Debian's package dataset-fashion-mnist.)";

constexpr char kFooter[] =
    R"(The encoding, the separator, the decimal mark and the header are detected unless given.

Examples:
  classify flowers.csv --label species
  classify train.csv --test test.csv --label survived --ignore ticket,cabin
  classify --learning-rate 0.02 --batch-size 100)";

// The flags that take a word for a member of `CsvFormat`, and the one whose type differs.
struct FormatFlags {
  std::string separator;
  std::string decimal_mark;
  std::string header;
  int skip_lines = 0;
};

std::vector<examples::Flag> flags_of(Options& options, FormatFlags& format) {
  return {
      {"--label", &options.label, "the column to predict: its name, or its number from 1"},
      {"--test", &options.test, "a file to test on, in place of rows held out of FILE"},
      {"--held-out", &options.held_out, "the share of each class to test on", 0, 0.9},
      {"--features", &options.features, "the only columns to learn from, as a,b,c"},
      {"--ignore", &options.ignore, "columns not to learn from"},
      {"--categories", &options.categories, "columns whose values are kinds, not amounts"},
      {"--exact-labels", &options.exact_labels, "tell Cat from cat, and take NA as a class"},
      {"--steps", &options.steps, "steps of gradient descent", 1, 1e9},
      {"--batch-size", &options.batch_size, "rows in a step", 1, 100000},
      {"--learning-rate", &options.learning_rate, "the size of a step", 1e-9, 1000},
      {"--min-after-dequeue", &options.min_after_dequeue,
       "rows held back to shuffle; more if FILE is sorted", 0, 1e9},
      {"--seed", &options.seed, "for the order of the rows", 0, 2147483647},
      {"--feed", &options.feed, "fetch each batch and feed it, rather than wire it in"},
      {"--threads", &options.threads, "0 is one for each core", 0, 256},
      {"--encoding", &options.format.encoding, "such as SHIFT_JIS; any that iconv knows"},
      {"--separator", &format.separator, "a character, tab or space"},
      {"--decimal-mark", &format.decimal_mark, "point or comma"},
      {"--header", &format.header, "yes or no"},
      {"--skip-lines", &format.skip_lines, "lines to ignore at the top", 0, 1e9},
      {"--literal-quotes", &options.format.literal_quotes, "read quotes as ordinary characters"},
      {"--keep-totals", &options.format.keep_totals, "read a last row that says Total as data"},
      {"--fashion-folder", &options.fashion_folder, "for no FILE"},
  };
}

std::optional<char> character_of(const std::string& flag, const std::string& text) {
  const std::map<std::string, char> names = {{"comma", ','}, {"point", '.'}, {"semicolon", ';'},
                                             {"space", ' '}, {"tab", '\t'},  {"\\t", '\t'}};
  if (text.empty()) return {};
  if (text.size() == 1) return text[0];
  if (names.contains(text)) return names.at(text);
  throw std::invalid_argument(flag + " takes one character, but got \"" + text + "\"");
}

void set_format(const FormatFlags& flags, runnel::CsvFormat& format) {
  format.separator = character_of("--separator", flags.separator);
  format.decimal_mark = character_of("--decimal-mark", flags.decimal_mark);
  format.skip_lines = flags.skip_lines;
  if (flags.header.empty()) return;
  if (flags.header != "yes" && flags.header != "no") {
    throw std::invalid_argument("--header takes yes or no, but got \"" + flags.header + "\"");
  }
  format.header = flags.header == "yes";
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  FormatFlags format;
  const examples::CommandLine line = examples::parse_flags(
      {"classify", kSummary, "FILE", flags_of(options, format), kFooter}, argc, argv);
  set_format(format, options.format);
  options.help = line.help;
  options.is_min_after_dequeue_given = line.given_flags.contains("--min-after-dequeue");
  if (!options.help.empty()) return options;

  if (line.words.size() > 1) {
    throw std::invalid_argument("expected one FILE, but got \"" + line.words[0] + "\" and \"" +
                                line.words[1] + "\"");
  }
  if (line.words.empty()) {
    if (!options.label.empty() || !options.test.empty()) {
      throw std::invalid_argument("--label and --test need a FILE to learn from");
    }
  } else {
    options.file = line.words[0];
    if (options.file.empty()) throw std::invalid_argument("the name of FILE is empty");
  }
  if (line.given_flags.contains("--held-out") && (options.file.empty() || !options.test.empty())) {
    throw std::invalid_argument("--held-out needs a FILE, and cannot go with --test");
  }
  return options;
}

}  // namespace classify
