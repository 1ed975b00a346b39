// Checkpoints and .npy files.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "runnel/io/bytes.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/files.h"
#include "runnel/io/npy.h"
#include "runnel/io/saver.h"
#include "runnel/io/sorted_table.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/runnel.h"
#include "tests/io/racing.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using namespace std::string_literals;
using absl::StatusCode;
using internal::read_file;

NamedTensors every_kind() {
  return {{"float", random_tensor(float32, {2, 3}, 1)},
          {"double", 0.1},
          {"int", Tensor({-1, 2})},
          {"long", int64_t{1} << 60},
          {"byte", std::vector<uint8_t>{0, 255}},
          {"bool", std::vector<bool>{true, false}},
          {"empty", Tensor::zeros(float32, {0, 4})},
          {"text/words", std::vector{"a"s, ""s, "\0\xff"s + std::string(200, 'b')}}};
}

absl::StatusOr<NamedTensors> read_all(const std::string& prefix) {
  return internal::catching<absl::StatusOr<NamedTensors>>([&] {
    const CheckpointReader reader = internal::or_throw(CheckpointReader::open(prefix));
    NamedTensors tensors;
    for (const std::string& key : reader.keys()) {
      tensors[key] = internal::or_throw(reader.read(key));
    }
    return tensors;
  });
}

class Checkpoint : public WithScratch {
 protected:
  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path(""))) {
      names.insert(entry.path().filename());
    }
    return names;
  }

  const std::string prefix = path("model");
  const std::set<std::string> usual_files = {"model.data-00000-of-00001", "model.index"};
};

TEST_F(Checkpoint, KeepsEveryKindOfTensor) {
  ASSERT_TRUE(write_checkpoint(path("new/folders/model"), every_kind()).ok());
  EXPECT_EQ(read_all(path("new/folders/model")).value(), every_kind());
}

TEST_F(Checkpoint, KeepsAnIndexOfSeveralBlocks) {
  NamedTensors many;
  for (int i = 0; i < 3000; ++i) many[to_string(std::string(200, 'k'), i)] = i;
  ASSERT_TRUE(write_checkpoint(prefix, many).ok());
  EXPECT_EQ(read_all(prefix).value(), many);
}

TEST_F(Checkpoint, RewritesTensorFlowsOwnByteForByte) {
  const std::string original = "tests/cases/models-meta_checkpoint/model.ckpt";
  ASSERT_TRUE(write_checkpoint(prefix, read_all(original).value()).ok());
  EXPECT_EQ(read_file(prefix + ".data-00000-of-00001"),
            read_file(original + ".data-00000-of-00001"));
  EXPECT_EQ(internal::decode_table(read_file(prefix + ".index")),
            internal::decode_table(read_file(original + ".index")));
}

TEST_F(Checkpoint, NoDamageGoesUnnoticed) {
  ASSERT_TRUE(write_checkpoint(prefix, every_kind()).ok());
  for (const std::string& name : usual_files) {
    const std::string whole = read_file(path(name));
    for (size_t i = 0; i < whole.size(); ++i) {
      write(name, whole.substr(0, i));
      EXPECT_TRUE(is_error(read_all(prefix).status(), StatusCode::kDataLoss, {"model"})) << i;
      std::string flipped = whole;
      flipped[i] ^= 0x10;
      write(name, flipped);
      // The index has padding, and a block that nothing reads.
      const absl::StatusOr<NamedTensors> read = read_all(prefix);
      EXPECT_TRUE(read.ok() ? name == "model.index" && *read == every_kind()
                            : absl::IsDataLoss(read.status()))
          << name << " at " << i;
    }
    write(name, whole);
  }
}

TEST_F(Checkpoint, RefusesSizesThatAreOnlyClaimed) {
  ASSERT_TRUE(write_checkpoint(prefix, every_kind()).ok());
  const internal::SortedTable whole = internal::decode_table(read_file(prefix + ".index"));
  for (const char* key : {"float", "text/words"}) {
    for (const bool claims_bytes : {false, true}) {
      internal::SortedTable table = whole;
      proto::BundleEntryProto entry;
      ASSERT_TRUE(entry.ParseFromString(table[key]));
      *entry.mutable_shape() = internal::to_proto(Shape{int64_t{1} << 36});
      if (claims_bytes) entry.set_size(int64_t{4} << 36);
      table[key] = entry.SerializeAsString();
      write("model.index", internal::encode_table(table));
      const absl::Status status = read_all(prefix).status();
      EXPECT_TRUE(absl::IsDataLoss(status) || absl::IsInvalidArgument(status)) << status;
    }
  }
}

