// From a file's bytes to UTF-8 text.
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

/// Gives text in which every line, the last one too, ends with a line feed alone.
///
/// A byte-order mark settles the encoding. With none, and none given, it is UTF-16 if every other
/// byte is zero, Windows-1252 if the first character past ASCII is not UTF-8, and otherwise UTF-8.
class TextDecoder {
 public:
  /// Throws if iconv does not know the encoding.
  TextDecoder(ByteSource source, const std::string& encoding,
              std::function<void(const std::string&)> note);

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
  std::function<void(const std::string&)> note_;
  std::string encoding_;
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter_ = {nullptr,
                                                                                  iconv_close};
  std::string bytes_;  // Read, but not yet converted.
  std::string fault_;
  bool is_undecided_;  // Whether no encoding is known, and all has been ASCII so far.
  bool has_started_ = false;
  bool has_ended_ = false;
  char last_ = '\n';  // Before line ends were unified.
};

}  // namespace runnel::internal
