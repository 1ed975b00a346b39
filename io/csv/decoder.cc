#include "runnel/io/csv/decoder.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runnel/core/error.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunkBytes = 1 << 15;
constexpr size_t kExaminedBytes = 512;

struct Signature {
  std::string_view start;
  const char* meaning;
};

constexpr Signature kByteOrderMarks[] = {
    {"\xef\xbb\xbf", "UTF-8"}, {"\xff\xfe\0\0"sv, "UTF-32LE"}, {"\0\0\xfe\xff"sv, "UTF-32BE"},
    {"\xff\xfe", "UTF-16LE"},  {"\xfe\xff", "UTF-16BE"},
};

constexpr char kJson[] = "JSON, not CSV. Convert it first.";
constexpr char kMarkup[] = "a web page or XML, not CSV. If you downloaded it, get the raw file.";
constexpr Signature kOtherFormats[] = {
    {"PK\3\4", "a workbook or a zip archive, not CSV. Save the sheet as CSV, or unpack it."},
    {"\xd0\xcf\x11\xe0", "an Excel workbook, not CSV. Save the sheet as CSV."},
    {"\x1f\x8b", "compressed. Unpack it with gunzip."},
    {"BZh91AY", "compressed. Unpack it with bunzip2."},
    {"\xfd\x37zXZ", "compressed. Unpack it with unxz."},
    {"\x28\xb5\x2f\xfd", "compressed. Unpack it with unzstd."},
    {"PAR1\x15", "Parquet, not CSV. Convert it first."},
    {"{\"", kJson},
    {"[{", kJson},
    {"{\n", kJson},
    {"[\n", kJson},
    {"<!DOCTYPE", kMarkup},
    {"<!doctype", kMarkup},
    {"<html", kMarkup},
    {"<?xml", kMarkup},
};

bool is_ascii(std::string_view bytes) {
  unsigned char bits = 0;
  for (const char byte : bytes) bits |= byte;
  return bits < 0x80;
}

// Separators and digits are ASCII, so in UTF-16 each has a zero byte, always on the same side.
const char* utf16_without_mark(std::string_view start) {
  size_t zeros[2] = {0, 0};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
  if (std::max(zeros[0], zeros[1]) <= start.size() / 8 + 4 * std::min(zeros[0], zeros[1])) {
    return nullptr;
  }
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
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

TextDecoder::TextDecoder(ByteSource source, const std::string& encoding,
                         std::function<void(const std::string&)> note)
    : source_(std::move(source)), note_(std::move(note)), is_undecided_(encoding.empty()) {
  use(is_undecided_ ? "UTF-8" : encoding);
}

void TextDecoder::use(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail("There is no encoding \"", printable(encoding),
         "\". Set CsvFormat::encoding to one that iconv --list shows.");
  }
  converter_.reset(converter);
  encoding_ = encoding;
}

void TextDecoder::examine_start() {
  has_started_ = true;
  const std::string_view start = std::string_view(bytes_).substr(0, kExaminedBytes);
  for (const auto& [mark, encoding] : kByteOrderMarks) {
    if (!start.starts_with(mark)) continue;
    use(encoding);
    is_undecided_ = false;
    bytes_.erase(0, mark.size());
    return;
  }
  for (const auto& [signature, format] : kOtherFormats) {
    if (start.starts_with(signature)) fault_ = to_string("This file is ", format);
  }
  if (!is_undecided_ || !fault_.empty()) return;
  if (const char* encoding = utf16_without_mark(start)) {
    use(encoding);
    is_undecided_ = false;
  } else if (is_binary(start)) {
    fault_ = to_string("This file is not text: it starts with \"", printable(start.substr(0, 12)),
                       "\". If it is text after all, set CsvFormat::encoding.");
  }
}

void TextDecoder::convert(std::string& text) {
  if (encoding_ == "UTF-8" && is_ascii(bytes_)) {
    text += bytes_;
    bytes_.clear();
    return;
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

  is_undecided_ = is_undecided_ && is_ascii(std::string_view(text).substr(start));
  if (!is_stuck) return;
  if (!is_undecided_) {
    fault_ = to_string("Found the bytes \"", printable(bytes_.substr(0, 2)), "\", which are not ",
                       encoding_, ". Save the file as UTF-8, or set CsvFormat::encoding.");
    return;
  }
  use("WINDOWS-1252");
  is_undecided_ = false;
  note_("It is not UTF-8, so it is read as Windows-1252. For another, set CsvFormat::encoding.");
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

}  // namespace runnel::internal