TEST_F(Checkpoint, NamesWhatIsMissing) {
  EXPECT_TRUE(is_error(read_all(prefix).status(), StatusCode::kNotFound, {"model.index"}));
  ASSERT_TRUE(write_checkpoint(prefix, every_kind()).ok());
  EXPECT_TRUE(is_error(read_all(prefix + ".index").status(), StatusCode::kNotFound, {"prefix"}));
  EXPECT_TRUE(is_error(CheckpointReader::open(prefix)->read("words").status(),
                       StatusCode::kNotFound, {"Key words not found", "'text/words'"}));
}

TEST_F(Checkpoint, AKilledWriterLeavesOneWhole) {
  const auto version = [](int n) {
    return NamedTensors{{"a", n}, {"b", std::vector<int32_t>(1000 + n, n)}};
  };
  ASSERT_TRUE(write_checkpoint(prefix, version(0)).ok());
  for (int round = 0; round < 40; ++round) {
    const pid_t writer = fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) {
      for (int n = 1; n < 10000; ++n) write_checkpoint(prefix, version(n)).IgnoreError();
      _exit(0);
    }
    usleep(500 + 370 * round);
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    const absl::StatusOr<NamedTensors> found = read_all(prefix);
    ASSERT_TRUE(found.ok()) << found.status();
    EXPECT_EQ(*found, version(found->at("a").scalar<int32_t>()));
  }
  // The next save clears up.
  ASSERT_TRUE(write_checkpoint(prefix, version(1)).ok());
  EXPECT_EQ(files(), usual_files);
}

TEST_F(Checkpoint, ThreeWritersAndAReaderLoseNothing) {
  const auto version = [](int n) {
    return NamedTensors{{"a", n}, {"b", std::vector<int32_t>(1000 + n, n)}};
  };
  race_writers(
      100, [&](int n) { return write_checkpoint(prefix, version(n)); },
      [&] {
        const NamedTensors found = internal::or_throw(read_all(prefix));
        const auto n = found.at("a").scalar<int32_t>();
        EXPECT_EQ(found, version(n));
        return n;
      });
  EXPECT_EQ(files(), usual_files);
}

TEST_F(Checkpoint, AReaderKeepsWhatItOpened) {
  ASSERT_TRUE(write_checkpoint(prefix, {{"a", 1}}).ok());
  const CheckpointReader reader = CheckpointReader::open(prefix).value();
  ASSERT_TRUE(write_checkpoint(prefix, {{"a", 2}}).ok());
  EXPECT_EQ(reader.read("a").value(), Tensor(1));
}

TEST_F(Checkpoint, AFolderThatCannotBeSyncedIsNoFailure) {
  EXPECT_NO_THROW(internal::sync_parent_folder("/proc/version"));  // There, fsync gives EINVAL.
}

