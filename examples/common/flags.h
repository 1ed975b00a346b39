// Command lines, from a table of flags.
#pragma once

#include <set>
#include <string>
#include <variant>
#include <vector>

namespace examples {

struct Flag {
  std::string name;
  /// A flag for a bool takes no value.
  std::variant<std::string*, int*, double*, bool*> value;
  std::string help;
  /// The range of a number.
  double lowest = 0;
  double highest = 0;
};

struct CommandLine {
  /// The arguments that are neither flags nor their values.
  std::vector<std::string> words;
  std::set<std::string> given_flags;
  bool help = false;
};

/// Sets the flags' values. Throws `std::invalid_argument` on an unknown flag or a bad value.
CommandLine parse_flags(const std::vector<Flag>& flags, const std::vector<std::string>& arguments);

/// A line for each flag, with its present value as the default.
std::string describe_flags(const std::vector<Flag>& flags);

}  // namespace examples
