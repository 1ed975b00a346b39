#pragma once

#include <memory>
#include <string>
#include <vector>

namespace runnel::decoding {
namespace internal {
class NgramTable;
}

/// A language model of words with back-off, which `read_arpa` in runnel::io makes. It never
/// changes, and copies share their data.
class NgramModel {
 public:
  int order() const;
  /// The natural log of a sentence's probability, its start and its end included. A word that the
  /// model lacks counts as "<unk>". If that is missing too, it is as likely as the rarest word.
  double log_probability(const std::vector<std::string>& words) const;

 private:
  friend class internal::NgramTable;
  NgramModel() = default;

  std::shared_ptr<const internal::NgramTable> table_;
};

}  // namespace runnel::decoding
