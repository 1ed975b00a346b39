// Compares gather with TensorArray reads in a recurrence, at the user's own sizes.
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <limits>
#include <set>

#include "absl/strings/str_format.h"
#include "bench/compare_reading/plot.h"
#include "bench/recurrence.h"
#include "common/flags.h"
#include "common/status.h"

namespace runnel::bench {
namespace {

constexpr char kSummary[] =
    R"(Runs h = tanh(row(i) + matmul(h, w)) for T steps, with its gradients, for each way to read a row of
tanh(x). Prints the median time of a run, its peak bytes, and whether the gradient warned.)";

constexpr size_t kFewestRuns = 3;
constexpr double kMebibyte = 1 << 20;

struct Options {
  std::set<int> steps = {10, 100, 1000, 10000};
  int batch = 32;
  int width = 64;
  int rows = 0;
  bool forward_only = false;
  bool no_passes = false;
  int threads = 0;
  double seconds = 0.3;
  std::string svg;
};

std::vector<examples::Flag> flags_of(Options& options) {
  constexpr double kMost = std::numeric_limits<int>::max();
  return {
      {"--steps", &options.steps, "the lengths T to try, as a,b,c", 1, kMost},
      {"--batch", &options.batch, "each row is batch x width", 1, kMost},
      {"--width", &options.width, "the size of h", 1, kMost},
      {"--rows", &options.rows, "of x, of which each step reads a random one; 0 is T, in order", 0,
       kMost},
      {"--forward", &options.forward_only, "leave out the gradients"},
      {"--no-passes", &options.no_passes, "run the graph with no optimisation"},
      {"--threads", &options.threads, "0 is one for each core", 0, kMost},
      {"--seconds", &options.seconds, "how long to repeat each case", 0, 3600},
      {"--svg", &options.svg, "a file to plot the costs in, against T"},
  };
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
  Recurrence recurrence(
      work, reader, !options.forward_only,
      {.threads = options.threads, .passes = options.no_passes ? Passes::none() : Passes()});
  const auto run = [&] { return examples::or_throw(recurrence.run()).peak_bytes(); };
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
  plot.title = to_string(options.forward_only ? "Forward only" : "Forward and backward",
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
  try {
    bench::Options options;
    const examples::CommandLine line = examples::parse_flags(
        {"compare_reading", bench::kSummary, "", bench::flags_of(options)}, argc, argv);
    std::cout << line.help;
    if (line.help.empty()) bench::compare(options);
  } catch (const std::exception& error) {
    std::cerr << "compare_reading: " << error.what() << '\n';
    return 1;
  }
}
