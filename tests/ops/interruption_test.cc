// Every kernel whose time grows with its input must obey a timeout by itself, since the executor
// asks only between kernels.
#include "runnel/core/interruption.h"

#include "runnel/core/access.h"
#include "runnel/core/evaluate.h"
#include "tests/ops/dense_fixture.h"

namespace runnel::testing {
namespace {

// Too few for `parallel_for` to ask, so it is the kernel's own loop that must.
constexpr int kCount = 6000;

class Interruptions : public DenseTest {
 protected:
  /// Calls the kernel of the op that gives `y` when the time is already up.
  AssertionResult stops(const Value& y) {
    const Node& node = *y.parts()[0].node;
    std::vector<Tensor> slots;
    std::vector<Access::Input> inputs;
    for (const Output input : node.inputs) {
      inputs.push_back({static_cast<int>(slots.size()), false});
      slots.push_back(value_of(Value(input)));
    }
    slots.resize(inputs.size() + node.outputs.size());
    Resources resources = Access::resources(ignore_warning);
    const Kernel kernel = internal::bind_kernel(node, resources);
    const std::function<bool()> never;
    const internal::Interruption expired(std::chrono::seconds(0), never);
    const Device device = Access::device(nullptr, nullptr, &expired);
    KernelContext context = Access::context(device, slots.data(), inputs, node.input_count());
    return throws([&] { kernel(context); }, {"timeout"});
  }

  const Value x = fed(random_tensor(float32, {kCount}, 1));
  const Value column = reshape(x, {-1, 1});
  const Value counter = range(fed(kCount));
  const Value wide_counter = cast(counter, int64);
  const Value ids = counter % 7;
};

TEST_F(Interruptions, DenseKernels) {
  EXPECT_TRUE(stops(top_k(x, kCount / 2).values));
  EXPECT_TRUE(stops(top_k(x, 1).values));
  EXPECT_TRUE(stops(random_shuffle(x)));
  EXPECT_TRUE(stops(unique(ids).values));
  EXPECT_TRUE(stops(where(x > 0)));
  EXPECT_TRUE(stops(argmax(x)));
  EXPECT_TRUE(stops(cumsum(x)));
  EXPECT_TRUE(stops(one_hot(ids, 2)));
  EXPECT_TRUE(stops(invert_permutation(counter)));
  EXPECT_TRUE(stops(gather_nd(x, reshape(counter, {-1, 1}))));
  EXPECT_TRUE(stops(dynamic_partition(x, ids, 7)[0]));
  EXPECT_TRUE(stops(dynamic_stitch({counter}, {x})));
  EXPECT_TRUE(stops(unsorted_segment_max(x, ids, 7)));
  EXPECT_TRUE(stops(segment_sum(x, counter)));

  const Value matrix = tile(column, {1, 10});
  EXPECT_TRUE(stops(range(fed(10 * kCount))));
  EXPECT_TRUE(stops(reduce_sum(matrix)));
  EXPECT_TRUE(stops(softmax(matrix)));
  EXPECT_TRUE(stops(gather(matrix, counter)));
  EXPECT_TRUE(stops(transpose(matrix, {1, 0})));
  EXPECT_TRUE(stops(matrix));
}

TEST_F(Interruptions, SparseKernels) {
  const Value row = sparse_tensor(stack({wide_counter * 0, wide_counter}, 1), x, {1, kCount});
  const Value unordered = sparse_tensor(reshape(wide_counter * 7 % kCount, {-1, 1}), x, {kCount});
  EXPECT_TRUE(stops(sparse_reorder(unordered)));
  EXPECT_TRUE(stops(sparse_to_dense(row)));
  EXPECT_TRUE(stops(sparse_reshape(row, {-1, 2})));
  EXPECT_TRUE(stops(sparse_slice(row, {0, 0}, {1, 5})));
  EXPECT_TRUE(stops(sparse_add(row, row)));
  EXPECT_TRUE(stops(sparse_reduce_sum(row, 1)));
  EXPECT_TRUE(stops(sparse_dense_matmul(row, column)));
  EXPECT_TRUE(stops(serialize_many_sparse(row)));
  EXPECT_TRUE(stops(deserialize_many_sparse(serialize_many_sparse(row), float32)));
  EXPECT_TRUE(stops(edit_distance(row, row)));
  EXPECT_TRUE(
      stops(embedding_lookup_sparse(column, sparse_tensor(row.indices(), ids, {1, kCount}))));

  const Value ragged = ragged_from_row_splits(x, {0, kCount});
  EXPECT_TRUE(stops(ragged_to_tensor(ragged)));
  EXPECT_TRUE(stops(ragged_to_sparse(ragged)));
  EXPECT_TRUE(stops(ragged_gather(ragged, {0})));
}

TEST_F(Interruptions, TextKernels) {
  const Value texts = fed(std::vector<std::string>(kCount, "1"));
  EXPECT_TRUE(stops(string_to_number(texts)));
  EXPECT_TRUE(stops(decode_csv(texts, {0})[0]));
}

}  // namespace
}  // namespace runnel::testing
