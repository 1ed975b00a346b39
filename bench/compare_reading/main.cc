// Compares gather with TensorArray reads in a recurrence, at the user's own sizes.
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "bench/compare_reading/plot.h"
#include "bench/recurrence.h"

namespace runnel::bench {
namespace {

constexpr const char* kUsage = R"(usage: compare_reading [OPTION...]

Runs h = tanh(row(i) + matmul(h, w)) for T steps, with its gradients, for each way to read a row of
tanh(x). Prints the median time of a run, its peak bytes, and whether the gradient warned.

  --steps T,T,...  The lengths to try. The default is 10,100,1000,10000.
  --batch N        Each row is N x width. The default is 32.
  --width N        The default is 64.
  --rows N         x is a table of N rows, and each step reads a random one. By default it has T.
  --forward        Leaves out the gradients.
  --no-passes      Runs the graph with no optimisation.
  --threads N      The default is one for each core.
  --seconds S      How long to repeat each case. The default is 0.3.
  --svg FILE       Also plots the costs against T.
)";

constexpr size_t kFewestRuns = 3;
constexpr double kMebibyte = 1 << 20;

struct Options {
  std::set<int> steps = {10, 100, 1000, 10000};
  int batch = 32;
  int width = 64;
  int rows = 0;
  bool with_gradients = true;
  SessionOptions session;
  double seconds = 0.3;
  std::string svg;
};

int positive(const std::string& option, const std::string& text) {
  int number = 0;
  if (!absl::SimpleAtoi(text, &number) || number <= 0) {
    fail(option, " takes a positive integer, but got '", text, "'.");
  }
  return number;
}

Options parse(const std::vector<std::string>& words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& option = words[i];
    const auto value = [&]() -> const std::string& {
      if (++i == words.size()) fail(option, " needs a value.");
      return words[i];
    };
    if (option == "--steps") {
      options.steps.clear();
      const std::vector<std::string> lengths = absl::StrSplit(value(), ',');
      for (const std::string& length : lengths) options.steps.insert(positive(option, length));
    } else if (option == "--batch") {
      options.batch = positive(option, value());
    } else if (option == "--width") {
      options.width = positive(option, value());
    } else if (option == "--rows") {
      options.rows = positive(option, value());
    } else if (option == "--forward") {
      options.with_gradients = false;
    } else if (option == "--no-passes") {
      options.session.passes = Passes::none();
    } else if (option == "--threads") {
      options.session.threads = positive(option, value());
    } else if (option == "--seconds") {
      if (!absl::SimpleAtod(value(), &options.seconds) ||
          !(options.seconds >= 0 && options.seconds <= 3600)) {
        fail("--seconds takes a number from 0 to 3600, but got '", words[i], "'.");
      }
    } else if (option == "--svg") {
      options.svg = value();
    } else {
      fail("There is no option '", option, "'. --help lists them.");
    }
  }
  return options;
}

struct Cost {
  double seconds;
  int64_t peak_bytes;
  bool warned;
};

Cost measure(const Options& options, int steps, Reader reader) {
  using Clock = std::chrono::steady_clock;
  const Workload work = {
      options.rows > 0 ? options.rows : steps, steps, {options.batch, options.width}};
  Recurrence recurrence(work, reader, options.with_gradients, options.session);
  const auto run = [&] {
    const absl::StatusOr<Results> results = recurrence.run();
    if (!results.ok()) throw Error(results.status());
    return results->peak_bytes();
  };
  const int64_t peak_bytes = run();  // This also makes the plan.
  std::vector<double> times;
  for (double spent = 0; times.size() < kFewestRuns || spent < options.seconds;) {
    const Clock::time_point start = Clock::now();
    run();
    spent += times.emplace_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return {times[times.size() / 2], peak_bytes, recurrence.warned()};
}

const char* expression(Reader reader) {
  if (reader == Reader::gather_sparse) return "tanh(gather(x, i))";
  if (reader == Reader::gather_dense) return "gather(tanh(x), i)";
  if (reader == Reader::tensor_array) return "unstack(tanh(x)).read(i)";
  return "subscript(tanh(x), {i})";
}

void compare(const Options& options) {
  Plot plot;
  plot.title = to_string(options.with_gradients ? "Forward and backward" : "Forward only",
                         ", with x of shape (", options.rows > 0 ? to_string(options.rows) : "T",
                         ", ", options.batch, ", ", options.width, ")");
  plot.x_label = "T (steps)";
  plot.xs.assign(options.steps.begin(), options.steps.end());
  const size_t count = std::size(kReaders);
  plot.series.resize(count);
  std::vector<std::vector<double>> times(count), peaks(count);

  std::cout << plot.title
            << absl::StrFormat("\n\n%8s  %-14s %-25s %10s %9s %13s  %s\n", "T", "reader", "row(i)",
                               "ms", "us/step", "peak bytes", "warned");
  for (const int steps : options.steps) {
    for (size_t i = 0; i < count; ++i) {
      const auto& [reader, name] = kReaders[i];
      const Cost cost = measure(options, steps, reader);
      std::cout << absl::StrFormat("%8d  %-14s %-25s %10.3f %9.2f %13d  %s\n", steps, name,
                                   expression(reader), cost.seconds * 1e3,
                                   cost.seconds * 1e6 / steps, cost.peak_bytes,
                                   cost.warned ? "yes" : "no")
                << std::flush;
      plot.series[i] =
          to_string(name, ": ", expression(reader), cost.warned ? ", which warns" : "");
      times[i].push_back(std::max(cost.seconds, 1e-9) * 1e3);
      peaks[i].push_back(std::max<double>(cost.peak_bytes, 1) / kMebibyte);
    }
  }
  if (options.svg.empty()) return;
  plot.panels = {{"Time of a run (ms)", times}, {"Peak memory (MiB)", peaks}};
  std::ofstream file(options.svg);
  if (!(file << to_svg(plot) << std::flush)) fail("Cannot write '", options.svg, "'.");
}

}  // namespace
}  // namespace runnel::bench

int main(int argc, char** argv) {
  namespace bench = runnel::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::find(words.begin(), words.end(), "--help") != words.end()) {
    std::cout << bench::kUsage;
    return 0;
  }
  try {
    bench::compare(bench::parse(words));
  } catch (const std::exception& error) {
    std::cerr << "compare_reading: " << error.what() << '\n';
    return 1;
  }
}
