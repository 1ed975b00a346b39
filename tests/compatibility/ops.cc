// Each family of ops, and control flow, as release 0.1.0 has them.
#include <tuple>

#include "expect.h"
#include "runnel/control_flow/cond.h"
#include "runnel/control_flow/functional.h"
#include "runnel/control_flow/pack.h"
#include "runnel/control_flow/tensor_array.h"
#include "runnel/control_flow/while_loop.h"
#include "runnel/ops/basic.h"
#include "runnel/ops/convolution.h"
#include "runnel/ops/ctc.h"
#include "runnel/ops/debug.h"
#include "runnel/ops/edit_distance.h"
#include "runnel/ops/elementwise.h"
#include "runnel/ops/gather.h"
#include "runnel/ops/gradients.h"
#include "runnel/ops/joining.h"
#include "runnel/ops/layout.h"
#include "runnel/ops/matmul.h"
#include "runnel/ops/nn.h"
#include "runnel/ops/ragged.h"
#include "runnel/ops/random.h"
#include "runnel/ops/reductions.h"
#include "runnel/ops/segments.h"
#include "runnel/ops/selection.h"
#include "runnel/ops/serialize_sparse.h"
#include "runnel/ops/shapes.h"
#include "runnel/ops/slices.h"
#include "runnel/ops/slicing.h"
#include "runnel/ops/sparse.h"
#include "runnel/ops/sparse_math.h"
#include "runnel/ops/strings.h"

