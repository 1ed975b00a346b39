// Reading and writing files. Failures throw an `Error` that names the path.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runnel/core/catching.h"
#include "runnel/core/error.h"

namespace runnel::internal {

/// Protobuf's limit on a message.
inline constexpr uint64_t kMostFileBytes = (uint64_t{1} << 31) - 1;

/// An open file.
class File {
 public:
  static File open(const std::string& path);
  /// Makes the file, or empties it.
  static File create(const std::string& path);

  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  uint64_t size() const;
  /// Throws DATA_LOSS if the file ends too early.
  void read_at(uint64_t offset, void* data, size_t count) const;
  /// All that is left, which must be at most `most` bytes. This works on a pipe too.
  std::string read_rest(uint64_t most = kMostFileBytes) const;
  void append(std::string_view bytes) const;
  /// Returns when the content is on the disk, or at once if the file system cannot sync.
  void sync() const;

 private:
  friend class WriteLock;

  File(std::string path, int flags);

  std::string path_;
  int descriptor_;
};

/// A file that takes the place of `path` when it is committed, and is removed otherwise. Whenever
/// the process or the machine stops, `path` is the old file or the whole new one.
class PendingFile {
 public:
  /// Where the content is until then.
  static std::string draft_of(const std::string& path) { return path + ".partial"; }

  explicit PendingFile(std::string path);
  ~PendingFile();

  void append(std::string_view bytes) const { file_.append(bytes); }
  void commit() const;

 private:
  std::string path_;
  std::string draft_;
  File file_;
};

/// Makes the writers of one path take turns, across threads and processes. It is a lock on the file
/// PATH.partial.lock, which exists only meanwhile. A process that dies gives its turn up.
class WriteLock {
 public:
  /// Makes the folders that lead to `path`, and waits for the writer before.
  explicit WriteLock(const std::string& path);
  ~WriteLock();

 private:
  std::unique_ptr<File> file_;
};

/// Calls `read`, and does so again whenever a writer replaced the file or folder `path` meanwhile.
/// Errors from those calls are dropped. Readers need no lock, and so no right to write.
void read_unreplaced(const std::string& path, absl::FunctionRef<void()> read);

std::string read_file(const std::string& path);
/// Writes a whole `PendingFile`.
void replace_file(const std::string& path, std::string_view content);
/// Makes the name `path`, once created or renamed, survive a crash.
void sync_parent_folder(const std::string& path);
/// Makes the folders that lead to `path`.
void create_parent_folders(const std::string& path);
/// False also if that cannot be told.
bool exists(const std::string& path);

/// The reverse of `catching`: throws a status that is not OK.
inline void or_throw(const absl::Status& status) {
  if (!status.ok()) throw Error(status);
}
template <class T>
T or_throw(absl::StatusOr<T> result) {
  or_throw(result.status());
  return *std::move(result);
}

/// Calls `action`, and puts `subject` before the message of any error from it.
template <class Action>
decltype(auto) concerning(std::string_view subject, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail_with(error.status().code(), subject, ": ", error.status().message());
  }
}

}  // namespace runnel::internal
