#pragma once

#include <CLI/CLI.hpp>

namespace runnel::tools {

/// Adds the subcommand `decode`. Once the command line is parsed, the result runs it, and returns
/// the text for standard output.
std::function<std::string()> add_decode_command(CLI::App& app);

}  // namespace runnel::tools
