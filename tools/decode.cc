// runnel decode.
#include "runnel/tools/decode.h"

#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runnel/core/elements.h"
#include "runnel/decode/decoder.h"
#include "runnel/decode/labels.h"
#include "runnel/io/decoding.h"
#include "runnel/io/files.h"
#include "runnel/io/npy.h"
#include "runnel/io/text.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/support.h"
#include "runnel/tools/text.h"
#include "runnel/tools/validators.h"

namespace runnel::tools {
namespace {

using decoding::Alignment;
using decoding::Span;
using internal::or_throw;

/// For each item, its results. Only those of --align have labels.
using Items = std::vector<std::vector<Alignment>>;

constexpr const char* kExamples = R"(Examples:
  runnel decode logits.npy --alphabet alphabet.txt --lm words.arpa.gz --top 3
  runnel decode logits.npy --alphabet tokens.txt --blank 0 --align "the known text" --json
)";

struct DecodeArguments {
  std::string logits;
  std::string alphabet;
  std::optional<int64_t> blank;
  std::optional<std::string> model;
  std::optional<std::string> lexicon;
  std::vector<std::string> phrases;
  double boost = 2;
  decoding::NgramOptions scoring;
  decoding::DecoderOptions search;
  std::optional<int64_t> chunk;
  std::optional<std::string> known_text;
  bool json = false;
  int threads = 0;
  std::optional<double> benchmark;
};

/// Gives the shape (frames, batch, classes).
Tensor read_logits(const std::string& path) {
  Tensor logits = or_throw(read_npy(path));
  if (!is_float(logits.dtype()) || (logits.rank() != 2 && logits.rank() != 3)) {
    fail(path, " must hold floats of shape (frames, classes) or (frames, batch, classes), but has ",
         logits.dtype(), " of shape ", logits.shape(), ".");
  }
  if (logits.size() == 0 && logits.rank() == 3 && logits.dim(1) > 1) {
    fail(path, " has a batch with no logits: its shape is ", logits.shape(), ".");
  }
  if (logits.rank() == 2) return logits.reshaped({logits.dim(0), 1, logits.dim(1)});
  if (logits.dim(0) == 1 && logits.dim(1) > 1) {
    std::cerr << "Warning: The shape " << logits.shape() << " is read as one frame of "
              << logits.dim(1) << " items. If the batch is the first axis, swap the first two.\n";
  }
  return logits;
}

Tensor item_of(const Tensor& logits, int64_t item) {
  if (logits.dim(1) == 1) return logits;
  const int64_t classes = logits.dim(2);
  Tensor frames = Tensor::zeros(logits.dtype(), {logits.dim(0), classes});
  for (int64_t t = 0; t < logits.dim(0); ++t) {
    copy_elements(logits, (t * logits.dim(1) + item) * classes, frames, t * classes, classes);
  }
  return frames;
}

class Job {
 public:
  explicit Job(const DecodeArguments& arguments)
      : arguments_(arguments),
        logits_(read_logits(arguments.logits)),
        alphabet_(
            or_throw(decoding::read_alphabet(arguments.alphabet, logits_.dim(2), arguments.blank))),
        options_(arguments.search) {
    options_.on_warning = [this](const Warning& warning) {
      if (!std::exchange(has_warned_, true)) log_warning(warning);
    };
    if (!arguments.known_text) {
      add_scorers();
    } else if (arguments.model || arguments.lexicon || !arguments.phrases.empty()) {
      std::cerr << "Warning: --align does not use --lm, --lexicon or --boost.\n";
    }
  }

