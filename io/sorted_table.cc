#include "runnel/io/sorted_table.h"

#include <snappy.h>

#include <vector>

#include "runnel/core/error.h"
#include "runnel/io/bytes.h"

namespace runnel::internal {
namespace {

constexpr uint64_t kMagic = 0xdb4775248b80fb57;
constexpr size_t kFooterSize = 48;
constexpr size_t kBlockSize = 256 << 10;
// Keys share prefixes, so a small block could otherwise spell out gigabytes of them.
constexpr size_t kMostKeyBytesPerByte = 256;

enum class Compression : uint8_t { none, snappy };

[[noreturn]] void refuse_table(const char* why) { fail_with(absl::StatusCode::kDataLoss, why); }

// Takes a block's offset and size from `handle`, and returns its content.
std::string read_block(std::string_view file, ByteReader& handle) {
  ByteReader reader(file);
  reader.take(handle.varint());
  const std::string_view stored = reader.take(handle.varint());
  const auto compression = reader.fixed<Compression>();
  if (reader.fixed<uint32_t>() != Checksum().add({stored.data(), stored.size() + 1}).masked()) {
    refuse_table("A block does not match its checksum.");
  }
  if (compression == Compression::none) return std::string(stored);
  // Validating first keeps Snappy from allocating a length that is only claimed.
  std::string content;
  if (compression != Compression::snappy ||
      !snappy::IsValidCompressedBuffer(stored.data(), stored.size()) ||
      !snappy::Uncompress(stored.data(), stored.size(), &content)) {
    refuse_table("A block cannot be decompressed.");
  }
  return content;
}

void add_entries(std::string_view block, SortedTable& table) {
  if (block.size() < 4) refuse_table("A block is too short.");
  const uint64_t restarts = ByteReader(block.substr(block.size() - 4)).fixed<uint32_t>();
  if (restarts >= block.size() / 4) refuse_table("A block is too short.");

  ByteReader reader(block.substr(0, block.size() - 4 * (restarts + 1)));
  std::string key;
  size_t key_bytes = 0;
  while (!reader.rest().empty()) {
    const uint64_t shared = reader.varint();
    const uint64_t fresh = reader.varint();
    const uint64_t value_size = reader.varint();
    if (shared > key.size()) refuse_table("A key shares more than the key before it has.");
    key.resize(shared);
    key += reader.take(fresh);
    key_bytes += key.size();
    if (key_bytes > kMostKeyBytesPerByte * block.size()) refuse_table("The keys are too long.");
    if (!table.empty() && key <= table.rbegin()->first) refuse_table("The keys are out of order.");
    table.emplace_hint(table.end(), key, reader.take(value_size));
  }
}

// Shares no prefixes, so that every entry is a restart point.
class BlockWriter {
 public:
  size_t size() const { return bytes_.size(); }

  void add(std::string_view key, std::string_view value) {
    if (!bytes_.empty()) restarts_.push_back(bytes_.size());
    for (const size_t size : {size_t{0}, key.size(), value.size()}) append_varint(bytes_, size);
    bytes_.append(key).append(value);
  }

  // Appends the block to `file`, starts afresh, and returns the block's handle.
  std::string finish(std::string& file) {
    for (const uint32_t restart : restarts_) append_fixed(bytes_, restart);
    append_fixed<uint32_t>(bytes_, restarts_.size());
    std::string handle;
    append_varint(handle, file.size());
    append_varint(handle, bytes_.size());
    append_fixed(bytes_, Compression::none);
    append_fixed(bytes_, Checksum().add(bytes_).masked());
    file += bytes_;
    *this = {};
    return handle;
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> restarts_ = {0};
};

}  // namespace

SortedTable decode_table(std::string_view file) {
  if (file.size() < kFooterSize ||
      ByteReader(file.substr(file.size() - sizeof(kMagic))).fixed<uint64_t>() != kMagic) {
    refuse_table("The file is cut short, or is not a checkpoint's index.");
  }
  ByteReader footer(file.substr(file.size() - kFooterSize));
  footer.varint();  // The offset and the size of a block of metadata, which is empty.
  footer.varint();
  SortedTable handles;
  add_entries(read_block(file, footer), handles);

  SortedTable table;
  uint64_t stored_bytes = 0;
  for (const auto& [last_key, bytes] : handles) {
    ByteReader handle(bytes), sizes(bytes);
    add_entries(read_block(file, handle), table);
    sizes.varint();
    stored_bytes += sizes.varint();
    if (stored_bytes > file.size()) refuse_table("Some blocks overlap.");
  }
  return table;
}

std::string encode_table(const SortedTable& table) {
  std::string file;
  BlockWriter block;
  BlockWriter handles;
  size_t left = table.size();
  for (const auto& [key, value] : table) {
    block.add(key, value);
    if (--left == 0 || block.size() >= kBlockSize) handles.add(key, block.finish(file));
  }
  std::string footer = BlockWriter().finish(file);
  footer += handles.finish(file);
  footer.resize(kFooterSize - sizeof(kMagic));
  append_fixed(footer, kMagic);
  return file + footer;
}

}  // namespace runnel::internal
