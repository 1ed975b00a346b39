// Command lines, from a table of flags. CLI11 parses them, in one source, as it is slow to compile.
#pragma once

#include <set>
#include <string>
#include <variant>
#include <vector>

namespace examples {

struct Flag {
  std::string name;
  /// A flag for a bool takes no value, and one for a set takes a list with commas.
  std::variant<std::string*, int*, double*, bool*, std::set<int>*> value;
  std::string help;
  /// The range of a number.
  double lowest = 0;
  double highest = 0;
};

struct Command {
  std::string name;
  std::string summary;
  /// What to call the arguments that are not flags, such as "FILE". If empty, there may be none.
  std::string words = {};
  std::vector<Flag> flags;
  std::string footer = {};
};

struct CommandLine {
  std::vector<std::string> words;
  std::set<std::string> given_flags;
  /// What to print, if --help was given.
  std::string help;
};

/// Sets the flags' values. Throws `std::invalid_argument` on an unknown flag or a bad value.
CommandLine parse_flags(const Command& command, int argc, char** argv);

}  // namespace examples
