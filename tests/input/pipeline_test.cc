#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <numeric>
#include <thread>

#include "runnel/runnel.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using absl::StatusCode;
using Numbers = std::vector<int32_t>;
using namespace std::chrono_literals;

std::string this_line(int number = __builtin_LINE()) {
  return to_string("pipeline_test.cc:", number);
}

Numbers sorted(Numbers numbers) {
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

// Each number below `end`, `times` in a row.
Numbers each_below(int end, int times = 1) {
  Numbers numbers;
  for (int i = 0; i < end; ++i) numbers.insert(numbers.end(), times, i);
  return numbers;
}

struct Drained {
  Numbers numbers;
  absl::Status end;
};

// Fetches until that fails, with a pause after each run.
Drained drain(Session& session, const Value& value, std::chrono::microseconds pause = 0us) {
  Drained drained;
  absl::StatusOr<Results> got;
  while ((got = session.run(value)).ok()) {
    for (const int32_t number : (*got)[0].values<int32_t>()) drained.numbers.push_back(number);
    std::this_thread::sleep_for(pause);
  }
  drained.end = got.status();
  return drained;
}

class Input : public WithScratch {
 protected:
  // A file with a header, and then the numbers in [first, last).
  std::string numbers_file(int first, int last) const {
    std::string text = "number\n";
    for (int i = first; i < last; ++i) text += std::to_string(i) + '\n';
    return write(to_string(first, '-', last, ".csv"), text);
  }
  Value read_number(const Texts& paths, const ProducerOptions& options = {}) {
    const Queue files = string_input_producer(graph, paths, options);
    return decode_csv(TextLineReader(graph, {.skip_header_lines = 1}).read(files).value, {0})[0];
  }
  void start() {
    ASSERT_TRUE(session.run(local_variables_initializer(graph)).ok());
    start_queue_runners(session, coordinator);
  }
  absl::Status first_error(const Value& value) {
    start();
    return drain(session, value).end;
  }

  Graph graph;
  Session session = Session(graph);
  Coordinator coordinator;
};

TEST_F(Input, FiveRowsForTwoEpochsAreTenRows) {
  const Value number = read_number({numbers_file(0, 5)}, {.num_epochs = 2});
  const Value rows = batch({number}, 2)[0];
  EXPECT_EQ(rows.shape(), Shape{2});
  start();
  const Drained got = drain(session, rows);
  EXPECT_EQ(got.numbers, Numbers({0, 1, 2, 3, 4, 0, 1, 2, 3, 4}));
  EXPECT_TRUE(is_error(got.end, StatusCode::kOutOfRange, {"batch/fifo_queue", "is closed"}));
  EXPECT_FALSE(coordinator.should_stop());
  EXPECT_TRUE(coordinator.join().ok());
}

TEST_F(Input, EveryRowArrivesOnceAnEpochWithManyThreads) {
  const Texts paths = {numbers_file(0, 300), numbers_file(300, 300), numbers_file(300, 301),
                       numbers_file(301, 1000)};
  const Value shuffled = shuffle_batch({read_number(paths, {.num_epochs = 3})}, 7,
                                       {.capacity = 52,
                                        .min_after_dequeue = 50,
                                        .num_threads = 4,
                                        .allow_smaller_final_batch = true})[0];
  const Queue files = string_input_producer(graph, paths, {.num_epochs = 3});
  const Value lines = TextLineReader(graph, {.skip_header_lines = 1}).read_up_to(files, 64).value;
  const Value in_blocks =
      batch(decode_csv(lines, {0}), 70,
            {.num_threads = 3, .enqueue_many = true, .allow_smaller_final_batch = true})[0];
  start();
  EXPECT_EQ(sorted(drain(session, shuffled).numbers), each_below(1000, 3));
  EXPECT_EQ(sorted(drain(session, in_blocks).numbers), each_below(1000, 3));
  EXPECT_TRUE(coordinator.join().ok());
}

TEST_F(Input, ASeedGivesTheSameBatchesWhateverTheTiming) {
  const Texts paths = {numbers_file(0, 100), numbers_file(100, 200), numbers_file(200, 300)};
  const auto pipeline = [&](int64_t seed) {
    return shuffle_batch({read_number(paths, {.num_epochs = 2, .seed = 1})}, 10,
                         {.capacity = 400, .min_after_dequeue = 20, .seed = seed})[0];
  };
  const Value eager = pipeline(5), slow = pipeline(5), other = pipeline(6);
  start();
  const Numbers order = drain(session, eager).numbers;
  EXPECT_EQ(sorted(order), each_below(300, 2));
  EXPECT_EQ(drain(session, slow, 500us).numbers, order);
  EXPECT_NE(drain(session, other).numbers, order);
}

TEST_F(Input, AProducerShufflesEachEpochAfresh) {
  const Value rows = input_producer(graph, each_below(20), {.num_epochs = 2}).dequeue_many(20)[0];
  start();
  const Numbers both = drain(session, rows).numbers;
  ASSERT_EQ(both.size(), 40);
  const Numbers first(both.begin(), both.begin() + 20), second(both.begin() + 20, both.end());
  EXPECT_EQ(sorted(first), each_below(20));
  EXPECT_EQ(sorted(second), each_below(20));
  EXPECT_NE(first, second);
}

TEST_F(Input, BatchesArePaddedOrSparse) {
  const Value length =
      input_producer(graph, {1, 3, 2}, {.num_epochs = 1, .shuffle = false}).dequeue()[0];
  const Value dense = range(length) + 1;
  const Value sparse =
      sparse_tensor(expand_dims(range(cast(length, int64)), 1), dense, Tensor({int64_t{4}}));
  const Values batches =
      batch({dense, sparse}, 2, {.dynamic_pad = true, .allow_smaller_final_batch = true});
  start();
  const Results first = session.run(batches).value();
  EXPECT_EQ(first[0].tensor(), Tensor({{1, 0, 0}, {1, 2, 3}}));
  EXPECT_EQ(first[1].sparse().to_dense(), Tensor({{1, 0, 0, 0}, {1, 2, 3, 0}}));
  EXPECT_EQ(session.run(batches).value()[0].tensor(), Tensor({1, 2}).reshaped({1, 2}));
}

TEST_F(Input, LinesAreThoseThatTensorFlowReads) {
  const std::string long_line(200'000, 'x');
  const Texts paths = {write("a", "head\r\none\r\n\n" + long_line + "\nt\rwo"),
                       write("b", "head\nend\n\r")};
  const Queue files = string_input_producer(graph, paths, {.num_epochs = 1, .shuffle = false});
  const TextLineReader reader(graph, {.skip_header_lines = 1});
  const auto [key, line] = reader.read(files);
  const auto [keys, lines] = reader.read_up_to(files, 10);
  start();
  const Results one = session.run({key, line}).value();
  EXPECT_EQ(one[0].tensor(), Tensor(paths[0] + ":2"));
  EXPECT_EQ(one[1].tensor(), Tensor("one"));
  EXPECT_EQ(session.run(lines).value()[0].tensor(), Tensor(Texts{"", long_line, "two"}));
  EXPECT_EQ(session.run(keys).value()[0].tensor(), Tensor(Texts{paths[1] + ":2"}));
  EXPECT_TRUE(is_error(session.run(line).status(), StatusCode::kOutOfRange, {"is closed"}));
}

TEST_F(Input, AQuietPipeCanBeInterruptedAndLosesNothing) {
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  const Queue files = string_input_producer(graph, {path("pipe")}, {.num_epochs = 1});
  const Value lines = TextLineReader(graph).read_up_to(files, 2).value;
  start();
  const int pipe = open(path("pipe").c_str(), O_RDWR);
  for (const std::string_view piece : {"a\nb", "c\n"}) {
    EXPECT_TRUE(is_error(session.run(lines, {}, {.timeout = 20ms}).status(),
                         StatusCode::kDeadlineExceeded));
    ASSERT_EQ(::write(pipe, piece.data(), piece.size()), std::ssize(piece));
  }
  EXPECT_EQ(session.run(lines).value()[0].tensor(), Tensor({"a", "bc"}));
  close(pipe);
}

TEST_F(Input, RunnersThatWereNeverStartedAreNamed) {
  const Value number = read_number({numbers_file(0, 5)});
  const auto [rows, line] = std::pair(shuffle_batch({number}, 2)[0], this_line());
  EXPECT_TRUE(
      is_error(session.run(rows).status(), StatusCode::kFailedPrecondition,
               {"Nothing fills RandomShuffleQueue 'shuffle_batch/random_shuffle_queue', built at ",
                line, "has not started", "then call start_queue_runners"}));
  start();
  EXPECT_TRUE(session.run(rows).ok());
}

TEST_F(Input, ARunnerMadeAfterTheStartIsNamed) {
  const Value number = read_number({numbers_file(0, 5)});
  const std::string line = (start_queue_runners(session, coordinator), this_line());
  const Value rows = batch({number}, 2)[0];
  EXPECT_TRUE(is_error(session.run(rows).status(), StatusCode::kFailedPrecondition,
                       {"'batch/fifo_queue'", "made after start_queue_runners", line}));
  start();
  EXPECT_EQ(session.run(rows).value()[0].tensor(), Tensor({0, 1}));
}

TEST_F(Input, AStarvedQueueUpstreamIsNamed) {
  const Value number = read_number({numbers_file(0, 5)});
  const Queue queue = fifo_queue(graph, 4, {int32});
  add_queue_runner(queue, queue.enqueue({number})).create_threads(session, coordinator);
  EXPECT_TRUE(is_error(session.run(queue.dequeue()).status(), StatusCode::kFailedPrecondition,
                       {"Nothing fills FIFOQueue 'input_producer/fifo_queue'"}));
}

TEST_F(Input, AnUninitialisedEpochCounterIsNamed) {
  const Variable weight = graph.variable("weight", 1.F);
  const Value rows = batch({read_number({numbers_file(0, 5)}, {.num_epochs = 1})}, 2)[0];
  ASSERT_EQ(graph.variables().size(), 1);
  ASSERT_EQ(local_variables(graph).size(), 1);
  ASSERT_TRUE(session.run(global_variables_initializer(graph)).ok());
  start_queue_runners(session);
  EXPECT_TRUE(is_error(session.run(rows).status(), StatusCode::kFailedPrecondition,
                       {"Attempting to use uninitialized value input_producer/limit_epochs/epochs",
                        "local_variables_initializer", "pipeline_test.cc"}));

  Session other(graph);
  ASSERT_TRUE(other.run(local_variables_initializer(graph)).ok());
  EXPECT_TRUE(is_error(other.run(weight).status(), StatusCode::kFailedPrecondition));
}

TEST_F(Input, ABadRowReachesTheTrainerAfterTheGoodOnes) {
  const Value rows = batch({read_number({write("bad.csv", "n\n1\n2\n3\nfour\n5\n")})}, 2,
                           {.allow_smaller_final_batch = true})[0];
  start();
  const Drained got = drain(session, rows);
  EXPECT_EQ(got.numbers, Numbers({1, 2}));
  EXPECT_TRUE(
      is_error(got.end, StatusCode::kInvalidArgument, {"not a valid int32: four", "DecodeCSV"}));
  EXPECT_TRUE(coordinator.should_stop());
  EXPECT_TRUE(is_error(coordinator.join(), StatusCode::kInvalidArgument, {"four"}));
}

TEST_F(Input, AMissingFileReachesTheTrainerThroughEveryStage) {
  const Value rows = batch(shuffle_batch({read_number({path("absent.csv")})}, 2), 2)[0];
  EXPECT_TRUE(
      is_error(first_error(rows), StatusCode::kNotFound, {path("absent.csv"), "No such file"}));
}

TEST_F(Input, AFolderIsNoFile) {
  EXPECT_TRUE(is_error(first_error(read_number({path("")})), StatusCode::kFailedPrecondition,
                       {"Is a directory"}));
}

TEST_F(Input, AnEndlessLineIsRefused) {
  std::filesystem::resize_file(write("zeros", ""), 300 << 20);
  EXPECT_TRUE(is_error(first_error(read_number({path("zeros")})), StatusCode::kResourceExhausted,
                       {"Line 1 of " + path("zeros"), "256 MiB"}));
}

TEST_F(Input, ARunnerCannotBeFed) {
  const Value rows = batch({graph.placeholder("x", int32, {})}, 2)[0];
  EXPECT_TRUE(is_error(first_error(rows), StatusCode::kInvalidArgument,
                       {"placeholder tensor 'x'", "runner of FIFOQueue"}));
}

TEST_F(Input, FilesWithNoRowsAreNamed) {
  const Texts empty = {write("empty.csv", ""), numbers_file(0, 0)};
  const Value once = batch({read_number(empty, {.num_epochs = 1, .shuffle = false})}, 2)[0];
  EXPECT_TRUE(
      is_error(first_error(once), StatusCode::kOutOfRange, {"no rows in " + empty[1], "1 other"}));
  Texts mostly_empty(100, empty[0]);
  mostly_empty.push_back(numbers_file(0, 1));
  const Value rare = read_number(mostly_empty, {.num_epochs = 20});
  start();
  EXPECT_EQ(drain(session, rare).numbers.size(), 20);
  const Value endless = batch({read_number(empty)}, 2)[0];
  EXPECT_TRUE(
      is_error(first_error(endless), StatusCode::kFailedPrecondition, {"no rows in", "never end"}));
}

TEST_F(Input, AListThatTurnsOutEmptyIsRefused) {
  const Value list = placeholder_with_default(graph.constant(Texts()), {unknown});
  const Value rows = string_to_number(string_input_producer(graph, list).dequeue()[0], int32);
  EXPECT_TRUE(is_error(first_error(rows), StatusCode::kInvalidArgument, {"its list is empty"}));
}

TEST_F(Input, AStoppedCoordinatorIsNotMistakenForTheEndOfTheData) {
  const Value rows = batch({read_number({numbers_file(0, 5)})}, 2)[0];
  coordinator.request_stop(absl::OutOfRangeError("The end."));
  EXPECT_TRUE(is_error(first_error(rows), StatusCode::kCancelled, {"Coordinator was stopped"}));
  EXPECT_TRUE(coordinator.join().ok());
}

TEST_F(Input, AFeederIsReleasedWhenItsConsumerStops) {
  const Queue source = fifo_queue(graph, 2, {int32}, {.shapes = {{}}});
  const Value enqueue = source.enqueue({7});
  const Value rows = batch(source.dequeue(), 3)[0];
  start();
  std::thread feeder([&] {
    absl::Status status;
    while (status.ok()) status = session.run(enqueue).status();
    EXPECT_TRUE(is_error(status, StatusCode::kAborted, {"is full", "Enough"}));
  });
  EXPECT_EQ(session.run(rows).value()[0].tensor(), Tensor({7, 7, 7}));
  coordinator.request_stop(absl::AbortedError("Enough."));
  feeder.join();
}

TEST_F(Input, ClosingAQueueEndsItsRunnerQuietly) {
  const Queue queue = input_producer(graph, {1, 2});
  const Value number = queue.dequeue()[0];
  start();
  ASSERT_TRUE(session.run({number, queue.close()}).ok());
  EXPECT_TRUE(is_error(drain(session, number).end, StatusCode::kOutOfRange));
  EXPECT_TRUE(coordinator.join().ok());
}

// The threads wait for room, for an element and for a pipe, and one is in an endless loop.
TEST_F(Input, EitherDestructorJoinsTheThreads) {
  const Value rows = batch({read_number({numbers_file(0, 5)})}, 2, {.num_threads = 2})[0];
  const Queue unfed = fifo_queue(graph, 1, {int32}, {.shapes = {{}}});
  unfed.enqueue({1});
  batch(unfed.dequeue(), 1);
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  batch({read_number({path("pipe")})}, 1, {.num_threads = 2});
  batch({while_loop([](Value x) { return x >= 0; }, [](Value x) { return x * x; },
                    graph.constant(1))},
        1);

  for (const bool session_first : {true, false}) {
    auto own_session = std::make_unique<Session>(graph);
    auto own_coordinator = std::make_unique<Coordinator>();
    start_queue_runners(*own_session, *own_coordinator);
    ASSERT_TRUE(own_session->run(rows).ok());
    if (session_first) {
      own_session.reset();
      EXPECT_FALSE(own_coordinator->should_stop());
      EXPECT_TRUE(own_coordinator->join().ok());
    } else {
      own_coordinator.reset();
      EXPECT_TRUE(is_error(drain(*own_session, rows).end, StatusCode::kCancelled, {"destroyed"}));
    }
  }
}

TEST_F(Input, TheGraphMayGrowWhileRunnersWork) {
  const Value rows = batch({read_number({numbers_file(0, 50)})}, 50, {.capacity = 5000})[0];
  start();
  for (int i = 0; i < 30; ++i) {
    EXPECT_EQ(session.run(reduce_sum(rows) + i).value()[0].scalar<int32_t>(), 1225 + i);
  }
}

TEST_F(Input, MistakesAreRefusedAsTheyAreBuilt) {
  const Value x = graph.placeholder("x", int32, {});
  const Value list = graph.placeholder("list", int32, {unknown});
  const Queue queue = fifo_queue(graph, 1, {int32});
  const std::vector<std::pair<std::function<void()>, std::string>> mistakes = {
      {[&] { string_input_producer(graph, Texts()); }, "requires a non-null input tensor"},
      {[&] { string_input_producer(graph, {}); }, "its list is empty"},
      {[&] {
         string_input_producer(graph, {1, 2});
       },
       "Expected strings"},
      {[&] { string_input_producer(graph, "a", {.num_epochs = 0}); }, "num_epochs must be > 0"},
      {[&] { shuffle_batch({x}, 2, {.capacity = 10, .min_after_dequeue = 10}); }, "< capacity 10"},
      {[&] { batch({x}, 0); }, "batch_size must be positive"},
      {[&] { batch({x}, 1, {.num_threads = 0}); }, "num_threads"},
      {[&] { batch({x}, 1, {.enqueue_many = true}); }, "needs a first axis"},
      {[&] { batch({list}, 1); }, "All shapes must be fully defined"},
      {[&] { batch({1}, 1); }, "at least one Value"},
      {[&] {
         cond(
             x > 0, [&] { return batch({x}, 1)[0]; }, [&] { return -list; });
       },
       "inside a while_loop or cond"},
      {[&] { add_queue_runner(queue, {}); }, "at least one operation"},
      {[&] { add_queue_runner(queue, queue.size()); }, "does not enqueue to"},
      {[&] { TextLineReader(graph).read(queue); }, "queue of file names"},
      {[&] { TextLineReader(graph, {.skip_header_lines = -1}); }, "must not be negative"},
      {[&] { Reader(graph, RecordFormat()); }, "needs `open`"}};
  for (const auto& [build, message] : mistakes)
    EXPECT_TRUE(throws(build, {message, "pipeline_test.cc"}));
}

}  // namespace
}  // namespace runnel::testing