namespace {

void arithmetic(const rn::Value& x) {
  expect_value(-x + 2 * x / 4 - 1, {-1.5, -2, -2.5, -3});
  expect_value(rn::where((x > 1) & ~(x >= 4), x, 0), {0, 2, 3, 0});
  expect_value((x < 2) | rn::equal(x, 4), {1, 0, 0, 1});
  expect_value(rn::logical_and(x <= 2, rn::logical_not(rn::is_nan(x))), {1, 1, 0, 0});
  expect_value(rn::cast(x, rn::int32) % 2, {1, 0, 1, 0});
  expect_value(rn::clip_by_value(rn::sqrt(rn::pow(x, 2)), 2, 3), {2, 2, 3, 3});
  expect_value(rn::add_n({rn::relu(-x), rn::leaky_relu(-x, 0.5), x}), {0.5, 1, 1.5, 2});
  expect_value(rn::matmul(x, x, {.transpose_b = true}), {5, 11, 11, 25});
  expect_value(rn::matmul(x, x, {true, false}), {10, 14, 14, 20});
  expect_value(rn::reduce_mean(x, 0, {.keepdims = true}), {2, 3});
  expect_value(rn::reduce_max(x, {0, 1}), {4});
  expect_value(rn::argmax(x, 1, rn::int32), {1, 1});
  expect_value(rn::cumsum(x, 1, {.exclusive = true, .reverse = true}), {2, 0, 4, 0});
  expect_value(rn::segment_sum(x, {0, 0}), {4, 6});
  expect_value(rn::unsorted_segment_max(x, {1, 0}, 2), {3, 4, 1, 2});
}

void arrangement(const rn::Value& x) {
  rn::Graph& graph = x.graph();
  expect_value(rn::shape(rn::expand_dims(rn::reshape(x, {-1}), 0)), {1, 4});
  expect_value(rn::range(rn::dim(x, 0), rn::size(x)), {2, 3});
  expect_value(rn::concat({rn::split(x, 2)[1], rn::unstack(rn::stack({x}))[0]}, 0),
               {3, 4, 1, 2, 3, 4});
  expect_value(rn::reverse(rn::transpose(x), {0}), {2, 4, 1, 3});
  expect_value(rn::pad(x, {{0, 0}, {1, 0}}, 9), {9, 1, 2, 9, 3, 4});
  expect_value(rn::subscript(x, {rn::Range{.step = -1}, 0, rn::NewAxis{}}), {3, 1});
  expect_value(rn::strided_slice(x, {1}, {2}, {1}, {.shrink_axis_mask = 1}), {3, 4});
  expect_value(rn::embedding_lookup(x, {1}, {.max_norm = 1}), {0.6, 0.8});
  expect_value(rn::gather_nd(x, {{1, 0}}), {3});
  expect_value(rn::one_hot(graph.constant(1), 3), {0, 1, 0});
  const auto [values, indices] = rn::top_k(x, 1);
  expect_value(values + rn::cast(indices, rn::float32), {3, 5});
  expect_value(rn::boolean_mask(x, x > 2), {3, 4});
  expect_value(rn::stop_gradient(rn::ensure_shape(rn::check_numerics(x, "x"), {2, 2})),
               {1, 2, 3, 4});
  const rn::Value noise = rn::random_uniform(graph, {9}, 2, 3, {.dtype = rn::float64, .seed = 1});
  expect_value(rn::reduce_all((noise >= 2) & (noise < 3)), {1});
  expect_value(rn::reduce_sum(rn::random_shuffle(rn::dropout(x, 0), 1)), {10});
  expect_value(rn::string_to_number(graph.constant("2.5")), {2.5});
  const rn::Operands defaults = {rn::Tensor({0}), rn::Tensor({7})};
  expect_value(rn::decode_csv(graph.constant("1;"), defaults, {.field_delim = ';'})[1], {7});
}

void networks(const rn::Value& x) {
  rn::Graph& graph = x.graph();
  expect_value(rn::softmax(rn::bias_add(x, {1.f, 0.f})), {0.5, 0.5, 0.5, 0.5});
  expect_value(rn::sparse_softmax_cross_entropy_with_logits({0, 1}, x), {1.3133, 0.3133});
  expect_value(rn::moments(x, {0}).variance, {1, 1});
  const rn::Value image = rn::reshape(x, {1, 2, 2, 1});
  expect_value(rn::conv2d(image, rn::reshape(x, {2, 2, 1, 1}),
                          {.strides = {2, 2}, .padding = rn::Padding::same}),
               {30});
  expect_value(rn::max_pool(image, {2, 2}, {1, 1}), {4});

  const rn::Value label = rn::sparse_tensor({{0, 0}}, graph.constant({0}), {1, 1});
  const rn::Value logits = rn::log(graph.constant({{{0.8f, 0.2f}}}));
  expect_value(rn::ctc_loss(label, logits, {1}, {.blank_index = 1, .zero_infinity = true}),
               {0.2231});
  const auto [greedy, cost] = rn::ctc_greedy_decoder(logits, {1}, {-1, true});
  expect_value(cost, {0.2231});
  const auto [paths, scores] =
      rn::ctc_beam_search_decoder(logits, {1}, {.beam_width = 4, .top_paths = 2});
  expect_value(scores, {-0.2231, -1.6094});
  expect_value(rn::edit_distance(paths[1], greedy, false), {1});
}

void composites(const rn::Value& x) {
  const rn::Value sparse = rn::sparse_from_dense(x - 1);
  expect_value(sparse.values(), {1, 2, 3});
  expect_value(rn::sparse_to_dense(rn::sparse_transpose(sparse)), {0, 2, 1, 3});
  expect_value(rn::sparse_dense_matmul(sparse, x), {3, 4, 11, 16});
  expect_value(rn::sparse_reduce_sum(rn::sparse_add(sparse, sparse)), {12});
  expect_value(rn::sparse_fill_empty_rows(sparse, 0).was_empty, {0, 0});
  expect_value(rn::deserialize_sparse(rn::serialize_sparse(sparse), rn::float32).values(),
               {1, 2, 3});
  const rn::Value ids = rn::sparse_tensor({{0, 0}, {0, 1}}, x.graph().constant({0, 1}), {1, 2});
  expect_value(rn::embedding_lookup_sparse(x, ids, {.combiner = rn::Combiner::sum}), {4, 6});
  expect_value(rn::densify(rn::deduplicate(rn::indexed_slices({0, 0}, x, {1, 2}))), {4, 6});
  const rn::Value ragged = rn::ragged_from_row_lengths(rn::reshape(x, {4}), {1, 3});
  expect_value(rn::ragged_to_tensor(ragged, -1), {1, -1, -1, 2, 3, 4});
  expect_value(rn::ragged_gather(ragged, {1}).row_splits(), {0, 3});
}

void control_flow(const rn::Value& x) {
  rn::Value total = rn::reduce_sum(x);
  expect_value(rn::cond(
                   total > 5, [&] { return total * 2; }, [&] { return total; }),
               {20});
  const rn::Value power =
      rn::while_loop([](rn::Value v) { return v < 50; }, [](rn::Value v) { return v * v; }, total);
  expect_value(rn::gradients(power, x)[0], {20, 20, 20, 20});

  const rn::TensorArray rows = rn::TensorArray(x.graph(), rn::float32, 2).unstack(x);
  const rn::TensorArray empty(x.graph(), rn::float32, 0, {.dynamic_size = true});
  const auto [steps, doubled] = rn::while_loop(
      [&](rn::Value i, rn::TensorArray) { return i < rows.size(); },
      [&](rn::Value i, rn::TensorArray out) {
        return std::tuple(i + 1, out.write(i, rows.read(i) * 2));
      },
      std::tuple(0, empty), {.maximum_iterations = 9, .swap_memory = true, .name = "doubling"});
  expect_value(steps, {2});
  expect_value(doubled.stack(), {2, 4, 6, 8});
  const rn::Accumulate sum = [](rn::Value a, rn::Value b) { return a + b; };
  expect_value(rn::scan(sum, x, {.reverse = true}), {4, 6, 3, 4});
  expect_value(rn::foldl(sum, rn::map_fn([](rn::Value row) { return row * row; }, x)), {10, 20});
}

}  // namespace

int main() {
  rn::Graph graph;
  const rn::Value x = graph.constant({{1.f, 2.f}, {3.f, 4.f}});
  arithmetic(x);
  arrangement(x);
  networks(x);
  composites(x);
  control_flow(x);
}
