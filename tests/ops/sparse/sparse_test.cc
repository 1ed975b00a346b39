#include <cmath>

#include "runnel/kernels/sparse/tensor_proto.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using namespace std::string_literals;
using Arguments = std::vector<Value>;

class Sparse : public ::testing::Test {
 protected:
  Value feed(const SparseTensor& x, const Shape& shape = Shape::any()) {
    Value value =
        in.graph.sparse_placeholder(to_string("x", in.feeds.size()), x.values().dtype(), shape);
    in.feeds.emplace_back(value, x);
    return value;
  }
  Tensor dense(const Value& value) { return run(value, in.feeds); }
  SparseTensor sparse(const Value& value) { return run_all(value, in.feeds)[0].sparse(); }
  AssertionResult fails(const Value& value, const Texts& parts) {
    return run_fails(value, in.feeds, parts);
  }

  Inputs in;
  const SparseTensor pair = {{{0, 0}, {1, 2}}, {1, 2}, {3, 4}};
  const SparseTensor text = {{{0, 1}, {2, 0}, {2, 1}}, {"a", "", "sparse"}, {3, 2}};
  const SparseTensor unordered = {{{1, 0}, {0, 1}, {0, 1}}, {1, 2, 3}, {2, 2}};
  const SparseTensor outside = {{{0, 0}, {1, 2}}, {1, 2}, {2, 2}};
  const SparseTensor empty = {Tensor::zeros(int64, {0, 2}), Tensor::zeros(int32, {0}), {2, 4}};
};

TEST_F(Sparse, FromPartsAndFromDense) {
  const Value built = sparse_tensor({{0, 0}, {1, 2}}, in.add({1, 2}), {3, 4});
  EXPECT_EQ(built.shape(), (Shape{3, 4}));
  EXPECT_EQ(sparse(built), pair);
  EXPECT_EQ(sparse(sparse_from_dense(in.add(pair.to_dense()))), pair);
  EXPECT_EQ(sparse(sparse_from_dense(in.add(text.to_dense()))).values(), Tensor({"a", "sparse"}));
  EXPECT_TRUE(throws(
      [&] {
        sparse_tensor({{0, 0}, {1, 2}}, in.graph.zeros({3}), {3, 4});
      },
      {"(2, 2)", "(3,)", "sparse_test.cc"}));
  EXPECT_TRUE(throws([&] { sparse_reorder(in.graph.zeros({3})); },
                     {"Expected a SparseTensor", "sparse_reorder"}));
}

TEST_F(Sparse, ToDense) {
  EXPECT_EQ(dense(sparse_to_dense(feed(pair))), pair.to_dense());
  EXPECT_EQ(dense(sparse_to_dense(feed(text), "?")),
            Tensor({{"?", "a"}, {"?", "?"}, {"", "sparse"}}));
  EXPECT_EQ(dense(sparse_to_dense(feed(empty))), Tensor::zeros(int32, {2, 4}));
  EXPECT_EQ(dense(sparse_to_dense(feed(unordered), -1, false)), Tensor({{-1, 3}, {1, -1}}));
  EXPECT_TRUE(fails(sparse_to_dense(feed(unordered)), {"indices[1] = [0, 1] is out of order"}));
  EXPECT_TRUE(fails(sparse_to_dense(sparse_reorder(feed(unordered))), {"[0, 1] is repeated"}));
  EXPECT_TRUE(
      fails(sparse_to_dense(feed(outside), 0, false), {"[1, 2] is out of bounds", "(2, 2)"}));
}

TEST_F(Sparse, DenseOpsAndPlaceholdersRefuseIt) {
  const Value x = deserialize_sparse(serialize_sparse(feed(pair)), int32, 2);
  EXPECT_TRUE(
      throws([&] { reduce_sum(x); },
             {"Failed to convert elements of SparseTensor(indices=Tensor(\"DeserializeSparse:0\", "
              "shape=(None, 2), dtype=int64), values=",
              ") to Tensor. Consider casting elements to a supported type.", "sparse_to_dense",
              "sparse_test.cc"}));
  EXPECT_EQ(dense(reduce_sum(sparse_to_dense(x))), Tensor(3));
  const Value input = in.graph.placeholder("input", int32);
  EXPECT_TRUE(run_fails(input, {{input, pair}}, {"SparseTensor", "input"}));
}

