// The command line.
#pragma once

#include <string>
#include <vector>

namespace pronounce {

inline constexpr char kDefaultDictionary[] =
    "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict";

struct Options {
  std::string dictionary = kDefaultDictionary;
  int units = 128;
  int layers = 1;
  double dropout = 0;
  int epochs = 3;
  int batch_size = 64;
  double learning_rate = 0.005;
  int beam_width = 8;
  int seed = 0;
  int threads = 0;
  std::string save;
  std::string resume;
  std::string load;
  int stop_after = 0;
  std::string help;  // What to print, if --help was given.
  std::vector<std::string> words;
};

/// Throws `std::invalid_argument` on an unknown flag or a bad value.
Options parse_options(int argc, char** argv);

}  // namespace pronounce
