#include "runnel/inspect/format_bytes.h"

#include "absl/strings/str_format.h"

namespace runnel::internal {

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

}  // namespace runnel::internal