  Items run() const {
    Items items(logits_.dim(1));
    const auto keep = [&](size_t item, std::vector<decoding::Transcript> paths) {
      for (decoding::Transcript& path : paths) items[item].push_back({std::move(path), {}});
    };
    if (!arguments_.known_text && !arguments_.chunk) {
      auto paths = decoding::decode(logits_, alphabet_, options_, {.threads = arguments_.threads});
      for (size_t item = 0; item < items.size(); ++item) keep(item, std::move(paths[item]));
      return items;
    }
    for (int64_t item = 0; item < std::ssize(items); ++item) {
      const Tensor frames = item_of(logits_, item);
      if (arguments_.known_text) {
        items[item] = {
            decoding::align(frames, alphabet_, *arguments_.known_text, options_.on_warning)};
        continue;
      }
      decoding::Decoder decoder(alphabet_, options_);
      for (int64_t first = 0; first < frames.dim(0); first += *arguments_.chunk) {
        decoder.add(frames.rows(first, std::min(first + *arguments_.chunk, frames.dim(0))));
      }
      keep(item, decoder.finish());
    }
    return items;
  }

 private:
  void add_scorers() {
    decoding::NgramOptions scoring = arguments_.scoring;
    scoring.words.extra_words = arguments_.phrases;
    const bool has_words = arguments_.model || arguments_.lexicon;
    for (const std::string& phrase : arguments_.phrases) {
      for (const std::string_view word : decoding::internal::split_words(phrase)) {
        if (has_words || !decoding::internal::Labels::of(alphabet_).spell(word).empty()) continue;
        fail("The alphabet cannot write \"", printable(word), "\".");
      }
    }
    if (arguments_.lexicon) {
      scoring.lexicon = or_throw(decoding::read_lexicon(*arguments_.lexicon, alphabet_));
    }
    if (arguments_.model) {
      const decoding::NgramModel model = or_throw(decoding::read_arpa(*arguments_.model));
      options_.scorers.push_back(decoding::ngram_scorer(alphabet_, model, scoring));
    } else if (scoring.lexicon) {
      options_.scorers.push_back(
          decoding::lexicon_scorer(alphabet_, *scoring.lexicon, scoring.words));
    }
    if (!arguments_.phrases.empty()) {
      options_.scorers.push_back(
          decoding::phrase_scorer(alphabet_, arguments_.phrases, arguments_.boost));
    }
  }

  const DecodeArguments& arguments_;
  Tensor logits_;
  decoding::Alphabet alphabet_;
  decoding::DecoderOptions options_;
  bool has_warned_ = false;
};

template <class Each, class Format>
std::string json_list(const std::vector<Each>& list, Format format) {
  const auto append = [&](std::string* json, const Each& each) { *json += format(each); };
  return "[" + absl::StrJoin(list, ", ", append) + "]";
}

std::string items_to_json(const Items& items, bool with_labels) {
  const auto span = [](const Span& each) {
    return absl::StrFormat(R"({"text": %s, "first": %d, "last": %d, "confidence": %.7g})",
                           json_string(each.text), each.first, each.last, each.confidence);
  };
  const auto path = [&](const Alignment& each) {
    return absl::StrFormat(R"({"text": %s, "score": %.10g, "words": %s%s})",
                           json_string(each.transcript.text), each.transcript.score,
                           json_list(each.transcript.words, span),
                           with_labels ? ", \"labels\": " + json_list(each.labels, span) : "");
  };
  const auto item = [&](const std::vector<Alignment>& paths) { return json_list(paths, path); };
  return "{\"items\": " + json_list(items, item) + "}\n";
}

std::string format_spans(const char* heading, const std::vector<Span>& spans) {
  if (spans.empty()) return "";
  std::vector<Row> rows = {{heading, "first", "last", "confidence"}};
  for (const Span& span : spans) {
    rows.push_back({span.text == " " ? "<space>" : printable(span.text), to_string(span.first),
                    to_string(span.last), absl::StrFormat("%.3f", span.confidence)});
  }
  return format_table(rows);
}

std::string format_items(const Items& items) {
  std::string text;
  for (size_t item = 0; item < items.size(); ++item) {
    for (const auto& [transcript, labels] : items[item]) {
      if (!text.empty()) text += '\n';
      if (items.size() > 1) text += to_string("item ", item, ": ");
      text += absl::StrFormat("%s\n  score %.4f\n",
                              printable(transcript.text, transcript.text.size()), transcript.score);
      text += format_spans("word", transcript.words) + format_spans("label", labels);
    }
  }
  return text;
}

std::string decode(const DecodeArguments& arguments) {
  const Job job(arguments);
  if (arguments.benchmark) {
    job.run();
    const double seconds = median_seconds(*arguments.benchmark, [&] { job.run(); });
    return arguments.json ? to_string("{\"seconds\": ", seconds, "}\n")
                          : to_string(seconds * 1000, " ms for one run (the median)\n");
  }
  return arguments.json ? items_to_json(job.run(), arguments.known_text.has_value())
                        : format_items(job.run());
}

}  // namespace

