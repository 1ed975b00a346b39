#include "runnel/tools/serve/sizes.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>

#include "runnel/core/error.h"

namespace runnel::tools {

std::string decompress(std::string_view bytes, int64_t max_request_bytes) {
  constexpr int kEitherFormat = MAX_WBITS + 32;
  z_stream stream = {};
  if (inflateInit2(&stream, kEitherFormat) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());

  std::string plain;
  std::array<char, 1 << 15> piece;
  int outcome = Z_OK;
  while (outcome == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    outcome = inflate(&stream, Z_NO_FLUSH);
    plain.append(piece.data(), piece.size() - stream.avail_out);
    if (std::ssize(plain) > max_request_bytes) {
      fail_with(absl::StatusCode::kResourceExhausted, "Decompressed, the request has more than ",
                max_request_bytes, " bytes (--max_request_bytes).");
    }
  }
  if (outcome != Z_STREAM_END || stream.avail_in > 0) {
    fail("The request is compressed, but is not one whole gzip or zlib stream.");
  }
  return plain;
}

void require_reply_fits(double bytes, int64_t max_reply_bytes) {
  if (bytes <= static_cast<double>(max_reply_bytes)) return;
  fail_with(absl::StatusCode::kResourceExhausted, "The reply would have more than ",
            max_reply_bytes, " bytes (--max_reply_bytes).");
}

}  // namespace runnel::tools
