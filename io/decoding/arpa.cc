// The ARPA format: any text, "\data\", a line "ngram N=COUNT" for each order, a section "\N-grams:"
// for each, and "\end\". An n-gram's line has its probability, its words and perhaps its back-off
// weight, with both numbers as logs to base 10.
#include <array>
#include <charconv>
#include <cmath>
#include <numbers>

#include "runnel/decode/labels.h"
#include "runnel/decode/ngram_table.h"
#include "runnel/io/decoding.h"
#include "runnel/io/decoding/fields.h"
#include "runnel/io/files.h"
#include "runnel/io/gzip.h"

namespace runnel::decoding {
namespace internal {
namespace {

using Id = NgramTable::Id;

constexpr size_t kMostOrder = 100;
constexpr size_t kMostWordBytes = 4096;
constexpr int64_t kMostLinesBeforeData = 10'000;
constexpr size_t kMostPending = 64;
constexpr float kLargestLog = 1000;
// IRSTLM's rounding can give a probability slightly over 1.
constexpr float kHighestLogProbability = 0.1F;
// A probability of zero is written as 10^-99, which is e^-228.
constexpr double kLogOfNearlyZero = -200;

constexpr char kIrstlm[] =
    "in one of IRSTLM's own formats, not ARPA. Convert it with compile-lm --text=yes.";
constexpr runnel::internal::OtherFormat kOtherFormats[] = {
    {"mmap lm http://kheafield.com/code",
     "a KenLM binary, not ARPA. Give the ARPA file that it was built from."},
    {"Trie Language Model", "a CMU Sphinx binary, not ARPA. Convert it with sphinx_lm_convert."},
    {"blmt", kIrstlm},
    {"Qblmt", kIrstlm},
};

template <class Number>
bool parse(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

/// Gives a natural log.
float parse_log(std::string_view text, const char* what, float highest) {
  double number = 0;
  if (!parse(text, number) || !(number <= highest)) {
    fail("Expected ", what, ", as a log to base 10 of at most ", highest, ", but got ",
         in_quotes(text), ".");
  }
  return static_cast<float>(std::max<double>(number, -kLargestLog) * std::numbers::ln10);
}

/// Markers may be in upper case. A missing "<unk>" is added, and is as likely as the rarest word.
void find_markers(NgramTable& table) {
  const auto either = [&](const char* lower, const char* upper) {
    return table.find_word(lower) != 0 ? table.find_word(lower) : table.find_word(upper);
  };
  if (either("<unk>", "<UNK>") == 0) {
    double rarest = 0;
    for (Id word = 1; word <= table.word_count(); ++word) {
      if (table.unigram(word) > kLogOfNearlyZero) rarest = std::min(rarest, table.unigram(word));
    }
    table.add_word("<unk>", static_cast<float>(rarest), 0);
  }
  table.set_markers(either("<s>", "<S>"), either("</s>", "</S>"), either("<unk>", "<UNK>"));
}

class ArpaParser {
 public:
  void take(std::string_view line) {
    ++line_;
    split_fields(line, fields_);
    if (part_ == Part::preamble) return take_preamble();
    if (fields_.empty() || part_ == Part::end) return;
    if (fields_[0].starts_with('\\')) return take_heading(line);
    if (part_ == Part::counts) return take_count(line);
    take_ngram();
  }

  NgramModel finish(const std::string& name) && {
    if (first_repeat_)
      fail(name, ", line ", *first_repeat_, ": This n-gram has been listed before.");
    if (part_ == Part::preamble) fail(name, " is not an ARPA file: it has no line \\data\\.");
    if (part_ != Part::end) fail_with(absl::StatusCode::kDataLoss, name, " ends before \\end\\.");
    return std::move(*table_).finish();
  }

 private:
  enum class Part { preamble, counts, ngrams, end };

  /// An n-gram that has been read, but is not yet in the table.
  struct Pending {
    int64_t line;
    Id context;
    float log_probability;
    float back_off;
  };

  bool line_is(std::string_view text) const { return fields_.size() == 1 && fields_[0] == text; }

  void take_preamble() {
    if (line_is("\\data\\")) part_ = Part::counts;
    if (line_is("iARPA") || (!fields_.empty() && fields_[0] == "qARPA")) {
      fail("This file is ", kIrstlm);
    }
    if (line_ > kMostLinesBeforeData) {
      fail("It is not an ARPA file: its first ", kMostLinesBeforeData, " lines have no \\data\\.");
    }
  }

  void take_count(std::string_view line) {
    std::string joined;
    for (const std::string_view field : fields_) joined += field;
    const std::string start = to_string("ngram", counts_.size() + 1, "=");
    int64_t count = 0;
    if (!joined.starts_with(start) || !parse(joined.substr(start.size()), count) || count < 0) {
      fail("Expected \"ngram ", counts_.size() + 1, "=COUNT\", but got ", in_quotes(line), ".");
    }
    if (counts_.size() == kMostOrder) fail("The order is over the limit of ", kMostOrder, ".");
    if (count > NgramTable::kMostNgrams - total_count_) {
      fail_with(absl::StatusCode::kResourceExhausted, "The model is over the limit of ",
                NgramTable::kMostNgrams, " n-grams.");
    }
    counts_.push_back(count);
    total_count_ += count;
  }

  void take_heading(std::string_view line) {
    if (part_ == Part::counts) {
      if (counts_.empty() || counts_[0] == 0) fail("The counts before this line list no words.");
      table_.emplace(counts_);
      part_ = Part::ngrams;
    } else if (seen_ != counts_[order_ - 1]) {
      fail("The section before this line has ", seen_, " ", order_, "-grams, but the counts say ",
           counts_[order_ - 1], ".");
    }
    add_pending();
    if (order_ == 1) find_markers(*table_);
    seen_ = 0;
    // An empty section may be left out.
    for (++order_; order_ <= counts_.size(); ++order_) {
      const std::string heading = to_string("\\", order_, "-grams:");
      if (line_is(heading)) return;
      if (counts_[order_ - 1] > 0) fail("Expected ", heading, " but got ", in_quotes(line), ".");
    }
    if (!line_is("\\end\\")) fail("Expected \\end\\ but got ", in_quotes(line), ".");
    part_ = Part::end;
  }

  void take_ngram() {
    if (fields_.size() != order_ + 1 && fields_.size() != order_ + 2) {
      fail("Expected a probability, ", order_, order_ == 1 ? " word" : " words",
           " and perhaps a back-off weight, but got ", fields_.size(), " fields.");
    }
    if (++seen_ > counts_[order_ - 1]) {
      fail("There are more ", order_, "-grams than the ", counts_[order_ - 1], " of the counts.");
    }
    const float log_probability = parse_log(fields_[0], "a probability", kHighestLogProbability);
    const float back_off = fields_.size() == order_ + 2
                               ? parse_log(fields_.back(), "a back-off weight", kLargestLog)
                               : 0;
    if (order_ == 1) {
      take_word();
    } else {
      take_known_words();
    }
    pending_.push_back({line_, 0, log_probability, back_off});
    if (pending_.size() == kMostPending) add_pending();
  }

  void take_word() {
    if (fields_[1].size() > kMostWordBytes) {
      fail("A word is over the limit of ", kMostWordBytes, " bytes.");
    }
    table_->prefetch(pending_texts_[pending_.size()] = fields_[1]);
  }

  /// Neighbouring lines share many words, so those of the last line are tried first.
  void take_known_words() {
    for (const std::string_view text : std::span(fields_).subspan(1, order_)) {
      Id word = pending_.empty() ? 0 : pending_words_[pending_words_.size() - order_];
      if (word == 0 || table_->text(word) != text) word = table_->find_word(text);
      if (word == 0) fail("The word ", in_quotes(text), " is not among the 1-grams.");
      pending_words_.push_back(word);
    }
  }

  /// Looks up the first words of all pending n-grams, then the second, and so on, so that their
  /// cache misses overlap.
  void add_pending() {
    for (size_t position = 0; position < order_; ++position) {
      const auto word = [&](size_t i) { return pending_words_[i * order_ + position]; };
      for (size_t i = 0; i < pending_.size() && position > 0; ++i) {
        table_->prefetch(pending_[i].context, word(i));
      }
      for (size_t i = 0; i < pending_.size(); ++i) {
        auto& [line, context, log_probability, back_off] = pending_[i];
        if (position + 1 < order_) {
          context = table_->add_context(context, word(i));
          continue;
        }
        const bool is_new = order_ == 1
                                ? table_->add_word(pending_texts_[i], log_probability, back_off)
                                : table_->add_ngram(context, word(i), log_probability, back_off);
        if (!is_new && !first_repeat_) first_repeat_ = line;
      }
    }
    pending_.clear();
    pending_words_.clear();
  }

  Part part_ = Part::preamble;
  std::vector<std::string_view> fields_;
  int64_t line_ = 0;
  std::vector<int64_t> counts_;
  int64_t total_count_ = 0;
  std::optional<NgramTable> table_;
  size_t order_ = 0;  // Of the present section.
  int64_t seen_ = 0;  // Its n-grams so far.
  std::vector<Pending> pending_;
  std::array<std::string, kMostPending> pending_texts_;  // For 1-grams.
  std::vector<Id> pending_words_;                        // For longer ones.
  std::optional<int64_t> first_repeat_;                  // A line.
};

}  // namespace
}  // namespace internal

absl::StatusOr<NgramModel> read_arpa(const std::string& path) {
  namespace io = runnel::internal;
  return io::catching<absl::StatusOr<NgramModel>>([&] {
    internal::ArpaParser parser;
    io::for_each_line(path, io::gunzipped(io::bytes_of_file(path)), internal::kOtherFormats,
                      [&](std::string_view line) { parser.take(line); });
    return std::move(parser).finish(path);
  });
}

}  // namespace runnel::decoding
