// The command line.
#pragma once

#include <string>

#include "runnel/io/csv.h"

namespace classify {

inline constexpr char kFashionFolder[] = "/usr/share/datasets/fashion-mnist";

struct Options {
  std::string file;
  std::string label;
  std::string test;
  double held_out = 0.2;
  // Names of columns, with commas between them.
  std::string features;
  std::string ignore;
  std::string categories;
  bool exact_labels = false;

  int steps = 1200;
  int batch_size = 30;
  double learning_rate = 0.5;
  int min_after_dequeue = 10000;
  bool is_min_after_dequeue_given = false;
  int seed = 0;
  bool feed = false;
  int threads = 0;

  runnel::CsvFormat format;
  std::string fashion_folder = kFashionFolder;
  std::string help;  // What to print, if --help was given.
};

/// Throws `std::invalid_argument` on an unknown flag or a bad value.
Options parse_options(int argc, char** argv);

}  // namespace classify