TEST_F(Checkpoint, AFullDiskLeavesThePreviousOne) {
  ASSERT_TRUE(write_checkpoint(prefix, every_kind()).ok());
  const NamedTensors large_data = {{"x", Tensor::zeros(float32, {10000})}};
  const NamedTensors large_index = {{std::string(40000, 'x'), 1}};
  for (const NamedTensors& tensors : {large_data, large_index}) {
    rlimit usual{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
    const rlimit small = {4096, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const absl::Status status = write_checkpoint(prefix, tensors);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(is_error(status, StatusCode::kResourceExhausted, {"Cannot write", "too large"}));
    EXPECT_EQ(read_all(prefix).value(), every_kind());
    EXPECT_EQ(files(), usual_files);
  }
}

TEST_F(Checkpoint, SaverRestoresAllOrNothing) {
  Graph graph;
  const Variable a = graph.variable("a", {1.f, 2.f});
  const Variable b = graph.variable("scope/b", 3);
  const Saver saver(graph);
  Session first(graph);
  EXPECT_TRUE(is_error(saver.save(first, prefix), StatusCode::kFailedPrecondition));
  ASSERT_TRUE(first.run(global_variables_initializer(graph)).ok());
  ASSERT_TRUE(first.run(assign_add(b, 4)).ok());
  ASSERT_TRUE(saver.save(first, prefix).ok());

  Session second(graph);
  ASSERT_TRUE(saver.restore(second, prefix).ok());
  EXPECT_EQ(second.run(b).value()[0].scalar<int32_t>(), 7);

  ASSERT_TRUE(write_checkpoint(prefix, {{"a", Tensor({5.f, 6.f})}, {"scope/b", 1.f}}).ok());
  EXPECT_TRUE(is_error(saver.restore(second, prefix), StatusCode::kInvalidArgument,
                       {"scope/b", "float32", "int32"}));
  EXPECT_EQ(second.run(a).value()[0].tensor(), Tensor({1.f, 2.f}));
}

class Npy : public WithScratch {
 protected:
  absl::StatusOr<Tensor> read(const std::string& type, const std::string& shape,
                              const std::string& bytes, bool fortran = false, char version = 1) {
    const std::string header =
        to_string("{'descr': ", type, ", 'fortran_order': ", fortran ? "True" : "False",
                  ", 'shape': ", shape, ", }\n");
    std::string file = "\x93NUMPY"s + version + '\0';
    internal::append_fixed<uint16_t>(file, header.size());
    if (version > 1) file += "\0\0"s;
    return read_npy(write("x.npy", file + header + bytes));
  }
};

TEST_F(Npy, KeepsEveryKindOfTensor) {
  for (const auto& [name, tensor] : every_kind()) {
    ASSERT_TRUE(write_npy(path("x.npy"), tensor).ok());
    EXPECT_EQ(read_npy(path("x.npy")).value(), tensor) << name;
  }
}

TEST_F(Npy, ReadsWhatNumPyWrites) {
  EXPECT_EQ(read("'>i2'", "(2L, 3L)", "\0\1\0\4\0\2\0\5\0\3\xff\xfa"s, true).value(),
            Tensor({{1, 2, 3}, {4, 5, -6}}));
  EXPECT_EQ(read("'>f4'", "()", "\x3f\xc0\0\0"s, false, 2).value(), Tensor(1.5f));
  EXPECT_EQ(read("'<f2'", "(3,)", "\0\xc1\1\0\0\x7c"s, false, 3).value(),
            Tensor({-2.5f, 0x1p-24f, INFINITY}));
  EXPECT_EQ(read("'<U2'", "(2,)", "\xe9\0\0\0\0\xf6\1\0a\0\0\0\0\0\0\0"s).value(),
            Tensor({"\xc3\xa9\xf0\x9f\x98\x80", "a"}));
  EXPECT_EQ(read("'|b1'", "(1,)", "\2").value(), Tensor(std::vector<bool>{true}));
}

TEST_F(Npy, RefusesWhatItCannotRead) {
  EXPECT_TRUE(is_error(read("'|O'", "(1,)", "").status(), StatusCode::kUnimplemented, {"pickled"}));
  EXPECT_TRUE(
      is_error(read("'<c8'", "()", "12345678").status(), StatusCode::kUnimplemented, {"c8"}));
  EXPECT_TRUE(is_error(read("[('a', '<f4')]", "()", "1234").status(), StatusCode::kUnimplemented));
  EXPECT_TRUE(is_error(read("'<u8'", "()", std::string(8, '\xff')).status(),
                       StatusCode::kInvalidArgument, {"too large"}));
  EXPECT_TRUE(is_error(read("'<f4'", "(10000000000,)", "1234").status(),
                       StatusCode::kInvalidArgument, {"x.npy", "has 4 bytes"}));
  EXPECT_TRUE(is_error(read("'<f4'", "(-1,)", "").status(), StatusCode::kDataLoss));

  ASSERT_TRUE(write_npy(path("whole.npy"), Tensor({1, 2})).ok());
  const std::string whole = read_file(path("whole.npy"));
  for (size_t i = 0; i < whole.size(); ++i) {
    EXPECT_FALSE(read_npy(write("x.npy", whole.substr(0, i))).ok()) << i;
  }
}

}  // namespace
}  // namespace runnel::testing
