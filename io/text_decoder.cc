#include "runnel/io/text_decoder.h"

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <algorithm>
#include <cerrno>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "runnel/core/error.h"
#include "runnel/input/input_file.h"
#include "runnel/platform/printable.h"

namespace runnel::internal {
namespace {

constexpr size_t kChunkBytes = 1 << 15;
constexpr size_t kExaminedBytes = 512;
constexpr size_t kMostLineBytes = 8 << 20;

constexpr OtherFormat kArchives[] = {
    {"PK\3\4", "a zip archive. Unpack it."},
    {"\x1f\x8b", "compressed. Unpack it with gunzip."},
    {"BZh91AY", "compressed. Unpack it with bunzip2."},
    {"\xfd\x37zXZ", "compressed. Unpack it with unxz."},
    {"\x28\xb5\x2f\xfd", "compressed. Unpack it with unzstd."},
};

// The Unicode encoding that ICU finds in the bytes, or nothing. Its guesses among the older
// encodings are left out: they go by the statistics of prose, and misread tables and lists.
std::string detect_unicode(std::string_view bytes) {
  constexpr int32_t kLeastConfidence = 30;  // Of 100. ASCII gets 15 as UTF-8, and 10 as UTF-16.
  UErrorCode error = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&error));
  ucsdet_setText(detector.getAlias(), bytes.data(), static_cast<int32_t>(bytes.size()), &error);
  int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &error);
  for (const UCharsetMatch* match : std::span(matches, count)) {
    const std::string_view name = ucsdet_getName(match, &error);
    if (ucsdet_getConfidence(match, &error) < kLeastConfidence) break;
    if (name.starts_with("UTF-")) return std::string(name);
  }
  return {};
}

bool is_ascii(std::string_view bytes) {
  unsigned char bits = 0;
  for (const char byte : bytes) bits |= byte;
  return bits < 0x80;
}

// Text may have zeros as padding, colour codes, and the separators of Hive and of ASCII.
bool is_binary(std::string_view start) {
  const size_t controls = std::count_if(start.begin(), start.end(), [](unsigned char byte) {
    return byte > '\1' && byte < '\x1a' && (byte < '\t' || byte > '\r');
  });
  const size_t zeros = std::count(start.begin(), start.end(), '\0');
  return controls > 1 + start.size() / 32 || zeros > start.size() * 3 / 4;
}

}  // namespace

ByteSource bytes_of_file(const std::string& path) {
  return [file = std::make_shared<InputFile>(path)](const Device& device, std::span<char> buffer) {
    return file->read(device, buffer);
  };
}

TextDecoder::TextDecoder(ByteSource source, DecoderOptions options)
    : source_(std::move(source)), options_(std::move(options)) {
  if (!options_.encoding.empty()) use(options_.encoding);
}

void TextDecoder::use(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail("There is no encoding \"", printable(encoding),
         "\" among those that iconv --list shows: ", options_.advice, ".");
  }
  converter_.reset(converter);
  options_.encoding = encoding;
}

void TextDecoder::examine_start() {
  has_started_ = true;
  const std::string_view start = std::string_view(bytes_).substr(0, kExaminedBytes);
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark_bytes = 0;
  if (const char* marked = ucnv_detectUnicodeSignature(
          start.data(), static_cast<int32_t>(start.size()), &mark_bytes, &error)) {
    use(marked);
    bytes_.erase(0, mark_bytes);
    return;
  }
  for (const auto formats : {options_.refused, std::span<const OtherFormat>(kArchives)}) {
    for (const OtherFormat& format : formats) {
      if (!start.starts_with(format.start)) continue;
      fault_ = to_string("This file is ", format.description);
      return;
    }
  }
  if (converter_) return;
  if (const std::string found = detect_unicode(start); !found.empty()) {
    use(found);
  } else if (is_binary(start)) {
    fault_ = to_string("This file is not text: it starts with \"", printable(start.substr(0, 12)),
                       "\". If it is text after all, ", options_.advice, ".");
  }
}

