#include "messages.h"

#include <algorithm>
#include <cstdio>

#include "runnel/io/text.h"

namespace classify {

void print_message(std::string message) {
  const std::string member = "CsvFormat::";
  for (size_t at = 0; (at = message.find(member, at)) != std::string::npos;) {
    message.replace(at, member.size(), "--");
    const size_t end = std::min(message.find_first_of(" .,", at), message.size());
    std::replace(message.begin() + at, message.begin() + end, '_', '-');
  }
  std::fprintf(stderr, "classify: %s\n", message.c_str());
}

std::string listed(const std::vector<std::string>& texts) {
  constexpr size_t kMostListed = 8;
  std::string list;
  for (size_t i = 0; i < std::min(texts.size(), kMostListed); ++i) {
    if (i > 0) list += i + 1 == texts.size() ? " and " : ", ";
    list += '"' + runnel::printable(texts[i]) + '"';
  }
  if (texts.size() <= kMostListed) return list;
  return runnel::to_string(list, " and ", texts.size() - kMostListed, " more");
}

}  // namespace classify
