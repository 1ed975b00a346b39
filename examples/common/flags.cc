#include "common/flags.h"

#include <CLI/CLI.hpp>

namespace examples {
namespace {

// CLI::Range lets NaN through, and CLI11 reads the integer 010 as 8. This writes it as 10.
CLI::Validator in_range(const Flag& flag, bool is_whole) {
  const auto check = [=](std::string& text) {
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (end != text.c_str() && *end == '\0' && number >= flag.lowest && number <= flag.highest &&
        (!is_whole || number == std::floor(number))) {
      if (is_whole) text = std::to_string(static_cast<int>(number));
      return std::string();
    }
    std::ostringstream message;
    message << std::setprecision(10) << "expected a " << (is_whole ? "whole " : "")
            << "number from " << flag.lowest << " to " << flag.highest << ", but got \"" << text
            << '"';
    return message.str();
  };
  return {check, ""};
}

void add(CLI::App& app, const Flag& flag, bool* value) {
  app.add_flag(flag.name, *value, flag.help)->disable_flag_override();
}

void add(CLI::App& app, const Flag& flag, std::string* value) {
  app.add_option(flag.name, *value, flag.help)->check([](const std::string& text) {
    return text.empty() ? "the value is empty" : "";
  });
}

void add(CLI::App& app, const Flag& flag, std::set<int>* value) {
  app.add_option(flag.name, *value, flag.help)
      ->delimiter(',')
      ->take_all()
      ->transform(in_range(flag, true));
}

template <class Number>
void add(CLI::App& app, const Flag& flag, Number* value) {
  app.add_option(flag.name, *value, flag.help)->transform(in_range(flag, std::integral<Number>));
}

}  // namespace

CommandLine parse_flags(const Command& command, int argc, char** argv) {
  CommandLine line;
  CLI::App app(command.summary, command.name);
  app.footer(command.footer);
  if (!command.words.empty()) app.add_option(command.words, line.words);
  app.option_defaults()->always_capture_default()->take_last();
  for (const Flag& flag : command.flags) {
    std::visit([&](auto* value) { add(app, flag, value); }, flag.value);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    line.help = app.help();
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(error.what());
  }
  for (const Flag& flag : command.flags) {
    if (app.count(flag.name) > 0) line.given_flags.insert(flag.name);
  }
  return line;
}

}  // namespace examples