void TextDecoder::convert(std::string& text) {
  if ((!converter_ || options_.encoding == "UTF-8") && is_ascii(bytes_)) {
    text += bytes_;
    bytes_.clear();
    return;
  }
  if (!converter_) {
    // The rest of the first line that is not ASCII settles the encoding.
    const auto first = std::find_if_not(bytes_.begin(), bytes_.end(), absl::ascii_isascii);
    text.append(bytes_.begin(), first);
    bytes_.erase(bytes_.begin(), first);
    const size_t end = std::min(bytes_.find_first_of("\r\n"), kExaminedBytes);
    if (end > bytes_.size() && !has_ended_) return;
    const bool is_utf8 = detect_unicode(std::string_view(bytes_).substr(0, end)) == "UTF-8";
    use(is_utf8 ? "UTF-8" : "WINDOWS-1252");
    if (!is_utf8) {
      options_.note(to_string("It is not UTF-8, so it is read as Windows-1252. If that is wrong, ",
                              options_.advice, "."));
    }
  }
  const size_t start = text.size();
  char* in = bytes_.data();
  size_t in_left = bytes_.size();
  size_t out_left = 4 * in_left + 16;
  text.resize(start + out_left);
  char* out = text.data() + start;
  const bool is_stuck =
      iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) &&
      (errno == EILSEQ || (errno == EINVAL && has_ended_));
  text.resize(text.size() - out_left);
  bytes_.erase(0, bytes_.size() - in_left);
  if (!is_stuck) return;
  fault_ = to_string("Found the bytes \"", printable(bytes_.substr(0, 2)), "\", which are not ",
                     options_.encoding, ". Correct them, or ", options_.advice, ".");
}

void TextDecoder::unify_line_ends(std::string& text, size_t start) {
  if (start == text.size()) return;
  if (last_ != '\r' && text.find('\r', start) == std::string::npos) {
    last_ = text.back();
    return;
  }
  size_t kept = start;
  for (size_t i = start; i < text.size(); ++i) {
    const char previous = std::exchange(last_, text[i]);
    if (last_ != '\n' || previous != '\r') text[kept++] = last_ == '\r' ? '\n' : last_;
  }
  text.resize(kept);
}

bool TextDecoder::append_to(std::string& text, const Device& device) {
  if (!fault_.empty()) return false;
  if (has_ended_ && bytes_.empty()) {
    if (last_ == '\n' || last_ == '\r') return false;
    text += last_ = '\n';
    return true;
  }
  if (!has_ended_) {
    char chunk[kChunkBytes];
    const size_t count = source_(device, chunk);
    bytes_.append(chunk, count);
    has_ended_ = count == 0;
  }
  if (!has_started_) {
    if (!has_ended_ && bytes_.size() < kExaminedBytes) return true;
    examine_start();
    if (!fault_.empty()) return false;
  }
  const size_t start = text.size();
  convert(text);
  unify_line_ends(text, start);
  return true;
}

void for_each_line(const std::string& name, ByteSource source, std::span<const OtherFormat> refused,
                   absl::FunctionRef<void(std::string_view)> on_line) {
  const auto note = [&](const std::string& text) {
    std::cerr << to_string("runnel: note: ", printable(name), ": ", text, '\n');
  };
  TextDecoder decoder(std::move(source), {.refused = refused, .note = note});
  std::string text;
  int64_t number = 1;
  try {
    while (decoder.append_to(text, Device())) {
      size_t start = 0;
      for (size_t end = 0; (end = text.find('\n', start)) != text.npos; start = end + 1, ++number) {
        on_line(std::string_view(text).substr(start, end - start));
      }
      if (text.erase(0, start).size() > kMostLineBytes) {
        fail("The line is longer than the limit of ", kMostLineBytes >> 20, " MiB.");
      }
    }
    if (!decoder.fault().empty()) fail(decoder.fault());
  } catch (const Error& error) {
    fail_with(error.status().code(), printable(name), ", line ", number, ": ", error.what());
  }
}

}  // namespace runnel::internal
