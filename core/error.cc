#include "runnel/core/error.h"

#include <sstream>
#include <utility>

#include "runnel/platform/cpu_check.h"

namespace runnel {

std::ostream& operator<<(std::ostream& out, SourceLine line) {
  if (!line) return out << "an unknown line";
  return out << line.file << ':' << line.number;
}

Error::Error(absl::Status status) : status_(std::move(status)), message_(status_.message()) {}

Error Error::at(std::string_view place, SourceLine line) const {
  if (has_place_) return *this;
  std::string message = to_string(message_, "\n  in ", place);
  if (line) message += to_string(", built at ", line);
  Error placed(absl::Status(status_.code(), message));
  placed.line_ = line;
  placed.has_place_ = true;
  return placed;
}

namespace internal {

// A linker takes from a static library only what is referred to. Every layer refers to this file.
[[gnu::used]] static constexpr auto kLinksCpuCheck = &check_cpu;

Printable::Printable(const char* text)
    : object(text),
      print([](std::ostream& out, const void* p) { out << static_cast<const char*>(p); }) {}

std::string join(std::initializer_list<Printable> pieces) {
  std::ostringstream out;
  for (const Printable& piece : pieces) piece.print(out, piece.object);
  return out.str();
}

void throw_error(absl::StatusCode code, std::initializer_list<Printable> pieces) {
  throw Error(absl::Status(code, join(pieces)));
}

}  // namespace internal
}  // namespace runnel
