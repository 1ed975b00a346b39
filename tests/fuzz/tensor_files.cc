// Checkpoints, .npy files and serialized sparse tensors.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runnel/io/bytes.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/files.h"
#include "runnel/io/npy.h"
#include "runnel/io/sorted_table.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/sparse/serialize_sparse.h"
#include "runnel/ops/sparse/sparse.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

using internal::ByteReader;
using internal::Checksum;

// An input is a checkpoint's index, which ends in these bytes, and then its data file.
constexpr std::string_view kEndOfIndex = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kFooterSize = 48;
constexpr size_t kBlockTrailerSize = 5;  // The kind of compression, and the checksum.

std::pair<std::string, std::string> index_and_data(const std::string& input) {
  const size_t found = input.find(kEndOfIndex);
  if (found == std::string::npos) return {input, ""};
  return {input.substr(0, found + kEndOfIndex.size()), input.substr(found + kEndOfIndex.size())};
}

// Changes the bytes of a block of the index, and gives it the checksum that they call for.
void mutate_block(std::string& index, Random& random) {
  ByteReader footer(std::string_view(index).substr(index.size() - kFooterSize));
  const uint64_t metadata = footer.varint();
  footer.varint();
  uint64_t offset = footer.varint(), size = footer.varint();
  if (!random.one_in(4)) std::tie(offset, size) = std::pair(0, metadata - kBlockTrailerSize);
  if (size > index.size() || offset > index.size()) return;
  std::string block = mutate_bytes(index.substr(offset, size + 1));
  block.resize(size + 1);
  internal::append_fixed(block, Checksum().add(block).masked());
  index.replace(offset, block.size(), block);
}

uint32_t checksum_for(const proto::BundleEntryProto& entry, std::string_view data) {
  ByteReader file(data);
  file.take(entry.offset());
  ByteReader stored(file.take(entry.size()));
  std::string lengths;
  if (entry.dtype() == proto::DT_STRING) {
    for (const uint64_t length : read_string_lengths(stored, internal::from_proto(entry.shape()))) {
      internal::append_fixed<uint32_t>(lengths, length);
    }
  }
  return Checksum().add(lengths).add(stored.rest()).masked();
}

// Changes an entry or the data, and then gives each entry its checksum.
void mutate_entries(std::string& index, std::string& data, Random& random) {
  internal::SortedTable table = internal::decode_table(index);
  const int chosen = random.below(2 * std::ssize(table) + 1);
  if (chosen >= std::ssize(table)) data = mutate_bytes(data);
  int position = 0;
  for (auto& [key, bytes] : table) {
    proto::BundleHeaderProto header;
    proto::BundleEntryProto entry;
    google::protobuf::Message* message = &entry;
    if (key.empty()) message = &header;
    internal::parse(bytes, *message);
    if (position++ == chosen) mutate_message(*message, random);
    try {
      entry.set_crc32c(checksum_for(entry, data));
    } catch (const Error& error) {
      require_explained(error.status());  // Reading will stop short of the checksum too.
    }
    bytes = message->SerializeAsString();
  }
  index = internal::encode_table(table);
}

// An input is the strings of some sparse tensors, three for each, with this between them.
constexpr const char* kBetweenStrings = "\n--\n";

// Deserializes strings of one dtype. For each dtype, the plans are made once.
struct Deserializer {
  explicit Deserializer(DType dtype)
      : strings(graph.placeholder("strings", string)),
        sparse(deserialize_sparse(strings, dtype)),
        again(deserialize_sparse(serialize_sparse(sparse), dtype)),
        dense(sparse_to_dense(sparse_reorder(sparse))),
        rows(serialize_many_sparse(deserialize_many_sparse(strings, dtype))) {}

  void check(const Tensor& input) {
    const absl::StatusOr<Results> both =
        session.run({sparse, again}, {{strings, input}}, small_run());
    require_explained(both.status());
    if (!both.ok()) return;
    const SparseTensor &first = (*both)[0].sparse(), &second = (*both)[1].sparse();
    require_identical(first.indices(), second.indices());
    require_identical(first.values(), second.values());
    require_identical(first.dense_shape(), second.dense_shape());
    for (const Value& use : {dense, rows}) {
      require_explained(session.run(use, {{strings, input}}, small_run()).status());
    }
  }

  Graph graph;
  Value strings, sparse, again, dense, rows;
  Session session{graph, {.threads = 1}};
};

}  // namespace

