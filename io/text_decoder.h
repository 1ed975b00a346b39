// From a file's bytes to UTF-8 text, for every reader of text. ICU detects, and iconv converts.
#pragma once

#include <iconv.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "runnel/core/device.h"

namespace runnel::internal {

/// Fills the start of a buffer, and returns how much of it: 0 at the end.
using ByteSource = std::function<size_t(const Device&, std::span<char>)>;

/// Throws if the file cannot be opened.
ByteSource bytes_of_file(const std::string& path);

/// A kind of file, known by its first bytes.
struct OtherFormat {
  std::string_view start;
  const char* description;  // Follows "This file is".
};

struct DecoderOptions {
  /// If empty, it is detected. A byte-order mark overrides it.
  std::string encoding = {};
  /// What messages tell the user to do about a wrong encoding.
  const char* advice = "save the file as UTF-8";
  /// What to refuse, besides compressed and binary files.
  std::span<const OtherFormat> refused = {};
  std::function<void(const std::string&)> note;
};

/// Gives text in which every line, the last one too, ends with a line feed alone.
class TextDecoder {
 public:
  /// Throws if iconv does not know the encoding.
  TextDecoder(ByteSource source, DecoderOptions options);

  /// Appends some more to `text`, or returns false at the end. If that cannot be, it appends what
  /// comes before the fault, and `fault()` says what is wrong.
  bool append_to(std::string& text, const Device& device);
  /// A message, or empty.
  const std::string& fault() const { return fault_; }

 private:
  void use(const std::string& encoding);
  void examine_start();
  void convert(std::string& text);
  void unify_line_ends(std::string& text, size_t start);

  ByteSource source_;
  DecoderOptions options_;  // Its encoding stays empty while all has been ASCII.
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter_ = {nullptr,
                                                                                  iconv_close};
  std::string bytes_;  // Read, but not yet converted.
  std::string fault_;
  bool has_started_ = false;
  bool has_ended_ = false;
  char last_ = '\n';  // Before line ends were unified.
};

/// `read_lines` for any source of bytes, which messages call `name`. Errors are thrown.
void for_each_line(const std::string& name, ByteSource source, std::span<const OtherFormat> refused,
                   absl::FunctionRef<void(std::string_view)> on_line);

}  // namespace runnel::internal