std::function<std::string()> add_decode_command(CLI::App& app) {
  const auto arguments = std::make_shared<DecodeArguments>();
  DecodeArguments& given = *arguments;
  CLI::App& command =
      *app.add_subcommand("decode", "Turns CTC logits into words.")->footer(kExamples);
  const auto add = [&](const char* name, const char* value_name, auto& value, const char* help) {
    return command.add_option(name, value, help)->type_name(value_name);
  };
  const auto add_number = [&](const char* name, auto& value, double least, double most,
                              const char* help) {
    return add(name, "N", value, help)->check(within(least, most));
  };
  const auto add_setting = [&](const char* name, auto& value, double least, double most,
                               const char* help) {
    add_number(name, value, least, most, help)->capture_default_str();
  };
  constexpr double kMost = 1e6;

  add("LOGITS", "", given.logits, "A .npy file: (frames, classes) or (frames, batch, classes).")
      ->required();
  add("--alphabet", "FILE", given.alphabet, "One line of characters, or one token a line.")
      ->required();
  add_number("--blank", given.blank, -2 * kMost, 2 * kMost, "The blank's class, if not the last.");
  add("--lm", "FILE", given.model, "An ARPA language model, perhaps gzipped.");
  add("--lexicon", "FILE", given.lexicon, "The words to allow, in place of the model's.");
  add("--boost", "PHRASE", given.phrases, "Favours a phrase, and allows its words. May repeat.")
      ->allow_extra_args(false);
  add_setting("--lm-weight", given.scoring.weight, 0, kMost, "Multiplies the model's natural log.");
  add_setting("--word-bonus", given.scoring.words.word_bonus, -kMost, kMost,
              "Is added for each word, with --lm or --lexicon.");
  add_number("--unknown-penalty", given.scoring.words.unknown_penalty, 0, kMost,
             "Admits other words, and is subtracted for each.");
  add_setting("--boost-weight", given.boost, 0, kMost, "Is added for each boosted character.");
  add_setting("--beam-width", given.search.beam_width, 1, kMost, "The texts kept in each frame.");
  add_setting("--beam-margin", given.search.beam_margin, 0, INFINITY,
              "Drops texts this far below the best.");
  add_setting("--max-delay", given.search.max_delay, 0, 1e15,
              "The frames after which a word is settled.");
  add_setting("--top", given.search.top_paths, 1, kMost, "The most texts to give for each item.");
  add_number("--chunk", given.chunk, 1, 1e15, "Streams this many frames at a time.");
  add("--align", "TEXT", given.known_text, "Finds the frames of this text instead.");
  command.add_flag("--json", given.json, "Prints the results as JSON.");
  add_number("--threads", given.threads, 1, 1024, "Caps the threads that share a batch.");
  add_number("--benchmark", given.benchmark, 0, kMost,
             "Repeats the decoding for this long, and reports its median time.")
      ->type_name("SECONDS");
  return [arguments] { return decode(*arguments); };
}

}  // namespace runnel::tools
