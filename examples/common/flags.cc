#include "common/flags.h"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <stdexcept>

namespace examples {
namespace {

void set(const Flag& flag, const std::string& text, std::string& value) {
  if (text.empty()) throw std::invalid_argument(flag.name + " needs a value");
  value = text;
}

void set(const Flag& flag, const std::string& text, bool& value) {
  if (!text.empty()) throw std::invalid_argument(flag.name + " takes no value");
  value = true;
}

template <class Number>
void set(const Flag& flag, const std::string& text, Number& value) {
  std::istringstream stream(text);
  if (stream >> value && stream.eof() && value >= flag.lowest && value <= flag.highest) return;
  std::ostringstream message;
  message << std::setprecision(10) << flag.name << " takes a "
          << (std::is_integral_v<Number> ? "whole " : "") << "number from " << flag.lowest << " to "
          << flag.highest << ", but got \"" << text << "\"";
  throw std::invalid_argument(message.str());
}

bool takes_value(const Flag& flag) { return !std::holds_alternative<bool*>(flag.value); }

}  // namespace

CommandLine parse_flags(const std::vector<Flag>& flags, const std::vector<std::string>& arguments) {
  CommandLine line;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--help" || argument == "-h") {
      line.help = true;
    } else if (!argument.starts_with('-')) {
      line.words.push_back(argument);
    } else {
      const size_t equals = argument.find('=');
      const std::string name = argument.substr(0, equals);
      const auto flag =
          std::find_if(flags.begin(), flags.end(), [&](const Flag& f) { return f.name == name; });
      if (flag == flags.end()) throw std::invalid_argument("there is no flag " + name);
      std::string text;
      if (equals != std::string::npos) {
        text = argument.substr(equals + 1);
      } else if (takes_value(*flag)) {
        if (++i == arguments.size()) throw std::invalid_argument(name + " needs a value");
        text = arguments[i];
      }
      std::visit([&](auto* value) { set(*flag, text, *value); }, flag->value);
      line.given_flags.insert(name);
    }
  }
  return line;
}

std::string describe_flags(const std::vector<Flag>& flags) {
  size_t width = 0;
  for (const Flag& flag : flags) width = std::max(width, flag.name.size());
  std::ostringstream text;
  for (const Flag& flag : flags) {
    std::ostringstream usual;
    if (takes_value(flag)) std::visit([&](const auto* value) { usual << *value; }, flag.value);
    text << "  " << std::left << std::setw(width + 2) << flag.name << flag.help
         << (usual.str().empty() ? "" : " (" + usual.str() + ")") << '\n';
  }
  return text.str();
}

}  // namespace examples
