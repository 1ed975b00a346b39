#include "runnel/ops/text/strings.h"

#include <cmath>
#include <random>

#include "tests/testing.h"

namespace runnel::testing {
namespace {

TEST(StringToNumber, ReadsWhatTensorFlowReads) {
  Graph graph;
  const Value reals =
      graph.constant({"1.5", "-2e3", "\t4 ", ".5", "+1.", "-inf", "NaN", "1e400", "0x10"});
  EXPECT_TRUE(is_near(run(string_to_number(reals)),
                      {1.5F, -2e3F, 4.F, .5F, 1.F, -INFINITY, NAN, INFINITY, 16.F}));
  EXPECT_EQ(run(string_to_number(graph.constant({"007", " -3"}), int32)), Tensor({7, -3}));
  EXPECT_EQ(run(string_to_number(graph.constant("0.1"), float64)), Tensor(0.1));
  for (const char* text : {"1.5x", "", " ", "1e", "+-1", "- 1"}) {
    EXPECT_TRUE(run_fails(string_to_number(graph.constant(text)), {}, {text, "float32"}));
  }
  for (const char* text : {"1.0", "2147483648", "0x10"}) {
    EXPECT_TRUE(run_fails(string_to_number(graph.constant(text), int32), {}, {text, "int32"}));
  }
}

TEST(DecodeCsv, QuotesAndDefaults) {
  Graph graph;
  const Value records = graph.constant({R"(1,"a, ""b""",)", " 2 ,\"\",\"3\"", "3,\"x\ny\",-1"});
  const Results got = run_all(decode_csv(records, {Tensor::zeros(int32, {0}), "none", 2.5}));
  EXPECT_EQ(got[0].tensor(), Tensor({1, 2, 3}));
  EXPECT_EQ(got[1].tensor(), Tensor({R"(a, "b")", "none", "x\ny"}));
  EXPECT_EQ(got[2].tensor(), Tensor({2.5F, 3.F, -1.F}));
}

TEST(DecodeCsv, Options) {
  Graph graph;
  const Value records = graph.constant({"\"q\";skip;7;more", "NA;;"});
  const Results got = run_all(decode_csv(
      records, {"?", 9},
      {.field_delim = ';', .use_quote_delim = false, .na_value = "NA", .select_cols = {0, 2}}));
  EXPECT_EQ(got[0].tensor(), Tensor({"\"q\"", "?"}));
  EXPECT_EQ(got[1].tensor(), Tensor({7, 9}));
  EXPECT_TRUE(throws([&] { decode_csv(records, {1, 2}, {.select_cols = {1, 1}}); }, {"rising"}));
  EXPECT_TRUE(run_fails(decode_csv(records, {{1, 2}}), {}, {"one element or none"}));
}

TEST(DecodeCsv, ANumberEndsAtTheDelimiterAndMayStandForAMissingValue) {
  Graph graph;
  const auto second = [&](const char* record, const CsvOptions& options) {
    return run(decode_csv(graph.constant(record), {0.F, 7.F}, options)[1]).scalar<float>();
  };
  EXPECT_EQ(second("1.5", {.field_delim = '.'}), 5);
  EXPECT_EQ(second("1,-999", {.na_value = "-999"}), 7);
  EXPECT_EQ(second("1e2,+2.5 ", {}), 2.5);
  EXPECT_EQ(second("1,1e400", {}), INFINITY);
  EXPECT_TRUE(run_fails(decode_csv(graph.constant("1.5x"), {0.F}), {},
                        {"Field 0 in record 0 is not a valid float: 1.5x"}));
}

TEST(DecodeCsv, NumbersAreRoundedCorrectly) {
  // The first lies so near to halfway between two floats that a double cannot tell which is nearer.
  Texts texts = {"8.00000524520874",     "16777217", "-0", "5.", "0.000000000000001",
                 "999999999999999999999"};
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    std::string text = std::to_string(random() >> (random() % 64));
    texts.push_back((i % 2 == 0 ? "" : "-") + text.insert(random() % text.size(), "."));
  }
  Graph graph;
  const Tensor floats = run(decode_csv(graph.constant(texts), {0.F})[0]);
  const Tensor doubles = run(decode_csv(graph.constant(texts), {Tensor(0.0)})[0]);
  for (size_t i = 0; i < texts.size(); ++i) {
    ASSERT_EQ(floats.values<float>()[i], std::stof(texts[i])) << texts[i];
    ASSERT_EQ(doubles.values<double>()[i], std::stod(texts[i])) << texts[i];
  }
  EXPECT_EQ(run(decode_csv(graph.constant({"-999999999", "-2147483648", "007"}), {0})[0]),
            Tensor({-999999999, INT32_MIN, 7}));
  EXPECT_TRUE(run_fails(decode_csv(graph.constant("2147483648"), {0}), {}, {"not a valid int32"}));
}

TEST(DecodeCsv, BadRecordsAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "2 fields but have 0"},
      {"a", "2 fields but have 1"},
      {"a,1,", "2 fields but have 3"},
      {"a,", "Field 1 is required"},
      {"a,x", "not a valid int32"},
      {"a\"b,1", "Unquoted"},
      {"a,1\r", "Unquoted"},
      {"\"a\"b,1", "escaped by another quote"},
      {"a,\"", "has to end with quote"},
      {"a,\"1\"\"", "has to end with quote"},
      {"a,x,y", "2 fields but have 3"}};
  Graph graph;
  for (const auto& [record, message] : cases) {
    EXPECT_TRUE(run_fails(decode_csv(graph.constant(record), {"", Tensor::zeros(int32, {0})}), {},
                          {message}));
  }
}

}  // namespace
}  // namespace runnel::testing