TEST_F(Sparse, Layout) {
  EXPECT_EQ(sparse(sparse_reorder(feed(unordered))),
            SparseTensor({{0, 1}, {0, 1}, {1, 0}}, {2, 3, 1}, {2, 2}));
  EXPECT_EQ(sparse(sparse_transpose(feed(text))),
            SparseTensor({{0, 2}, {1, 0}, {1, 2}}, {"", "a", "sparse"}, {2, 3}));
  EXPECT_TRUE(fails(sparse_transpose(feed(text), in.add({1, 1})), {"1"}));

  EXPECT_EQ(sparse(sparse_reshape(feed(pair), {2, -1, 2})),
            SparseTensor({{0, 0, 0}, {1, 0, 0}}, {1, 2}, {2, 3, 2}));
  EXPECT_EQ(sparse_reshape(feed(pair, {3, 4}), {-1, 2}).shape(), (Shape{6, 2}));
  EXPECT_TRUE(fails(sparse_reshape(feed(pair), {5, 2}), {"12 dense values", "(5, 2)"}));
  EXPECT_TRUE(fails(sparse_reshape(feed(pair), {0, -1}), {"Cannot reshape"}));
  EXPECT_TRUE(fails(sparse_reshape(feed(outside), {-1}), {"out of bounds"}));

  EXPECT_EQ(sparse(sparse_concat({feed(pair), feed(pair)}, -1)),
            SparseTensor({{0, 0}, {0, 4}, {1, 2}, {1, 6}}, {1, 1, 2, 2}, {3, 8}));
  EXPECT_EQ(sparse(sparse_concat({feed(empty), feed(pair)}, 0)),
            SparseTensor({{2, 0}, {3, 2}}, {1, 2}, {5, 4}));
  EXPECT_TRUE(fails(sparse_concat({feed(empty), feed(pair)}, 1), {"(2, 4)", "(3, 4)"}));

  EXPECT_EQ(sparse(sparse_slice(feed(text), {1, 0}, {9, 2})),
            SparseTensor({{1, 0}, {1, 1}}, {"", "sparse"}, {2, 2}));
  EXPECT_EQ(dense(sparse_slice(feed(pair), {5, 1}, {1, 1})).shape(), (Shape{0, 1}));
  EXPECT_TRUE(fails(sparse_slice(feed(pair), {0}, {1}), {"needs 2 starts"}));

  const auto [filled, was_empty] =
      sparse_fill_empty_rows(feed({{{3, 1}, {1, 2}, {1, 0}}, {1, 2, 3}, {4, 3}}), 9);
  EXPECT_EQ(sparse(filled),
            SparseTensor({{0, 0}, {1, 2}, {1, 0}, {2, 0}, {3, 1}}, {9, 2, 3, 9, 1}, {4, 3}));
  EXPECT_EQ(dense(was_empty), Tensor({true, false, true, false}));
}

TEST_F(Sparse, AShapeMayBeFarTooLargeToMakeDense) {
  const int64_t huge = int64_t{1} << 60, one = 1;
  const Value x = feed({{{one, huge - 1}, {one - 1, one}}, {5, 6}, {one + 1, huge}});
  EXPECT_EQ(sparse(sparse_reshape(sparse_reorder(x), {-1})).indices(),
            Tensor(std::vector{one, 2 * huge - 1}, {2, 1}));
  EXPECT_EQ(dense(sparse_reduce_sum(x, 1)), Tensor({6, 5}));
  EXPECT_TRUE(fails(sparse_to_dense(x, 0, false), {"too large"}));
}

