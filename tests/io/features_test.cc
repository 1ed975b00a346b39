#include "runnel/io/features.h"

#include "runnel/io/bytes.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/proto/example.pb.h"
#include "tests/ops/dense_fixture.h"

namespace runnel::testing {
namespace {

using Features = DenseTest;

TEST_F(Features, Text) {
  const Value lines = fed(Tensor({" Ünï  Code ", ""}));
  EXPECT_EQ(value_of(string_lower(string_strip(lines))), Tensor({"ünï  code", ""}));
  const Value tokens = string_split(string_upper(lines));
  const RaggedTensor grams = run_all(ngrams(tokens, {1, 2}, "_"), in.feeds)[0].ragged();
  EXPECT_EQ(grams, RaggedTensor::from_rows<std::string>({{"ÜNÏ", "CODE", "ÜNÏ_CODE"}, {}}));
  EXPECT_EQ(value_of(string_split(fed(Tensor({"a,,b"})), ",").values()), Tensor({"a", "", "b"}));
  EXPECT_EQ(value_of(reduce_join(string_join({as_string(fed({1, -2})), "x"}, "."), 0, "+")),
            Tensor("1.x+-2.x"));
}

TEST_F(Features, PatternsAndHashes) {
  for (const char* op : {"StaticRegexReplace", "StringToHashBucketFast"}) {
    if (internal::find_op(op) == nullptr) GTEST_SKIP() << "This build lacks " << op;
  }
  const Value words = fed(Tensor({"Hello", "TensorFlow", "2.x"}));
  EXPECT_EQ(value_of(regex_replace(words, "([A-Z])", "<\\1>")),
            Tensor({"<H>ello", "<T>ensor<F>low", "2.x"}));
  EXPECT_TRUE(throws([&] { regex_replace(words, "(", ""); }, {"("}));
  EXPECT_TRUE(gives(string_to_hash_bucket_fast(words, 3), {0, 2, 2}));
}

TEST_F(Features, Tables) {
  const HashTable table(graph, "words", Tensor({"a", "b"}), Tensor({int64_t{5}, int64_t{7}}));
  const Value found = table.lookup(fed(Tensor({"b", "?", "a"})), -1);
  Session session(graph);
  EXPECT_TRUE(absl::IsFailedPrecondition(session.run(found, in.feeds).status()));
  ASSERT_TRUE(session.run(table.initializer()).ok());
  const Results results = session.run({found, table.size()}, in.feeds).value();
  EXPECT_EQ(results[0].tensor().to_vector<int64_t>(), (std::vector<int64_t>{7, -1, 5}));
  EXPECT_EQ(results[1].scalar<int64_t>(), 2);

  const HashTable torn(graph, "torn", Tensor({"a", "a"}), Tensor({1, 2}));
  EXPECT_FALSE(session.run(torn.initializer()).ok());
}

TEST_F(Features, Examples) {
  proto::Example example;
  proto::Features::Entry& entry = *example.mutable_features()->add_feature();
  entry.set_key("ids");
  for (const int id : {4, 5}) entry.mutable_value()->mutable_int64_list()->add_value(id);
  const Value serialized = fed(Tensor(Texts{example.SerializeAsString(), ""}));
  const auto ids = [&](const Feature& feature) {
    return parse_example(serialized, {{"ids", feature}}).at("ids");
  };
  const Tensor zeros = Tensor::zeros(int64, {2});
  EXPECT_TRUE(gives(ids({int64, Shape{2}, zeros}), {{4, 5}, {0, 0}}));
  EXPECT_TRUE(gives(ids({int64, std::nullopt}).indices(), {{0, 0}, {0, 1}}));
  EXPECT_TRUE(fails(ids({int64, Shape{2}}), {"ids"}));
  EXPECT_TRUE(fails(ids({float32, std::nullopt}), {"ids", "float"}));
  EXPECT_TRUE(fails(ids({int64, Shape{1}, zeros.rows(0, 1)}), {"ids"}));
}

std::string wav_file(int16_t bits, const std::vector<int16_t>& stereo) {
  const auto bytes = static_cast<int32_t>(2 * stereo.size());
  std::string file = "RIFF";
  const auto add = [&](auto... numbers) { (internal::append_fixed(file, numbers), ...); };
  add(36 + bytes);
  file += "WAVEfmt ";
  add(16, int16_t{1}, int16_t{2}, 8000, 32000, int16_t{4}, bits);
  file += "data";
  add(bytes);
  for (const int16_t sample : stereo) add(sample);
  return file;
}

TEST_F(Features, Wav) {
  const std::string file = wav_file(16, {0, 16384, -32768, 8192});
  const Audio audio = decode_wav(fed(Tensor(file)));
  EXPECT_TRUE(gives(audio.samples, {{0., 0.5}, {-1., 0.25}}));
  EXPECT_TRUE(gives(audio.sample_rate, 8000));
  EXPECT_TRUE(fails(decode_wav(fed(Tensor(wav_file(24, {})))).samples, {"24"}));
  EXPECT_TRUE(fails(decode_wav(fed(Tensor(file.substr(0, 30)))).samples, {"WAV"}));
  EXPECT_TRUE(fails(decode_wav(fed(Tensor("ID3 and the rest of a song"))).samples, {"WAV"}));
}

}  // namespace
}  // namespace runnel::testing
