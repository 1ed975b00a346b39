// Sizes, as profiles and reports show them.
#pragma once

#include <cstdint>
#include <string>

namespace runnel::internal {

/// Such as "512 B" or "1.5 MiB".
std::string format_bytes(int64_t bytes);

}  // namespace runnel::internal
