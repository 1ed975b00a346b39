#include "runnel/io/gzip.h"

#include <isa-l/igzip_lib.h>

#include <array>
#include <cstring>
#include <utility>

#include "runnel/core/error.h"

namespace runnel::internal {
namespace {

class Unpacker {
 public:
  explicit Unpacker(ByteSource source) : source_(std::move(source)) { isal_inflate_init(&state_); }

  size_t read(const Device& device, std::span<char> out) {
    if (!std::exchange(has_started_, true)) {
      refill(device);
      is_packed_ = pending().starts_with("\x1f\x8b");
    }
    if (is_packed_) return unpack(device, out);
    if (pending().empty()) return source_(device, out);
    const size_t count = pending().copy(out.data(), out.size());
    state_.next_in += count;
    state_.avail_in -= count;
    return count;
  }

 private:
  std::string_view pending() const {
    return {reinterpret_cast<const char*>(state_.next_in), state_.avail_in};
  }

  /// Tops up the input, of which a pipe may give little at a time.
  void refill(const Device& device) {
    size_t size = state_.avail_in;
    if (size > 0) std::memmove(input_.data(), state_.next_in, size);
    while (size < input_.size() && !has_ended_) {
      const size_t count = source_(device, std::span(input_).subspan(size));
      has_ended_ = count == 0;
      size += count;
    }
    state_.next_in = reinterpret_cast<uint8_t*>(input_.data());
    state_.avail_in = size;
  }

  size_t unpack(const Device& device, std::span<char> out) {
    while (true) {
      if (state_.avail_in < input_.size() / 2 && !has_ended_) refill(device);
      if (state_.block_state == ISAL_BLOCK_FINISH) {
        if (!pending().starts_with("\x1f\x8b")) return 0;
        isal_inflate_reset(&state_);  // Another member follows.
      }
      state_.crc_flag = ISAL_GZIP;
      state_.next_out = reinterpret_cast<uint8_t*>(out.data());
      state_.avail_out = out.size();
      const uint32_t available = state_.avail_in;
      const int result = isal_inflate(&state_);
      const size_t count = out.size() - state_.avail_out;
      const bool is_stuck =
          count == 0 && state_.avail_in == available && state_.block_state != ISAL_BLOCK_FINISH;
      if (result != ISAL_DECOMP_OK || is_stuck) {
        fail_with(absl::StatusCode::kDataLoss, "The gzip data is damaged or cut short.");
      }
      if (count > 0) return count;
    }
  }

  ByteSource source_;
  inflate_state state_ = {};
  std::array<char, 1 << 16> input_ = {};
  bool has_started_ = false;
  bool has_ended_ = false;
  bool is_packed_ = false;
};

}  // namespace

ByteSource gunzipped(ByteSource source) {
  return [unpacker = std::make_shared<Unpacker>(std::move(source))](
             const Device& device, std::span<char> out) { return unpacker->read(device, out); };
}

}  // namespace runnel::internal
