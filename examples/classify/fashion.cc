#include "fashion.h"

#include <unistd.h>
#include <zlib.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>

#include "messages.h"

namespace classify {
namespace {

namespace fs = std::filesystem;
namespace rn = runnel;

constexpr int kSide = 28;
constexpr std::array kClasses = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                                 "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};

/// A compressed array of bytes in the IDX format: a code for its type and rank, its sizes, and then
/// its elements.
class IdxFile {
 public:
  IdxFile(std::string path, const std::vector<uint32_t>& item_sizes)
      : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
    if (file_ == nullptr) {
      rn::fail("Cannot open ", path_,
               ". Install the package dataset-fashion-mnist, or name a CSV "
               "file of your own. See classify --help.");
    }
    constexpr uint32_t kBytesOfRankOne = 0x801;
    require(read_number() == kBytesOfRankOne + item_sizes.size());
    items_ = read_number();
    for (const uint32_t size : item_sizes) require(read_number() == size);
  }

  uint32_t items() const { return items_; }

  template <int kSize>
  std::array<uint8_t, kSize> read() {
    std::array<uint8_t, kSize> bytes = {};
    require(gzread(file_.get(), bytes.data(), kSize) == kSize);
    return bytes;
  }

  void require(bool is_sound) const {
    if (!is_sound) rn::fail(path_, " is damaged, or is not Fashion-MNIST's.");
  }

 private:
  uint32_t read_number() {
    uint32_t number = 0;
    for (const uint8_t byte : read<4>()) number = number << 8 | byte;
    return number;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  uint32_t items_ = 0;
};

fs::path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return cache;
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : ".") / ".cache";
}

void write_rows(IdxFile& labels, IdxFile& images, std::ostream& out) {
  out << "label";
  for (int i = 1; i <= kSide * kSide; ++i) out << ",pixel" << i;
  for (uint32_t row = 0; row < labels.items(); ++row) {
    const uint8_t label = labels.read<1>()[0];
    labels.require(label < kClasses.size());
    std::array<char, 4 * kSide* kSide> text = {};
    char* end = text.data();
    for (const uint8_t pixel : images.read<kSide * kSide>()) {
      *end++ = ',';
      end = std::to_chars(end, text.data() + text.size(), pixel).ptr;
    }
    out << '\n' << kClasses[label] << std::string_view(text.data(), end);
  }
  out << '\n';
}

/// Another run may be reading the old file, so the new one takes its place only when whole.
std::string write_csv(const std::string& prefix, const fs::path& path) {
  IdxFile labels(prefix + "-labels-idx1-ubyte.gz", {});
  IdxFile images(prefix + "-images-idx3-ubyte.gz", {kSide, kSide});
  images.require(images.items() == labels.items());
  fs::create_directories(path.parent_path());
  const std::string draft = rn::to_string(path.string(), ".", getpid());
  try {
    std::ofstream out(draft);
    write_rows(labels, images, out);
    if (!out.flush()) rn::fail("Cannot write ", draft, ". XDG_CACHE_HOME chooses another folder.");
    fs::rename(draft, path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
  return path;
}

}  // namespace

void use_fashion_mnist(Options& options) {
  const fs::path folder = cache_folder() / "runnel" / "fashion-mnist";
  options.file = write_csv(options.fashion_folder + "/train", folder / "train.csv");
  options.test = write_csv(options.fashion_folder + "/t10k", folder / "test.csv");
  options.label = "label";
  note("Wrote Fashion-MNIST, by Zalando Research, as train.csv and test.csv in ", folder.string());
}

}  // namespace classify
