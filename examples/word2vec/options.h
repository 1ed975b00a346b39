#pragma once

#include <string>
#include <vector>

namespace word2vec {

inline constexpr char kDefaultText[] = "/usr/share/dictd/gcide.dict.dz";

struct Options {
  std::string text = kDefaultText;
  int min_count = 5;
  int width = 96;
  int window = 5;
  int negatives = 5;
  int epochs = 3;
  int batch_size = 512;
  double learning_rate = 0.3;
  double l2 = 0;
  int seed = 0;
  int threads = 0;
  std::vector<std::string> words;
  /// What to print instead of running, if --help was given.
  std::string help;
};

/// Throws `std::invalid_argument` for a wrong command line.
Options parse_options(int argc, char** argv);

}  // namespace word2vec
