#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace runnel::decoding {
namespace internal {
struct Labels;
}

/// What the classes of a CTC model write. Copies share their data.
///
/// The tokens, in UTF-8, say where words end. Either pieces start a word with "▁", or they continue
/// one with "##", or " ", "<space>" or "|" stands between words. Control tokens, such as "<pad>"
/// and "</s>", count as the blank.
class Alphabet {
 public:
  /// `tokens` are in the order of the classes, with or without one for the blank. `blank` counts
  /// from the end if negative. By default it is the last class, unless every class has a token and
  /// one is "<blank>", "<pad>" or the like. Throws if a token is empty, repeated or has a space.
  Alphabet(std::vector<std::string> tokens, int64_t classes, std::optional<int64_t> blank = {});

  int classes() const;
  int blank() const;
  /// What a class adds to its word: its token without "▁" or "##". It is empty for the blank and
  /// for the separator of words.
  const std::string& text(int label) const;

 private:
  friend struct internal::Labels;

  std::shared_ptr<const internal::Labels> labels_;
};

}  // namespace runnel::decoding
