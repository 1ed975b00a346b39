// Variables, optimizers, cells and input pipelines, as release 0.1.0 has them.
#include <fstream>
#include <memory>

#include "expect.h"
#include "runnel/control_flow/rnn.h"
#include "runnel/ops/cells.h"
#include "runnel/ops/clipping.h"
#include "runnel/ops/initializers.h"
#include "runnel/ops/optimizers.h"
#include "runnel/ops/queues.h"
#include "runnel/ops/readers.h"
#include "runnel/ops/variables.h"
#include "runnel/runnel.h"
#include "runnel/runtime/input.h"
#include "runnel/runtime/queue_runner.h"

namespace {

class SignDescent : public rn::Optimizer {
 public:
  SignDescent() : Optimizer("SignDescent", 0.25) {}

 private:
  rn::Value update(const rn::Variable& variable, const rn::Value& gradient,
                   const rn::Value& rate) override {
    const rn::Value step = rn::assign(add_slot(variable, "step"), rate * rn::sign(gradient));
    return rn::assign_sub(variable, step);
  }
};

// Takes one step down the square of a variable that starts at 1.
void expect_step(rn::Optimizer&& optimizer, double wanted) {
  rn::Graph graph;
  const rn::Variable w = graph.variable("w", {1}, rn::ones_initializer());
  const rn::Variable steps = graph.variable("steps", 0, {rn::int64, false});
  const rn::Value train = optimizer.minimize(rn::reduce_sum(w * w), {.global_step = steps});
  rn::Session session(graph);
  run(session, rn::global_variables_initializer(graph));
  run(session, train);
  expect_near(run(session, w)[0].tensor(), {wanted});
  expect_near(run(session, steps)[0].tensor(), {1});
}

void optimizers() {
  expect_step(rn::GradientDescentOptimizer(0.1), 0.8);
  expect_step(rn::MomentumOptimizer(0.1, {.momentum = 0.5, .use_nesterov = true}), 0.7);
  expect_step(rn::AdagradOptimizer(0.1, {12}), 0.95);
  expect_step(rn::RMSPropOptimizer(0.1, {.decay = 0}), 0.9);
  expect_step(rn::AdamOptimizer(0.1, {0.8, 0.9, 1e-7}), 0.9);
  expect_step(rn::LazyAdamOptimizer(0.1), 0.9);
  expect_step(SignDescent(), 0.75);

  rn::Graph graph;
  const rn::Variable w = graph.variable("w", {2}, rn::constant_initializer({3.f, 4.f}));
  rn::GradientDescentOptimizer descent(1);
  const auto [gradient, variable] = descent.compute_gradients(rn::l2_loss(w))[0];
  const auto [clipped, norm] = rn::clip_by_global_norm(gradient, 1);
  const rn::Value train = descent.apply_gradients({{clipped[0], variable}});
  rn::Session session(graph);
  run(session, rn::global_variables_initializer(graph));
  expect_near(run(session, {norm, train})[0].tensor(), {5});
  run(session, rn::scatter_add(w, {1}, {1.f}));
  expect_near(run(session, w)[0].tensor(), {2.4, 4.2});
}

class SummingCell : public rn::RNNCell {
 public:
  SummingCell() : RNNCell("summing") {}
  std::vector<int64_t> state_size() const override { return {1}; }
  int64_t output_size() const override { return 1; }

 protected:
  void build(const rn::Shape& input_shape) override {
    weight_ = add_variable("weight", {input_shape.dim(-1), 1}, rn::ones_initializer());
  }
  Step call(const rn::Value& inputs, const State& state) override {
    const rn::Value sum = state[0] + rn::matmul(inputs, weight_);
    return {sum, {sum}};
  }

 private:
  rn::Variable weight_;
};

void cells() {
  rn::Graph graph;
  graph.set_random_seed(1);
  const rn::Value x = graph.constant({{{1.f}, {2.f}, {3.f}}});
  SummingCell forward;
  SummingCell backward;
  const rn::BidirectionalRNNResult both = rn::bidirectional_dynamic_rnn(
      forward, backward, x, {.sequence_length = graph.constant({2}), .scope = "sums"});
  rn::MultiRNNCell layers(
      {std::make_shared<rn::LSTMCell>(4, rn::LSTMOptions{.use_peepholes = true, .num_proj = 2}),
       std::make_shared<rn::ResidualWrapper>(std::make_shared<rn::GRUCell>(2)),
       std::make_shared<rn::DropoutWrapper>(
           std::make_shared<rn::BasicRNNCell>(
               3, rn::CellOptions{[](const rn::Value& v) { return rn::sigmoid(v * 0); },
                                  rn::glorot_normal(1)}),
           rn::DropoutOptions{0})});
  const auto [outputs, state] = rn::dynamic_rnn(layers, x, {.swap_memory = true});
  expect(outputs.shape() == rn::Shape{1, 3, 3} && state.size() == 4);

  rn::Session session(graph);
  run(session, rn::global_variables_initializer(graph));
  expect_near(run(session, both.forward.outputs)[0].tensor(), {1, 3, 0});
  expect_near(run(session, both.backward.outputs)[0].tensor(), {3, 2, 0});
  expect_near(run(session, state[3])[0].tensor(), {0.5, 0.5, 0.5});
}

// A file with one record: the length of its name.
class NameLength : public rn::RecordFile {
 public:
  explicit NameLength(const std::string& path) : length_(static_cast<int32_t>(path.size())) {}
  int64_t read(const rn::Device& device, int64_t, std::span<rn::Tensor> fields) override {
    if (length_ == 0) return 0;
    fields[0] = device.allocate(rn::int32, {1});
    *fields[0].mutable_data<int32_t>() = length_;
    length_ = 0;
    return 1;
  }

 private:
  int32_t length_;
};

void pipelines() {
  std::ofstream("numbers.txt") << "number\n1\n2\n3\n";
  rn::Graph graph;
  const rn::ProducerOptions once = {.num_epochs = 1, .shuffle = false};
  const rn::TextLineReader lines(graph, {.skip_header_lines = 1});
  const rn::Value number = rn::string_to_number(
      lines.read(rn::string_input_producer(graph, {"numbers.txt"}, once)).value);
  const rn::Value batch = rn::batch({number}, 4, {.allow_smaller_final_batch = true})[0];
  const rn::Reader lengths(
      graph, {.name = "NameLength", .dtypes = {rn::int32}, .open = [](const std::string& path) {
                return std::make_unique<NameLength>(path);
              }});
  const rn::Value length = lengths.read(rn::string_input_producer(graph, {"four"}, once))[0];
  const rn::Queue sevens = rn::fifo_queue(graph, 2, {rn::int32}, {.shapes = {rn::Shape()}});
  rn::add_queue_runner(sevens, sevens.enqueue({7}));
  const rn::Value shuffled =
      rn::shuffle_batch(sevens.dequeue(), 2, {.min_after_dequeue = 3, .seed = 1})[0];

  rn::Session session(graph);
  run(session, rn::local_variables_initializer(graph));
  rn::Coordinator coordinator;
  rn::start_queue_runners(session, coordinator);
  expect_near(run(session, batch)[0].tensor(), {1, 2, 3});
  expect(absl::IsOutOfRange(session.run(batch).status()));
  expect_near(run(session, length)[0].tensor(), {4});
  expect_near(run(session, shuffled)[0].tensor(), {7, 7});
  coordinator.request_stop();
  expect(coordinator.should_stop() && coordinator.join().ok());
}

}  // namespace

int main() {
  optimizers();
  cells();
  pipelines();
}
