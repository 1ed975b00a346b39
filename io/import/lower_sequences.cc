// Lowerings of fused cells and of decoding. As loops of plain ops, they are scheduled as any other.
#include "runnel/control_flow/tensor_array.h"
#include "runnel/control_flow/while_loop.h"
#include "runnel/io/import/lowering.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/state/categorical.h"

namespace runnel::internal {
namespace {

constexpr int kLstmOutputs = 7, kCellState = 1, kLstmResult = 6;

Value matrix(const Value& x) { return ensure_shape(x, Shape::of_rank(2)); }

// Gives i, cs, f, o, ci, co and h. The node's last inputs are the weights, three peepholes' and the
// bias.
std::vector<Value> lstm_step(const SourceNode& node, const std::vector<Value>& inputs,
                             const Value& x, const Value& cell, const Value& h) {
  const auto last = [&](int i) { return inputs[inputs.size() - i]; };
  const bool is_v2 = node.op() == "BlockLSTMV2", peeps = node.attr("use_peephole").b();
  const std::vector<Value> gates =
      split(matmul(concat({x, h}, 1), matrix(last(5))) + last(1), 4, 1);
  const auto gate = [&](const Value& sum, const Value& state, int peephole) {
    return sigmoid(peeps ? sum + state * last(peephole) : sum);
  };
  const Value i = gate(gates[0], cell, 4), ci = tanh(gates[is_v2 ? 2 : 1]);
  const Value f = gate(is_v2 ? gates[1] : gates[2] + node.attr("forget_bias").f(), cell, 3);
  Value next = ci * i + cell * f;
  if (const float limit = node.attr("cell_clip").f(); limit > 0) {
    next = clip_by_value(next, -limit, limit);
  }
  const Value o = gate(gates[3], next, 2), co = tanh(next);
  return {i, next, f, o, ci, co, co * o};
}

Items lower_lstm_cell(const SourceNode& node) {
  const std::vector<Value> in = node.inputs();
  const std::vector<Value> outputs =
      lstm_step(node, in, matrix(in[0]), matrix(in[1]), matrix(in[2]));
  return {outputs.begin(), outputs.end()};
}

// The steps past the first input's are zeros.
Items lower_block_lstm(const SourceNode& node) {
  const std::vector<Value> in = node.inputs();
  const Value steps = cast(ensure_shape(in[0], {}), int32),
              x = ensure_shape(in[1], Shape::of_rank(3));
  const Value length = dim(x, 0);
  const Value zeros = zeros_like(matrix(in[2]));
  const TensorArray rows = TensorArray(node.graph, x.dtype(), length).unstack(x);
  std::vector<Value> arrays(kLstmOutputs);
  for (Value& array : arrays) {
    array = array_new(node.graph, x.dtype(), length, {}, shape(zeros));
  }
  const auto body = [&](Value t, Value cell, Value h, std::vector<Value> written) {
    const std::vector<Value> step = lstm_step(node, in, rows.read(t), cell, h);
    for (int i = 0; i < kLstmOutputs; ++i) written[i] = TensorArray(written[i]).write(t, step[i]);
    return std::tuple{t + 1, ensure_shape(step[kCellState], cell.shape()),
                      ensure_shape(step[kLstmResult], h.shape()), written};
  };
  arrays = std::get<3>(while_loop([&](Value t, Value, Value, const auto&) { return t < steps; },
                                  body, std::tuple{0, matrix(in[2]), matrix(in[3]), arrays}));
  Items outputs;
  for (const Value& array : arrays) outputs.emplace_back(TensorArray(array).stack());
  return outputs;
}

Items lower_gru_cell(const SourceNode& node) {
  const std::vector<Value> in = node.inputs();
  const Value x = matrix(in[0]), h = matrix(in[1]);
  const std::vector<Value> gates =
      split(sigmoid(matmul(concat({x, h}, 1), matrix(in[2])) + in[4]), 2, 1);
  const Value candidate = tanh(matmul(concat({x, h * gates[0]}, 1), matrix(in[3])) + in[5]);
  return {gates[0], gates[1], candidate, gates[1] * (h - candidate) + candidate};
}

// Follows each beam back through its parents. All that follows an end token is one too.
Items lower_gather_tree(const SourceNode& node) {
  const Value ids = ensure_shape(node.input(0), Shape::of_rank(3)), end = node.input(3);
  const Value parents = ensure_shape(node.input(1), Shape::of_rank(3));
  const Value lengths = expand_dims(ensure_shape(node.input(2), {unknown}), 1);
  const Value steps = dim(ids, 0), sizes = subscript(shape(ids), {Range{1}});
  const auto body = [&](Value t, Value beams, TensorArray tokens) {
    const auto of_beams = [&](const Value& x) { return gather(gather(x, t), beams, 1, 1); };
    return std::tuple{t - 1,
                      ensure_shape(where(t < lengths, of_beams(parents), beams), beams.shape()),
                      tokens.write(t, where(t < lengths, of_beams(ids), end))};
  };
  const Value last_beams = broadcast_to(cast(range(dim(ids, 2)), ids.dtype()), sizes);
  const TensorArray empty = array_new(node.graph, ids.dtype(), steps, {}, sizes);
  const Value tokens = std::get<2>(while_loop([](Value t, Value, const auto&) { return t >= 0; },
                                              body, std::tuple{steps - 1, last_beams, empty}))
                           .stack();
  return {where(cumsum(cast(equal(tokens, end), int32)) > 0, end, tokens)};
}

Items lower_multinomial(const SourceNode& node) {
  const Value sizes = stack({dim(node.input(0), 0), ensure_shape(node.input(1), {})});
  const Value uniform = node.add("RandomUniform", {sizes}, {{"dtype", float64}})[0].value;
  return {cast(classes_at(node.input(0), uniform), node.dtype("output_dtype"))};
}

// Ties count for the target. One that is out of range, or has a score that is not finite, is not
// in.
Items lower_in_top_k(const SourceNode& node) {
  const Value scores = matrix(node.input(0)), targets = ensure_shape(node.input(1), {unknown});
  const Value is_valid = (targets >= 0) & (targets < dim(scores, 1, targets.dtype()));
  const Value own = gather(scores, where(is_valid, targets, 0), 1, 1);
  const Value better = reduce_sum(cast(scores > expand_dims(own, 1), targets.dtype()), 1);
  return {is_valid & reduce_all(is_finite(scores), 1) & (better < node.input(2))};
}

constexpr Lowering kLowerings[] = {
    {"Addons>GatherTree", lower_gather_tree}, {"BlockLSTM", lower_block_lstm},
    {"BlockLSTMV2", lower_block_lstm},        {"GRUBlockCell", lower_gru_cell},
    {"GatherTree", lower_gather_tree},        {"InTopKV2", lower_in_top_k},
    {"LSTMBlockCell", lower_lstm_cell},       {"Multinomial", lower_multinomial},
};

}  // namespace

Lowerings sequence_lowerings() { return kLowerings; }

}  // namespace runnel::internal
