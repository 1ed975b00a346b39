// Ops between bytes and the numbers that they encode: WAV files, raw numbers and UTF-8.
#include <unicode/utf8.h>

#include <algorithm>

#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/io/bytes.h"
#include "runnel/io/features.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/kernels/sparse/ragged.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"

namespace runnel {
namespace {

using namespace internal;

struct Wav {
  int64_t channels = 0;
  int32_t sample_rate = 0;
  std::string_view samples = {};
};

Wav read_format(std::string_view chunk) {
  constexpr uint16_t kPcm = 1, kExtensible = 0xfffe;
  constexpr size_t kPlainSize = 16, kSubformatAt = 24;
  if (chunk.size() < kPlainSize) fail("The WAV file's format is cut short.");
  ByteReader reader(chunk);
  auto encoding = reader.fixed<uint16_t>();
  const Wav wav = {reader.fixed<uint16_t>(), reader.fixed<int32_t>()};
  reader.take(6);  // The bytes of a second, and of a frame.
  const auto bits = reader.fixed<uint16_t>();
  if (encoding == kExtensible && chunk.size() >= kSubformatAt + 2) {
    encoding = ByteReader(chunk.substr(kSubformatAt)).fixed<uint16_t>();
  }
  if (encoding != kPcm || bits != 16) {
    fail("Can only read 16-bit PCM WAV files, but this has ", bits, " bits in format ", encoding,
         ". Convert it, as with: ffmpeg -i IN -c:a pcm_s16le OUT.wav");
  }
  if (wav.channels == 0 || wav.sample_rate <= 0) fail("The WAV file has no channels or no rate.");
  return wav;
}

Wav read_wav(std::string_view file) {
  constexpr size_t kHeaderSize = 12, kChunkHeaderSize = 8;
  if (file.size() < kHeaderSize || !file.starts_with("RIFF") || file.substr(8, 4) != "WAVE") {
    fail("This is not a WAV file, which starts with RIFF and WAVE. Give the file's bytes, not its ",
         "name: --feed NAME=FILE.wav");
  }
  Wav wav;
  for (ByteReader chunks(file.substr(kHeaderSize)); chunks.rest().size() >= kChunkHeaderSize;) {
    const std::string_view name = chunks.take(4);
    size_t size = chunks.fixed<uint32_t>();
    // A program that writes to a pipe cannot go back to give the size.
    if (name == "data" && size == UINT32_MAX) size = chunks.rest().size();
    if (size > chunks.rest().size()) {
      fail("The WAV file is cut short: a chunk has ", chunks.rest().size(), " of its ", size,
           " bytes.");
    }
    const std::string_view chunk = chunks.take(size);
    if (name == "fmt ") wav = read_format(chunk);
    if (name == "data" && wav.channels > 0) return {wav.channels, wav.sample_rate, chunk};
    chunks.take(std::min(size % 2, chunks.rest().size()));
  }
  fail("The WAV file has no format followed by data.");
}

// Missing samples are zeros, and missing channels repeat the last one.
Kernel bind_wav(const Node& node, Resources& /*resources*/) {
  return [wanted = node.outputs[0].shape](KernelContext& context) {
    context.input(0).shape().with_rank(0, "the file's bytes");
    const Wav wav = read_wav(context.input(0).values<std::string>()[0]);
    const int64_t frames = std::ssize(wav.samples) / 2 / wav.channels;
    const Shape shape = {wanted[0] != unknown ? wanted[0] : frames,
                         wanted[1] != unknown ? wanted[1] : wav.channels};
    context.output(0) = context.device().zeros(float32, shape);
    auto* out = context.output(0).mutable_data<float>();
    for (int64_t frame = 0; frame < std::min(frames, shape[0]); ++frame) {
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const int64_t source = frame * wav.channels + std::min(channel, wav.channels - 1);
        int16_t sample = 0;
        std::memcpy(&sample, wav.samples.data() + 2 * source, 2);
        *out++ = static_cast<float>(sample) / 32768;
      }
    }
    context.output(1) = wav.sample_rate;
  };
}

Kernel bind_raw(const Node& node, Resources& /*resources*/) {
  return [dtype = node.outputs[0].dtype,
          is_reversed = !node.attr<bool>("little_endian")](KernelContext& context) {
    const std::span<const std::string> texts = context.input(0).values<std::string>();
    const size_t length = texts.empty() ? 0 : texts[0].size(), width = size_of(dtype);
    Tensor numbers = context.device().allocate(
        dtype, context.input(0).shape() + Shape{static_cast<int64_t>(length / width)});
    char* out = numbers.mutable_data<char>();
    for (const std::string& text : texts) {
      if (text.size() != length || length % width != 0) {
        fail("Each string must have the same multiple of ", width, " bytes, but there are ", length,
             " and ", text.size(), ".");
      }
      for (size_t i = 0; i < length; ++i) *out++ = text[is_reversed ? i ^ (width - 1) : i];
    }
    normalize_bools(numbers);
    context.output() = std::move(numbers);
  };
}

// What to do about a code that is no character's.
class Faults {
 public:
  Faults(const Node& node, const char* encoding_attr)
      : errors_(node.attr<std::string>("errors")),
        replacement_(static_cast<int32_t>(node.attr<int64_t>("replacement_char"))) {
    const auto& encoding = node.attr<std::string>(encoding_attr);
    if (encoding != "UTF-8" && encoding != "utf-8" && encoding != "UTF8" && encoding != "utf8") {
      fail_with(absl::StatusCode::kUnimplemented, "the encoding ", encoding);
    }
    if (errors_ != "strict" && errors_ != "replace" && errors_ != "ignore") {
      fail("The errors must be strict, replace or ignore, but are '", errors_, "'.");
    }
    if (!is_valid(replacement_)) fail("The replacement_char is no character.");
  }

