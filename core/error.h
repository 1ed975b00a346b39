#pragma once

#include <exception>
#include <initializer_list>
#include <ostream>
#include <string>

#include "absl/status/status.h"

// Calls made by the library itself have no line, so that their nodes keep the user's.
#ifdef RUNNEL_LIBRARY_SOURCE
#define RUNNEL_CALLER_FILE nullptr
#else
#define RUNNEL_CALLER_FILE __builtin_FILE()
#endif

namespace runnel {

/// A place in the user's program. As a default argument, `SourceLine::here()` is the caller's.
struct SourceLine {
  const char* file = nullptr;
  int number = 0;

  static constexpr SourceLine here(const char* file = RUNNEL_CALLER_FILE,
                                   int number = __builtin_LINE()) {
    return {file, number};
  }
  explicit operator bool() const { return file != nullptr; }
};

std::ostream& operator<<(std::ostream& out, SourceLine line);

/// A mistake in building a graph or in using a tensor. Kernels throw it too, and `Session::run`
/// returns it as a status.
class Error : public std::exception {
 public:
  explicit Error(absl::Status status);

  const absl::Status& status() const { return status_; }
  /// The user's line that built the op at fault, if there is one.
  SourceLine line() const { return line_; }
  const char* what() const noexcept override { return message_.c_str(); }

  /// A copy whose message ends by naming `place` and `line`. The first place given is kept.
  Error at(std::string_view place, SourceLine line) const;

 private:
  absl::Status status_;
  std::string message_;
  SourceLine line_;
  bool has_place_ = false;
};

namespace internal {

class Access;  // The library's way into the private parts of public classes.

/// Anything printable, with its type erased so that messages cost little code.
struct Printable {
  template <class T>
  Printable(const T& value)
      : object(&value),
        print([](std::ostream& out, const void* p) { out << *static_cast<const T*>(p); }) {}
  Printable(const char* text);

  const void* object;
  void (*print)(std::ostream&, const void*);
};

std::string join(std::initializer_list<Printable> pieces);
[[noreturn]] void throw_error(absl::StatusCode code, std::initializer_list<Printable> pieces);

}  // namespace internal

/// The pieces as `operator<<` prints them.
template <class... Pieces>
std::string to_string(const Pieces&... pieces) {
  return internal::join({pieces...});
}

/// Throws an `Error` with this code, whose message is the pieces.
template <class... Pieces>
[[noreturn]] void fail_with(absl::StatusCode code, const Pieces&... pieces) {
  internal::throw_error(code, {pieces...});
}

/// Throws an INVALID_ARGUMENT `Error`.
template <class... Pieces>
[[noreturn]] void fail(const Pieces&... pieces) {
  internal::throw_error(absl::StatusCode::kInvalidArgument, {pieces...});
}

}  // namespace runnel
