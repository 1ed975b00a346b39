#include "runnel/io/checkpoint.h"

#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "runnel/core/device.h"
#include "runnel/io/bytes.h"
#include "runnel/io/checkpoint_slices.h"
#include "runnel/io/files.h"
#include "runnel/io/other_formats.h"
#include "runnel/io/sorted_table.h"
#include "runnel/io/suggestions.h"
#include "runnel/io/tensor_proto.h"

namespace runnel {
namespace internal {
namespace {

using absl::StatusCode;

constexpr int kBundleVersion = 1;
constexpr int kMostShards = 99999;
// A reader opens any further data files only while it reads them, to spare descriptors.
constexpr int kMostOpenShards = 64;

std::string index_path(const std::string& prefix) { return prefix + ".index"; }

std::string data_path(const std::string& prefix, int shard, int shards) {
  return absl::StrFormat("%s.data-%05d-of-%05d", prefix, shard, shards);
}

// The checksums of a string tensor see each length as a fixed-size integer, not as its varint.
Checksum checksum_of_lengths(const std::vector<uint64_t>& lengths) {
  std::string bytes;
  for (const uint64_t length : lengths) {
    if (length <= UINT32_MAX) {
      append_fixed<uint32_t>(bytes, length);
    } else {
      append_fixed(bytes, length);
    }
  }
  return Checksum().add(bytes);
}

void verify(const Checksum& checksum, const proto::BundleEntryProto& entry) {
  if (checksum.masked() != entry.crc32c()) {
    fail_with(StatusCode::kDataLoss, "The data does not match its checksum.");
  }
}

Tensor read_tensor(const File& file, const proto::BundleEntryProto& entry) {
  const DType dtype = from_proto(entry.dtype());
  const Shape shape = from_proto(entry.shape());
  if (!shape.is_known()) fail_with(StatusCode::kDataLoss, "Its shape is ", shape, ".");
  const auto offset = static_cast<uint64_t>(entry.offset());
  const auto size = static_cast<uint64_t>(entry.size());
  if (size > file.size() || offset > file.size() - size) {
    fail_with(StatusCode::kDataLoss, "It takes ", size, " bytes from offset ", offset, ", but ",
              file.path(), " has only ", file.size(), ".");
  }
  if (dtype == string) {
    std::string bytes(size, '\0');
    file.read_at(offset, bytes.data(), size);
    ByteReader reader(bytes);
    const std::vector<uint64_t> lengths = read_string_lengths(reader, shape);
    verify(checksum_of_lengths(lengths).add(reader.rest()), entry);
    reader.fixed<uint32_t>();  // The lengths' own checksum, which the one above covers.
    return read_strings(reader, shape, lengths);
  }
  require_byte_count(shape, size_of(dtype), size);
  Tensor tensor = Device().allocate(dtype, shape);
  file.read_at(offset, tensor.mutable_data(), size);
  verify(Checksum().add(raw_bytes(tensor)), entry);
  normalize_bools(tensor);
  return tensor;
}

// Returns the tensor's entry, less its offset.
proto::BundleEntryProto append_tensor(const PendingFile& file, const Tensor& tensor) {
  std::string_view bytes = raw_bytes(tensor);
  std::string encoded;
  size_t varint_bytes = 0;
  Checksum checksum;
  if (tensor.dtype() == string) {
    std::vector<uint64_t> lengths;
    for (const std::string& text : tensor.values<std::string>()) lengths.push_back(text.size());
    for (const uint64_t length : lengths) append_varint(encoded, length);
    varint_bytes = encoded.size();
    checksum = checksum_of_lengths(lengths);
    append_fixed(encoded, checksum.masked());
    for (const std::string& text : tensor.values<std::string>()) encoded += text;
    bytes = encoded;
  }
  file.append(bytes);

  proto::BundleEntryProto entry;
  entry.set_dtype(to_proto(tensor.dtype()));
  *entry.mutable_shape() = to_proto(tensor.shape());
  entry.set_size(std::ssize(bytes));
  entry.set_crc32c(checksum.add(bytes.substr(varint_bytes)).masked());
  return entry;
}

SortedTable write_data(const std::string& path, const NamedTensors& tensors) {
  const PendingFile file(path);
  SortedTable entries;
  int64_t offset = 0;
  for (const auto& [key, tensor] : tensors) {
    if (key.empty()) fail("A checkpoint's keys must not be empty.");
    if (!tensor.has_value()) fail("The tensor '", key, "' has no value.");
    proto::BundleEntryProto entry = append_tensor(file, tensor);
    entry.set_offset(offset);
    offset += entry.size();
    entries[key] = entry.SerializeAsString();
  }
  file.commit();
  return entries;
}

void write_index(const std::string& prefix, SortedTable entries, int shards) {
  proto::BundleHeaderProto header;
  header.set_num_shards(shards);
  header.mutable_version()->set_producer(kBundleVersion);
  entries[""] = header.SerializeAsString();
  replace_file(index_path(prefix), encode_table(entries));
}

// Removes the header from an index's entries, and returns the number of data files that it gives.
int take_header(SortedTable& entries) {
  const auto stored = entries.extract("");
  proto::BundleHeaderProto header;
  if (!stored || !parse(stored.mapped(), header) || header.num_shards() < 1 ||
      header.num_shards() > kMostShards) {
    fail_with(StatusCode::kDataLoss, "The header is missing or malformed.");
  }
  if (header.endianness() != 0 || header.version().min_consumer() > kBundleVersion) {
    fail_with(StatusCode::kUnimplemented, "The checkpoint is big-endian, or of a later version.");
  }
  return header.num_shards();
}

// Zero if the prefix holds no checkpoint, or a damaged one.
int count_shards(const std::string& prefix) {
  try {
    SortedTable entries = decode_table(read_file(index_path(prefix)));
    return take_header(entries);
  } catch (const Error& error) {
    if (absl::IsNotFound(error.status()) || absl::IsDataLoss(error.status())) return 0;
    throw;
  }
}

void remove_data(const std::string& prefix, int shards) {
  for (int shard = 0; shard < shards; ++shard) unlink(data_path(prefix, shard, shards).c_str());
}

// What a save that was killed may have left under the second name.
void remove_leftovers(const std::string& prefix) {
  remove_data(prefix, 2);
  unlink(PendingFile::draft_of(data_path(prefix, 0, 2)).c_str());
}

// Gives data that was saved as the first of two shards its usual name. The checkpoint is whole at
// each step, so it does no harm to stop, as on a file system that has no hard links.
void rename_to_single_shard(const std::string& prefix, const SortedTable& entries) {
  const std::string usual = data_path(prefix, 0, 1);
  unlink(PendingFile::draft_of(usual).c_str());
  if (link(data_path(prefix, 0, 2).c_str(), usual.c_str()) != 0) return;
  catching<absl::Status>([&] {
    sync_parent_folder(usual);
    write_index(prefix, entries, 1);
    remove_data(prefix, 2);
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace
}  // namespace internal

struct CheckpointReader::Index {
  struct Shard {
    explicit Shard(const std::string& path) : file(internal::File::open(path)) {
      std::string start(std::min<uint64_t>(file.size(), 64), '\0');
      file.read_at(0, start.data(), start.size());
      internal::refuse_lfs_pointer(path, start);
    }

    internal::File file;
  };

  proto::BundleEntryProto entry_of(const std::string& key) const {
    proto::BundleEntryProto entry;
    if (!entries.contains(key) || !internal::parse(entries.at(key), entry) ||
        entry.shard_id() < 0 || entry.shard_id() >= shards) {
      fail_with(absl::StatusCode::kDataLoss, "Its entry in the index is malformed.");
    }
    return entry;
  }

  Tensor read(const proto::BundleEntryProto& entry) const {
    const auto open = open_shards.find(entry.shard_id());
    if (open != open_shards.end()) return internal::read_tensor(open->second.file, entry);
    return internal::read_tensor(Shard(internal::data_path(prefix, entry.shard_id(), shards)).file,
                                 entry);
  }

  std::string prefix;
  internal::SortedTable entries;
  int shards = 0;
  std::map<int, Shard> open_shards;
};

absl::StatusOr<CheckpointReader> CheckpointReader::open(const std::string& prefix) {
  return internal::catching<absl::StatusOr<CheckpointReader>>([&] {
    const std::string path = internal::index_path(prefix);
    if (!internal::exists(path) && internal::exists(prefix)) {
      fail_with(absl::StatusCode::kNotFound, "There is no ", path, ". A checkpoint is named by ",
                "the prefix that its .index and .data files share, not by a file or a folder.");
    }
    std::shared_ptr<Index> index;
    // A writer leaves an index's data files alone until it has replaced that index.
    internal::read_unreplaced(path, [&] {
      const std::string file = internal::read_file(path);
      internal::refuse_lfs_pointer(path, file);
      index = std::make_shared<Index>();
      index->prefix = prefix;
      internal::concerning(path, [&] {
        index->entries = internal::decode_table(file);
        index->shards = internal::take_header(index->entries);
      });
      for (int shard = 0; shard < std::min(index->shards, internal::kMostOpenShards); ++shard) {
        const std::string data = internal::data_path(prefix, shard, index->shards);
        if (!internal::exists(data)) continue;  // An error only if a tensor is read from it.
        index->open_shards.try_emplace(shard, data);
      }
    });
    return CheckpointReader(index);
  });
}

std::vector<std::string> CheckpointReader::keys() const {
  std::vector<std::string> keys = internal::keys_of(index_->entries);
  // The parts of a partitioned variable have binary keys, which start with a zero.
  std::erase_if(keys, [](const std::string& key) { return key[0] == '\0'; });
  return keys;
}

bool CheckpointReader::contains(const std::string& key) const {
  return index_->entries.contains(key);
}

absl::StatusOr<Tensor> CheckpointReader::read(const std::string& key) const {
  return internal::catching<absl::StatusOr<Tensor>>([&] {
    if (!contains(key)) {
      fail_with(absl::StatusCode::kNotFound, "Key ", key, " not found in checkpoint ",
                index_->prefix, ".", internal::suggest(key, keys()));
    }
    return internal::concerning(to_string("'", key, "' in checkpoint ", index_->prefix), [&] {
      const proto::BundleEntryProto entry = index_->entry_of(key);
      if (entry.slices().empty()) return index_->read(entry);
      return internal::join_slices(key, entry, [this](const std::string& slice_key) {
        return index_->read(index_->entry_of(slice_key));
      });
    });
  });
}

// Replacing the index is the one step that switches from the old checkpoint to the new. So the new
// data needs a name that the old index does not use, and only the number of shards can vary that.
absl::Status write_checkpoint(const std::string& prefix, const NamedTensors& tensors) {
  return internal::catching<absl::Status>([&] {
    const internal::WriteLock lock(prefix);
    const int old_shards = internal::count_shards(prefix);
    const int shards = old_shards == 1 ? 2 : 1;
    internal::SortedTable entries;
    try {
      entries = internal::write_data(internal::data_path(prefix, 0, shards), tensors);
      internal::write_index(prefix, entries, shards);
    } catch (const Error&) {
      // The disk may be full. The index may also have been replaced, and only its sync have failed.
      if (internal::count_shards(prefix) == old_shards) internal::remove_data(prefix, shards);
      throw;
    }
    internal::remove_data(prefix, old_shards);
    if (shards == 2) internal::rename_to_single_shard(prefix, entries);
    if (shards == 1) internal::remove_leftovers(prefix);
    return absl::OkStatus();
  });
}

}  // namespace runnel