TEST_F(Sparse, Sums) {
  const Value a = feed({{{0, 0}, {0, 2}, {1, 1}}, {1.0, 0.25, 2.0}, {2, 3}});
  const Value b = feed({{{0, 0}, {1, 0}, {1, 1}}, {-1.0, 4.0, -1.5}, {2, 3}});
  EXPECT_EQ(sparse(sparse_add(a, b)).values(), Tensor({0.0, 0.25, 4.0, 0.5}));
  EXPECT_EQ(sparse(sparse_add(a, b, 0.5)),
            SparseTensor({{0, 2}, {1, 0}, {1, 1}}, {0.25, 4.0, 0.5}, {2, 3}));
  EXPECT_EQ(dense(sparse_add(in.graph.ones({2, 3}, float64), a)),
            Tensor({{2.0, 1.0, 1.25}, {1.0, 3.0, 1.0}}));
  EXPECT_TRUE(fails(sparse_add(feed(pair), feed(empty)), {"(3, 4)", "(2, 4)"}));
  EXPECT_TRUE(fails(sparse_add(feed(outside), in.graph.zeros({2, 2}, int32)), {"out of bounds"}));

  EXPECT_EQ(dense(sparse_reduce_sum(a)), Tensor(3.25));
  EXPECT_EQ(dense(sparse_reduce_sum(a, 0)), Tensor({1.0, 2.0, 0.25}));
  EXPECT_EQ(dense(sparse_reduce_sum(a, {1, -1}, {.keepdims = true})),
            Tensor(std::vector{1.25, 2.0}, {2, 1}));
  EXPECT_TRUE(fails(sparse_reduce_sum(a, 2), {"Axis 2"}));
}

TEST_F(Sparse, MatmulAgreesWithTheDenseOne) {
  const Value a = relu(in.add(random_tensor(float32, {90, 90}, 1)) - 0.5);
  const Value b = in.add(random_tensor(float32, {90, 90}, 2));
  for (const MatMulOptions options :
       {MatMulOptions{}, {true, false}, {false, true}, {true, true}}) {
    EXPECT_TRUE(is_near(dense(sparse_dense_matmul(sparse_from_dense(a), b, options)),
                        dense(matmul(a, b, options))));
  }
  const Value ones = in.graph.ones({2, 1}, int32);
  EXPECT_EQ(dense(sparse_dense_matmul(feed(unordered), ones)), Tensor(std::vector{5, 1}, {2, 1}));
  EXPECT_EQ(dense(sparse_dense_matmul(feed(empty), ones, {true})), Tensor::zeros(int32, {4, 1}));
  EXPECT_TRUE(fails(sparse_dense_matmul(feed(outside), ones), {"[1, 2] is out of bounds"}));
  EXPECT_TRUE(fails(sparse_dense_matmul(feed(pair), ones), {"(3, 4)", "(2, 1)"}));
}

TEST_F(Sparse, EmbeddingsArePooled) {
  const Variable table = in.graph.variable("table", Tensor({1.0, 10.0, 100.0}));
  const Tensor at = {{0, 0}, {0, 1}, {2, 0}, {2, 1}};
  const Value ids = feed({at, {2, 0, 1, 0}, {4, 2}}),
              weights = feed({at, {3.0, 4.0, 1.0, -1.0}, {4, 2}});
  const auto pooled = [&](const Value& given, Combiner combiner) {
    const Value y = embedding_lookup_sparse(table, ids, {given, combiner});
    EXPECT_TRUE(gradients(y, table)[0].is_slices());
    return dense(y);
  };
  const double root = std::sqrt(2);
  EXPECT_TRUE(is_near(pooled({}, Combiner::sum), {101.0, 0.0, 11.0}));
  EXPECT_TRUE(is_near(pooled({}, Combiner::mean), {50.5, 0.0, 5.5}));
  EXPECT_TRUE(is_near(pooled({}, Combiner::sqrtn), {101 / root, 0.0, 11 / root}));
  EXPECT_TRUE(is_near(pooled(weights, Combiner::sum), {304.0, 0.0, 9.0}));
  EXPECT_TRUE(is_near(pooled(weights, Combiner::mean), {304.0 / 7, 0.0, 0.0}));
  EXPECT_TRUE(is_near(pooled(weights, Combiner::sqrtn), {304.0 / 5, 0.0, 9 / root}));
  EXPECT_EQ(dense(embedding_lookup_sparse(table, feed(empty))).shape(), Shape{0});
  EXPECT_TRUE(fails(embedding_lookup_sparse(table, feed({{{1, 0}, {0, 0}}, {1, 2}, {2, 2}})),
                    {"must be sorted"}));
  EXPECT_TRUE(fails(embedding_lookup_sparse(table, feed(unordered)), {"= 3", "[0, 3)"}));
}

