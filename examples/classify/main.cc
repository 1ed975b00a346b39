// Learns to predict one column of a CSV file from the others.
//
// survey.cc reads the file once, for its classes and its columns' means. model.cc builds the input
// pipeline and the model. This file starts the pipeline's threads, trains and tests.
#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "common/progress_bar.h"
#include "confusion.h"
#include "fashion.h"
#include "messages.h"
#include "model.h"
#include "runnel/runnel.h"

namespace classify {
namespace {

namespace rn = runnel;

constexpr int64_t kReports = 4;
constexpr int64_t kMostShuffledBytes = int64_t{1} << 30;

/// A queue mixes only the rows that it holds, so it must hold all of a file that is sorted by
/// class.
int rows_to_shuffle(const Survey& survey, const Options& options) {
  const int64_t all = survey.training.count;
  int64_t rows = std::min<int64_t>(options.min_after_dequeue, all);
  if (!options.is_min_after_dequeue_given) {
    const int64_t most = kMostShuffledBytes / (4 * survey.width() + 4);
    rows = std::min(survey.is_sorted ? all : rows, most);
  }
  if (survey.is_sorted && rows == all) {
    note("The file is in order of class, so all of its rows are held in memory to be shuffled.");
  } else if (survey.is_sorted) {
    note("The file is in order of class, and mixing ", rows, " rows at a time will not undo that. ",
         "Shuffle the file, or set --min-after-dequeue to ", all, ".");
  }
  return static_cast<int>(rows);
}

/// Takes one step, and returns its loss.
float step(rn::Session& session, const Model& model, const Options& options) {
  std::vector<rn::Feed> feeds;
  if (options.feed) {
    // A feed is data, so the batch is fetched first, and both its parts in one run.
    const rn::Results batch = or_throw(session.run({model.batch.features, model.batch.labels}));
    feeds = {{model.inputs.features, batch[0]}, {model.inputs.labels, batch[1]}};
  }
  return or_throw(session.run({model.loss, model.train}, feeds))[0].scalar<float>();
}

void train(rn::Session& session, const Model& model, const Options& options) {
  int64_t done = 0;
  for (int64_t report = 1; report <= kReports; ++report) {
    const int64_t steps = options.steps * report / kReports - done;
    if (steps == 0) continue;
    done += steps;
    const std::string title = rn::to_string("Step ", done, " of ", options.steps);
    double loss = 0;
    int64_t taken = 0;
    for (examples::ProgressBar bar(title, steps); taken < steps;) {
      loss += step(session, model, options);
      if (!std::isfinite(loss)) rn::fail("Training diverged. Lower --learning-rate.");
      ++taken;
      bar.update(taken, loss / taken);
    }
    std::printf("%s: loss %.3f\n", title.c_str(), loss / steps);
  }
}

void test(rn::Session& session, const Model& model, const Survey& survey, const char* subject) {
  ConfusionMatrix confusion(survey.classes);
  int64_t rows = 0;
  double loss = 0;
  while (true) {
    const absl::StatusOr<rn::Results> next =
        session.run({model.test_labels, model.test_predictions, model.test_loss});
    if (absl::IsOutOfRange(next.status())) break;
    const rn::Results results = or_throw(next);
    const std::span<const int32_t> labels = results[0].values<int32_t>();
    const std::span<const int32_t> predictions = results[1].values<int32_t>();
    for (size_t i = 0; i < labels.size(); ++i) confusion.add(labels[i], predictions[i]);
    rows += std::ssize(labels);
    loss += results[2].scalar<float>();
  }
  std::printf("%s accuracy: %.1f%% (%" PRId64 " of %" PRId64 "), loss %.3f\n\n", subject,
              100.0 * confusion.correct() / rows, confusion.correct(), rows, loss / rows);
  std::printf("Confusion matrix, with a line for each true class and a column for each guess:\n%s",
              confusion.table().c_str());
}

void learn_and_test(Options options) {
  if (options.file.empty()) use_fashion_mnist(options);
  const Survey survey = survey_files(options);
  options.min_after_dequeue = rows_to_shuffle(survey, options);
  const bool has_held_out = survey.held_out.count > 0;
  if (!has_held_out) note("No row is held out, so the test is on the training rows.");
  std::printf("Rows: %" PRId64 " to train on, %" PRId64 " held out. Features: %zu. Classes: %d.\n",
              survey.training.count, survey.held_out.count,
              survey.numbers.size() + survey.categories.size(), survey.classes.size());

  rn::Graph graph;
  const Model model =
      build_model(graph, survey, has_held_out ? survey.held_out : survey.training, options);
  rn::Session session(graph, {.threads = options.threads});
  or_throw(session.run(
      {rn::global_variables_initializer(graph), rn::local_variables_initializer(graph)}));

  // Only now that the pipeline is built. The coordinator joins its threads however this ends.
  rn::Coordinator coordinator;
  rn::start_queue_runners(session, coordinator);
  train(session, model, options);
  test(session, model, survey, has_held_out ? "Held-out" : "Training");
  or_throw(coordinator.join());
}

}  // namespace
}  // namespace classify

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Keeps lines in step with the progress bar's.
  try {
    const classify::Options options = classify::parse_options(argc, argv);
    if (!options.help.empty()) {
      std::fputs(options.help.c_str(), stdout);
    } else {
      classify::learn_and_test(options);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    classify::print_message(std::string(error.what()) + "\nSee classify --help.");
    return 2;
  } catch (const std::exception& error) {
    classify::print_message(error.what());
    return 1;
  }
}
