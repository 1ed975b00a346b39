// The files that a CTC decoder uses. docs/decoding.md describes them, and docs/limits.md their
// limits. A bad line is an error that gives its number.
#pragma once

#include "absl/status/statusor.h"
#include "runnel/decode/scorer.h"

namespace runnel::decoding {

/// Reads one line of characters, or one token a line. `classes` and `blank` are as for `Alphabet`.
absl::StatusOr<Alphabet> read_alphabet(const std::string& path, int64_t classes,
                                       std::optional<int64_t> blank = {});

/// Reads one word a line, each alone or followed by the tokens that spell it.
absl::StatusOr<Lexicon> read_lexicon(const std::string& path, const Alphabet& alphabet);

/// Reads a language model in the ARPA format, which may be compressed with gzip.
absl::StatusOr<NgramModel> read_arpa(const std::string& path);

}  // namespace runnel::decoding