// These forms have no builder, and come from TensorFlow's graphs.
TEST_F(Sparse, FormsThatOnlyImportedGraphsHave) {
  const auto op = [](OpList ops, std::string_view name) -> const OpDef& {
    return **std::find_if(ops.begin(), ops.end(), [&](const OpDef* x) { return x->name == name; });
  };
  const auto spread = [&](const Arguments& x) {
    return add_op(op(internal::sparse_ops(), "SparseToDense"), {{1, 3}, {4}, x[0], x[1]},
                  {{"validate_indices", true}});
  };
  EXPECT_EQ(dense(spread({in.add(7), in.add(0)})), Tensor({0, 7, 0, 7}));
  EXPECT_TRUE(gradients_match(spread, {0.5, 2.0}));

  const auto means = [&](const Value& data, const auto& segments) {
    return add_op(op(internal::sparse_math_ops(), "SparseSegmentMeanWithNumSegments"),
                  {data, {0, 1, 1}, {0, 0, 2}, segments});
  };
  const Value data = in.add({1.0, 3.0});
  EXPECT_EQ(dense(means(data, 4)), Tensor({2.0, 0.0, 3.0, 0.0}));
  EXPECT_TRUE(fails(means(data, 2), {"segment_ids[2] = 2", "[0, 2)"}));
  const Value no_columns = in.add(Tensor::zeros(float64, {2, 0}));
  constexpr int64_t kMany = int64_t{1} << 40;
  EXPECT_EQ(dense(means(no_columns, in.add(kMany))).shape(), (Shape{kMany, 0}));
  EXPECT_TRUE(fails(means(no_columns, 2), {"segment_ids[2] = 2", "[0, 2)"}));
  EXPECT_TRUE(gradients_match([&](const Arguments& x) { return means(x[0], 4); },
                              {random_tensor(float64, {2, 2, 2}, 1)}));
}

TEST(SparseGradients, MatchFiniteDifferences) {
  const auto sparse = [](const Value& values) {
    return sparse_tensor({{0, 1}, {0, 2}, {2, 0}, {2, 2}}, values, {3, 3});
  };
  const std::vector<Tensor> inputs = {random_tensor(float64, {4}, 1, 0.5, 2),
                                      random_tensor(float64, {3, 3}, 2)};
  std::vector<Function> functions = {
      [&](const Arguments& x) {
        return sparse_to_dense(sparse_transpose(sparse(x[0])), reduce_sum(x[1]));
      },
      [&](const Arguments& x) {
        return sparse_to_dense(sparse_reshape(sparse_slice(sparse(x[0]), {0, 1}, {3, 2}), {-1}));
      },
      [&](const Arguments& x) {
        return sparse_fill_empty_rows(sparse(x[0]), reduce_sum(x[1])).sparse.values();
      },
      [&](const Arguments& x) {
        return sparse_add(sparse_add(sparse(x[0]), sparse_transpose(sparse(x[0] * x[0]))), x[1]);
      },
      [&](const Arguments& x) {
        return sparse_add(sparse(x[0]), sparse_transpose(sparse(x[0])), 100).values();
      },
      [&](const Arguments& x) { return sparse_reduce_sum(sparse(x[0]), -1); },
      [&](const Arguments& x) { return sparse_reduce_sum(sparse(x[0]), {0}, {.keepdims = true}); },
      [&](const Arguments& x) { return sparse_from_dense(x[1]).values(); },
  };
  for (const MatMulOptions options :
       {MatMulOptions{}, {true, false}, {false, true}, {true, true}}) {
    functions.emplace_back(
        [=](const Arguments& x) { return sparse_dense_matmul(sparse(x[0]), x[1], options); });
  }
  for (const Combiner combiner : {Combiner::sum, Combiner::mean, Combiner::sqrtn}) {
    for (const bool weighted : {false, true}) {
      functions.emplace_back([=](const Arguments& x) {
        return embedding_lookup_sparse(x[1], sparse(x[0].graph().constant({2, 0, 2, 2})),
                                       {weighted ? sparse(x[0]) : Value(), combiner});
      });
    }
  }
  for (size_t i = 0; i < functions.size(); ++i) {
    EXPECT_TRUE(gradients_match(functions[i], inputs)) << i;
  }
}

