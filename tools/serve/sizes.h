// What both protocols do to keep a small request from becoming a large one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace runnel::tools {

/// Undoes gzip or zlib. Throws if the data is damaged, and as soon as it gives too many bytes.
std::string decompress(std::string_view bytes, int64_t max_request_bytes);

/// Throws RESOURCE_EXHAUSTED if a reply has more bytes than it may.
void require_reply_fits(double bytes, int64_t max_reply_bytes);

}  // namespace runnel::tools
