// What the subcommands do. docs/command.md is their contract. Each throws `Error` on a refusal.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace runnel::tools {

/// The command line.
struct Arguments {
  std::string model;
  std::string checkpoint;
  std::string signature;

  std::vector<std::string> inits;
  std::string inputs;
  std::vector<std::string> feeds;  // Each is NAME=FILE.

  std::vector<std::string> fetches;
  std::vector<std::string> targets;
  int64_t steps = 1;
  std::string of;
  std::vector<std::string> wrt;
  bool keep_sparse = false;
  bool explain = false;

  bool json = false;
  std::string out;
  int threads = 0;
  bool no_passes = false;
  bool stop_at_nan = false;
  std::optional<double> benchmark;
  bool profile = false;
  std::string trace;

  bool dot = false;
  int scope_depth = 0;
};

// Each returns the text for standard output.

std::string run(const Arguments& arguments);
std::string grad(const Arguments& arguments);
std::string audit(const Arguments& arguments);
std::string show(const Arguments& arguments);

}  // namespace runnel::tools