// The expected bytes are TensorFlow 2.19's.
TEST_F(Sparse, SerializesByteForByte) {
  const std::string zeros(7, '\0');
  EXPECT_EQ(dense(serialize_sparse(
                feed({Tensor(std::vector{4}, {1, 1}), std::vector{true}, std::vector{5}}))),
            Tensor({"\x08\x09\x12\x08\x12\x02\x08\x01\x12\x02\x08\x01\x22\x08\x04" + zeros,
                    "\x08\x0a\x12\x04\x12\x02\x08\x01\x22\x01\x01"s,
                    "\x08\x09\x12\x04\x12\x02\x08\x01\x22\x08\x05" + zeros}));
  const Tensor rows = dense(serialize_many_sparse(feed(text)));
  ASSERT_EQ(rows.shape(), (Shape{3, 3}));
  EXPECT_EQ(rows.row(1),
            Tensor({"\x08\x09\x12\x06\x12\x00\x12\x02\x08\x01"s, "\x08\x07\x12\x02\x12\x00"s,
                    "\x08\x09\x12\x04\x12\x02\x08\x01\x22\x08\x02" + zeros}));
  EXPECT_EQ(rows.row(2).row(1), Tensor("\x08\x07\x12\x04\x12\x02\x08\x02\x22\x08\x00\x06sparse"s));
}

TEST_F(Sparse, Deserializes) {
  const SparseTensor wordy = {{{0, 0}, {0, 1}}, {std::string(300, 'x'), "y"s}, {1, 200}};
  for (const SparseTensor& x : {pair, text, empty, outside, wordy}) {
    EXPECT_EQ(sparse(deserialize_sparse(serialize_sparse(feed(x)), x.values().dtype())), x);
  }
  EXPECT_EQ(sparse(deserialize_many_sparse(serialize_many_sparse(feed(text)), string)), text);
  EXPECT_TRUE(fails(serialize_many_sparse(feed(unordered)), {"out of order"}));

  const Value one = serialize_sparse(feed(pair)), none = serialize_sparse(feed(empty));
  EXPECT_EQ(sparse(deserialize_sparse({{none, none}, {one, none}}, int32)),
            SparseTensor({{1, 0, 0, 0}, {1, 0, 1, 2}}, {1, 2}, {2, 2, 3, 4}));
  const Value flat = serialize_sparse(sparse_reshape(feed(pair), {-1}));
  EXPECT_TRUE(fails(deserialize_sparse({one, flat}, int32), {"item 1 has rank 1"}));
  EXPECT_TRUE(fails(deserialize_sparse(one, float32), {"float32", "holds int32"}));
  EXPECT_TRUE(fails(deserialize_sparse(one, int32, 3), {"rank 3", "[3, 4]"}));
  EXPECT_TRUE(fails(deserialize_sparse(in.add({"a", "b"}), int32), {"size 3", "(2,)"}));
  EXPECT_TRUE(
      fails(deserialize_sparse(in.add(Tensor::zeros(string, {0, 3})), int32), {"at least one"}));
}

