#include "runnel/io/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace runnel::internal {
namespace {

[[noreturn]] void refuse_file(const char* action, const std::string& path, int number = errno) {
  fail_with(
      number == EFBIG ? absl::StatusCode::kResourceExhausted : absl::ErrnoToStatusCode(number),
      "Cannot ", action, " ", path, ": ", std::generic_category().message(number), ".");
}

// Repeats a read or a write for as long as signals interrupt it.
template <class Transfer>
size_t transferred(const char* action, const std::string& path, Transfer transfer) {
  while (true) {
    const ssize_t count = transfer();
    if (count >= 0) return count;
    if (errno != EINTR) refuse_file(action, path);
  }
}

std::string parent_folder(const std::string& path) {
  const std::string parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

// Whether `path` still names the open file or, for a descriptor of -1, still names nothing.
bool is_at(int descriptor, const std::string& path) {
  const int current = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (current < 0) return descriptor < 0 || errno != ENOENT;
  struct stat held {};
  struct stat named {};
  const bool is_same = fstat(descriptor, &held) == 0 && fstat(current, &named) == 0 &&
                       held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  close(current);
  return is_same;
}

// A write that starts at the process's limit on file sizes would kill it with SIGXFSZ.
bool is_at_size_limit(int descriptor) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return false;
  const off_t position = lseek(descriptor, 0, SEEK_CUR);
  return position >= 0 && static_cast<rlim_t>(position) >= limit.rlim_cur;
}

}  // namespace

File::File(std::string path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) refuse_file(flags == O_RDONLY ? "open" : "create", path_);
}

File File::open(const std::string& path) { return {path, O_RDONLY}; }

File File::create(const std::string& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC}; }

File::~File() { close(descriptor_); }

uint64_t File::size() const {
  struct stat facts {};
  if (fstat(descriptor_, &facts) != 0) refuse_file("examine", path_);
  return facts.st_size;
}

void File::read_at(uint64_t offset, void* data, size_t count) const {
  for (size_t done = 0; done < count;) {
    const size_t part = transferred("read", path_, [&] {
      return pread(descriptor_, static_cast<char*>(data) + done, count - done, offset + done);
    });
    if (part == 0) fail_with(absl::StatusCode::kDataLoss, path_, " ends too early.");
    done += part;
  }
}

std::string File::read_rest(uint64_t most) const {
  const auto require_fits = [&](uint64_t count) {
    if (count <= most) return;
    fail_with(absl::StatusCode::kResourceExhausted, path_, " is too large: the limit is ", most,
              " bytes.");
  };
  require_fits(size());
  std::string content(size() + 1, '\0');
  size_t done = 0;
  while (const size_t part = transferred("read", path_, [&] {
           return read(descriptor_, content.data() + done, content.size() - done);
         })) {
    done += part;
    require_fits(done);
    if (done == content.size()) content.resize(std::min<uint64_t>(2 * done, most + 1));
  }
  content.resize(done);
  return content;
}

void File::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    if (is_at_size_limit(descriptor_)) refuse_file("write", path_, EFBIG);
    bytes.remove_prefix(transferred(
        "write", path_, [&] { return write(descriptor_, bytes.data(), bytes.size()); }));
  }
}

void File::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL && errno != ENOTSUP) refuse_file("sync", path_);
}

PendingFile::PendingFile(std::string path)
    : path_(std::move(path)), draft_(draft_of(path_)), file_(File::create(draft_)) {}

PendingFile::~PendingFile() { unlink(draft_.c_str()); }

void PendingFile::commit() const {
  file_.sync();
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) refuse_file("replace", path_);
  sync_parent_folder(path_);
}

WriteLock::WriteLock(const std::string& path) {
  create_parent_folders(path);
  // The writer before removes the file that it locked, so a lock on that one no longer counts.
  do {
    file_.reset(new File(PendingFile::draft_of(path) + ".lock", O_RDWR | O_CREAT));
    while (flock(file_->descriptor_, LOCK_EX) != 0) {
      if (errno == ENOLCK || errno == ENOSYS || errno == ENOTSUP) return;  // There are no locks.
      if (errno != EINTR) refuse_file("lock", file_->path_);
    }
  } while (!is_at(file_->descriptor_, file_->path_));
}

WriteLock::~WriteLock() {
  unlink(file_->path_.c_str());
  flock(file_->descriptor_, LOCK_UN);  // Closing is not enough, if the process forked meanwhile.
}

void read_unreplaced(const std::string& path, absl::FunctionRef<void()> read) {
  constexpr int kMostAttempts = 1000;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    // While this is open, no new file can take its inode number.
    const int before = open(path.c_str(), O_PATH | O_CLOEXEC);
    const absl::Cleanup closer = [before] {
      if (before >= 0) close(before);
    };
    try {
      read();
      if (is_at(before, path)) return;
    } catch (const Error&) {
      if (is_at(before, path)) throw;
    }
  }
  fail_with(absl::StatusCode::kUnavailable, path, " is replaced faster than it can be read.");
}

std::string read_file(const std::string& path) { return File::open(path).read_rest(); }

void replace_file(const std::string& path, std::string_view content) {
  const PendingFile file(path);
  file.append(content);
  file.commit();
}

void sync_parent_folder(const std::string& path) { File::open(parent_folder(path)).sync(); }

void create_parent_folders(const std::string& path) {
  const std::string folder = parent_folder(path);
  if (folder == path || exists(folder)) return;
  create_parent_folders(folder);
  if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) refuse_file("create", folder);
  sync_parent_folder(folder);
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace runnel::internal
