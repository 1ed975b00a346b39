#pragma once

#include <CLI/CLI.hpp>

#include "runnel/core/error.h"

namespace runnel::tools {

/// Refuses anything but a number in [least, most].
inline CLI::Validator within(double least, double most) {
  const auto check = [=](const std::string& text) {
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (!text.empty() && *end == '\0' && number >= least && number <= most) return std::string();
    return to_string("expected a number from ", least, " to ", most, ", but got '", text, "'");
  };
  return {check, ""};
}

}  // namespace runnel::tools