  static bool is_valid(int32_t code) {
    return code >= 0 && code <= 0x10ffff && !U_IS_SURROGATE(code);
  }

  /// The code to use in place of a faulty one, if any.
  std::optional<int32_t> mend() const {
    if (errors_ == "strict") fail("The text is not valid Unicode.");
    return errors_ == "replace" ? std::optional(replacement_) : std::nullopt;
  }

 private:
  std::string errors_;
  int32_t replacement_;
};

Kernel bind_decode(const Node& node, Resources& /*resources*/) {
  return
      [faults = Faults(node, "input_encoding"), dtype = node.outputs[0].dtype,
       replaces_controls = node.attr<bool>("replace_control_characters")](KernelContext& context) {
        const std::span<const std::string> texts = context.input(0).values<std::string>();
        std::vector<int32_t> codes;
        context.output(0) = context.device().zeros(dtype, {std::ssize(texts) + 1});
        kernels::Pacer pacer(context.device());
        for (size_t row = 0; row < texts.size(); ++row) {
          const auto* bytes = reinterpret_cast<const uint8_t*>(texts[row].data());
          for (size_t next = 0; next < texts[row].size(); pacer.advance()) {
            UChar32 read = 0;
            // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions)
            U8_NEXT(bytes, next, texts[row].size(), read);
            const bool is_faulty = read < (replaces_controls ? ' ' : 0);
            if (const auto code = is_faulty ? faults.mend() : read) codes.push_back(*code);
          }
          dispatch_index(dtype, [&]<class T>() {
            context.output(0).mutable_data<T>()[row + 1] = static_cast<T>(codes.size());
          });
        }
        context.output(1) = codes;
      };
}

Kernel bind_encode(const Node& node, Resources& /*resources*/) {
  return [faults = Faults(node, "output_encoding")](KernelContext& context) {
    const Tensor& codes = context.input(0);
    const Tensor& splits = context.input(1);
    codes.shape().with_rank(1, "the codes");
    kernels::Ragged{codes}.group(context.device(), splits);
    Texts texts(context.device());
    for (int64_t row = 1; row < splits.size(); ++row) {
      std::string text;
      for (int64_t i = index_at(splits, row - 1); i < index_at(splits, row); ++i) {
        const int32_t given = codes.data<int32_t>()[i];
        const auto code = Faults::is_valid(given) ? given : faults.mend();
        uint8_t bytes[U8_MAX_LENGTH];
        int length = 0;
        if (code) U8_APPEND_UNSAFE(bytes, length, *code);
        text.append(bytes, bytes + length);
      }
      texts.add(std::move(text));
    }
    context.output() = texts.take();
  };
}

const OpDef kWav = {
    .name = "DecodeWav",
    .infer = [](const Node& node) -> Types {
      require_strings(node);
      return {{float32,
               {node.attr<int64_t>("desired_samples"), node.attr<int64_t>("desired_channels")}},
              {int32, {}}};
    },
    .bind = bind_wav};
const OpDef kRaw = {.name = "DecodeRaw",
                    .infer = [](const Node& node) -> Types {
                      require_strings(node);
                      const DType dtype = node.attr<DType>("out_type");
                      if (dtype != boolean) require_number(dtype);
                      return {{dtype, node.input(0).shape + Shape{unknown}}};
                    },
                    .bind = bind_raw};
const OpDef kDecode = {.name = "UnicodeDecode",
                       .infer = [](const Node& node) -> Types {
                         require_strings(node);
                         Faults(node, "input_encoding");
                         return {{index_attr(node, "Tsplits"), {unknown}}, {int32, {unknown}}};
                       },
                       .bind = bind_decode};
const OpDef kEncode = {.name = "UnicodeEncode",
                       .infer = [](const Node& node) -> Types {
                         require_same(node.input(0).dtype, int32);
                         Faults(node, "output_encoding");
                         return {{string, {unknown}}};
                       },
                       .bind = bind_encode};

}  // namespace

Audio decode_wav(const Operand& contents) {
  const std::vector<Value> outputs =
      add_op_with_outputs(kWav, {contents}, {{"desired_channels", -1}, {"desired_samples", -1}});
  return {outputs[0], outputs[1]};
}

OpList internal::decoding_ops() {
  static constexpr std::array kOps = {&kWav, &kRaw, &kDecode, &kEncode};
  return kOps;
}

}  // namespace runnel
