// Names and sizes, as profiles and drawings show them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace runnel::internal {

/// Valid UTF-8 on one line: control characters and stray bytes are spelled as `\x0a`.
std::string printable(std::string_view text);

/// Such as "512 B" or "1.5 MiB".
std::string format_bytes(int64_t bytes);

}  // namespace runnel::internal