TEST(TensorProto, ReadsTypedFieldsAndSkipsUnknownOnes) {
  const auto decode = [](const std::string& bytes, DType dtype) {
    return kernels::decode_tensor_proto({}, bytes, dtype);
  };
  const std::string two = "\x12\x04\x12\x02\x08\x02\x18\x07";
  EXPECT_EQ(decode("\x08\x03" + two + "\x3a\x0b\x05" + std::string(9, '\xff') + '\x01', int32),
            Tensor({5, -1}));
  EXPECT_EQ(decode("\x08\x01" + two + "\x2d\0\0\x80\x3f\x2d\0\0\0\x40"s, float32),
            Tensor({1.F, 2.F}));
  EXPECT_EQ(decode("\x08\x07" + two + "\x42\x01x\x42\x00"s, string), Tensor({"x", ""}));
  EXPECT_EQ(decode("\x08\x0a" + two + "\x22\x02\x07\x00"s, boolean), Tensor({true, false}));
  EXPECT_TRUE(throws([&] { decode("\x08\x03" + two + "\x38\x01", int32); }, {"lists 1 elements"}));
  EXPECT_TRUE(throws([&] { decode("\x08\x03\x12\x09\x12\x07\x08\x80\x80\x80\x80\x80\x01", int32); },
                     {"cannot hold shape (34359738368,)"}));
}

TEST(TensorProto, DamageIsRefusedOrStaysInBounds) {
  for (const Tensor& tensor : {Tensor({{1.0, 2.0}, {3.0, 4.0}}), Tensor({"ab", "", "cde"})}) {
    const std::string whole = kernels::encode_tensor_proto(tensor);
    for (size_t at = 0; at < whole.size(); ++at) {
      EXPECT_TRUE(
          throws([&] { kernels::decode_tensor_proto({}, whole.substr(0, at), tensor.dtype()); },
                 {"Could not parse"}));
      for (int byte = 0; byte < 256; ++byte) {
        std::string damaged = whole;
        damaged[at] = static_cast<char>(byte);
        try {
          EXPECT_LE(kernels::decode_tensor_proto({}, damaged, tensor.dtype()).size(),
                    tensor.size());
        } catch (const Error& error) {
          EXPECT_EQ(error.status().code(), absl::StatusCode::kInvalidArgument);
        }
      }
    }
  }
}

TEST_F(Sparse, EditDistance) {
  const auto words = [&](const std::vector<std::string>& all) {
    std::vector<int> lengths, letters;
    for (const std::string& word : all) {
      lengths.push_back(std::ssize(word));
      letters.insert(letters.end(), word.begin(), word.end());
    }
    return ragged_to_sparse(ragged_from_row_lengths(in.add(letters), lengths));
  };
  const Value guess = words({"kitten", "", "x", "", "same", "ab"});
  const Value truth = words({"sitting", "ab", "", "", "same", "ba", "c"});
  EXPECT_EQ(dense(edit_distance(guess, truth, false)), Tensor({3.F, 2.F, 1.F, 0.F, 0.F, 2.F, 1.F}));
  EXPECT_EQ(dense(edit_distance(guess, truth)),
            Tensor({3.F / 7, 1.F, INFINITY, 0.F, 0.F, 1.F, 1.F}));

  const Value a = feed({{{0, 0, 0}, {1, 1, 0}, {1, 1, 1}}, {"a", "b", "c"}, {2, 2, 2}});
  const Value b = feed({{{0, 0, 0}, {0, 1, 0}, {1, 1, 0}}, {"a", "x", "c"}, {2, 2, 1}});
  EXPECT_EQ(dense(edit_distance(a, b, false)), Tensor({{0.F, 1.F}, {0.F, 1.F}}));
  EXPECT_TRUE(fails(edit_distance(a, feed(text)), {"one rank"}));
  EXPECT_TRUE(fails(edit_distance(feed(pair), feed(unordered)), {"out of order"}));
  EXPECT_TRUE(fails(edit_distance(feed(pair), feed({{{0, 0}, {7, 0}}, {1, 2}, {2, 2}})),
                    {"out of bounds"}));
}

}  // namespace
}  // namespace runnel::testing