void check_checkpoint(const std::string& input) {
  const auto [index, data] = index_and_data(input);
  scratch_file("checkpoint.index", index);
  scratch_file("checkpoint.data-00000-of-00001", data);
  const absl::StatusOr<CheckpointReader> reader =
      CheckpointReader::open(scratch_path("checkpoint"));
  require_explained(reader.status());
  if (!reader.ok()) return;
  NamedTensors tensors;
  for (const std::string& key : reader->keys()) {
    const absl::StatusOr<Tensor> tensor = reader->read(key);
    require_explained(tensor.status());
    if (tensor.ok()) tensors[key] = *tensor;
  }
  internal::or_throw(write_checkpoint(scratch_path("copy"), tensors));
  const CheckpointReader copy = internal::or_throw(CheckpointReader::open(scratch_path("copy")));
  for (const auto& [key, tensor] : tensors) {
    require_identical(tensor, internal::or_throw(copy.read(key)));
  }
}

std::string mutate_checkpoint(const std::string& input, Random& random) {
  auto [index, data] = index_and_data(input);
  if (index.size() < kFooterSize || random.one_in(10)) return mutate_bytes(input);
  try {
    if (random.one_in(3)) {
      mutate_block(index, random);
    } else {
      mutate_entries(index, data, random);
    }
  } catch (const Error&) {
    return mutate_bytes(input);
  }
  return index + data;
}

void check_npy(const std::string& input) {
  const absl::StatusOr<Tensor> tensor = read_npy(scratch_file("array.npy", input));
  require_explained(tensor.status());
  if (!tensor.ok()) return;
  internal::or_throw(write_npy(scratch_path("copy.npy"), *tensor));
  require_identical(*tensor, internal::or_throw(read_npy(scratch_path("copy.npy"))));
}

// Now and then, writes a new header, with as many bytes after it as it calls for.
std::string mutate_npy(const std::string& input, Random& random) {
  if (!random.one_in(4)) return mutate_bytes(input);
  const char kind = random.pick(std::string_view("fiubSUc"));
  const int64_t width = random.one_in(4) ? random.integer() : 1 << random.below(4);
  double bytes = static_cast<double>(width) * (kind == 'U' ? 4 : 1);
  std::string header =
      to_string("{'descr': '", random.pick(std::string_view("<>|")), kind, width,
                "', 'fortran_order': ", random.one_in(2) ? "True" : "False", ", 'shape': (");
  for (int axes = random.below(random.one_in(4) ? 10 : 4); axes > 0; --axes) {
    const int64_t size = random.integer();
    bytes *= static_cast<double>(size);
    header += to_string(size, ", ");
  }
  header += "), }\n";
  std::string file("\x93NUMPY\1\0", 8);
  internal::append_fixed<uint16_t>(file, header.size());
  std::string elements(static_cast<size_t>(std::clamp(bytes, 0., 1024.)), '\0');
  for (char& byte : elements) byte = static_cast<char>(random.one_in(4) ? random.below(256) : 0);
  return file + header + elements;
}

void check_sparse(const std::string& input) {
  static Deserializer by_dtype[] = {
      Deserializer(float32), Deserializer(float64), Deserializer(int32), Deserializer(int64),
      Deserializer(uint8),   Deserializer(boolean), Deserializer(string)};
  std::vector<std::string> strings = absl::StrSplit(input, kBetweenStrings);
  const int64_t count = (std::ssize(strings) + 2) / 3;
  strings.resize(3 * count);
  proto::TensorProto values;
  internal::parse(strings[1], values);
  const DType dtype = internal::find_dtype(values.dtype()).value_or(float32);
  const Shape shape = count == 1 ? Shape{3} : count == 4 ? Shape{2, 2, 3} : Shape{count, 3};
  by_dtype[static_cast<int>(dtype)].check(Tensor(strings, shape));
}

std::string mutate_sparse(const std::string& input, Random& random) {
  std::vector<std::string> strings = absl::StrSplit(input, kBetweenStrings);
  if (random.one_in(30)) return input + kBetweenStrings + input;
  std::string& chosen = strings[random.below(std::ssize(strings))];
  proto::TensorProto tensor;
  if (random.one_in(3) || !internal::parse(chosen, tensor)) {
    chosen = mutate_bytes(chosen);
  } else if (std::string& content = *tensor.mutable_tensor_content();
             content.size() >= sizeof(int64_t) && random.one_in(2)) {
    const int64_t number = random.integer();
    std::memcpy(&content[sizeof(number) * random.below(std::ssize(content) / 8)], &number,
                sizeof(number));
    chosen = tensor.SerializeAsString();
  } else {
    mutate_message(tensor, random);
    chosen = tensor.SerializeAsString();
  }
  return absl::StrJoin(strings, kBetweenStrings);
}

}  // namespace runnel::fuzz
