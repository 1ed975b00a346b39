#include "runnel/runtime/profiler.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "absl/strings/str_format.h"
#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/core/resources.h"
#include "runnel/runtime/profiling.h"
#include "runnel/core/printable.h"
#include "runnel/runtime/text.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostNodesPrinted = 10;

double microseconds(Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

using internal::json_string;

void add_cost(OpCost& total, const OpCost& cost) {
  total.calls += cost.calls;
  total.seconds += cost.seconds;
  total.allocated_bytes += cost.allocated_bytes;
}

std::vector<OpCost> slowest_first(std::vector<OpCost> costs) {
  std::stable_sort(costs.begin(), costs.end(),
                   [](const OpCost& a, const OpCost& b) { return a.seconds > b.seconds; });
  return costs;
}

void print_row(std::ostream& out, const OpCost& cost, double all_seconds, const std::string& name) {
  out << absl::StrFormat("%10.3f %5.1f%% %10d %10s  %s\n", cost.seconds * 1000,
                         all_seconds > 0 ? 100 * cost.seconds / all_seconds : 0, cost.calls,
                         internal::format_bytes(cost.allocated_bytes), internal::printable(name));
}

}  // namespace

namespace internal {

class Measurements {
 public:
  explicit Measurements(int traced_calls) : traced_calls_(traced_calls) {}

  // A node that is in several plans has one entry.
  int entry_of(const Node& node) {
    const std::lock_guard guard(mutex_);
    const auto [found, is_new] = entries_.try_emplace(node.label(), costs_.size());
    if (is_new) costs_.push_back({std::string(node.op->name), node.name, node.line});
    return found->second;
  }

  void record(int entry, Clock::time_point start, Clock::time_point end, int64_t bytes) {
    const std::lock_guard guard(mutex_);
    OpCost& cost = costs_[entry];
    ++cost.calls;
    cost.seconds += std::chrono::duration<double>(end - start).count();
    cost.allocated_bytes += bytes;

    std::vector<Event>& events = events_[std::this_thread::get_id()];
    if (cost.calls > traced_calls_) entry = kLaterCalls;
    if (entry != kLaterCalls || events.empty() || events.back().entry != kLaterCalls) {
      events.push_back({entry, start, end});
    }
    events.back().end = end;
    events.back().calls += 1;
    events.back().bytes += bytes;
  }

  std::vector<OpCost> costs() {
    const std::lock_guard guard(mutex_);
    std::vector<OpCost> called = costs_;
    std::erase_if(called, [](const OpCost& cost) { return cost.calls == 0; });
    return called;
  }

  std::string trace() {
    const std::lock_guard guard(mutex_);
    Clock::time_point origin = Clock::time_point::max();
    for (const auto& [id, events] : events_) origin = std::min(origin, events[0].start);
    std::string json = R"({"traceEvents": [)";
    const char* separator = "\n";
    int thread = 0;
    for (const auto& [id, events] : events_) {
      ++thread;
      for (const Event& event : events) {
        absl::StrAppendFormat(
            &json, R"(%s{"ph": "X", "pid": 1, "tid": %d, "ts": %.3f, "dur": %.3f, %s})",
            std::exchange(separator, ",\n"), thread, microseconds(event.start - origin),
            microseconds(event.end - event.start), describe(event));
      }
    }
    return json + "\n]}\n";
  }

  void clear() {
    const std::lock_guard guard(mutex_);
    for (OpCost& cost : costs_) cost = {cost.op, cost.node, cost.line};
    events_.clear();
  }

 private:
  static constexpr int kLaterCalls = -1;

  struct Event {
    int entry;
    Clock::time_point start;
    Clock::time_point end;
    int64_t calls = 0;
    int64_t bytes = 0;
  };

  std::string describe(const Event& event) const {
    if (event.entry == kLaterCalls) {
      return absl::StrFormat(R"("name": "Later calls", "args": {"calls": %d, "bytes": %d})",
                             event.calls, event.bytes);
    }
    const OpCost& cost = costs_[event.entry];
    return absl::StrFormat(R"("name": %s, "args": {"node": %s, %s"bytes": %d})",
                           json_string(cost.op), json_string(cost.node),
                           cost.line ? "\"line\": " + json_string(to_string(cost.line)) + ", " : "",
                           event.bytes);
  }

  const int traced_calls_;
  std::mutex mutex_;
  std::map<std::string, int> entries_;  // Positions in `costs_`, by the node's label.
  std::vector<OpCost> costs_;
  std::map<std::thread::id, std::vector<Event>> events_;
};

namespace {

struct Attachment {
  Measurements* measurements = nullptr;
};

Measurements*& attached_to(Resources& resources) {
  return resources.get<Attachment>("profiler").measurements;
}

int64_t allocated_so_far(const Device& device) {
  return Access::allocator(device) != nullptr ? Access::allocator(device)->usage().allocated_bytes
                                              : 0;
}

}  // namespace

Measurements& Access::measurements(const Profiler& profiler) { return *profiler.measurements_; }

void attach_profiler(Resources& resources, Profiler& profiler) {
  attached_to(resources) = &Access::measurements(profiler);
}

Kernel profiled(Kernel kernel, const Node& node, Resources& resources) {
  Measurements* const measurements = attached_to(resources);
  if (measurements == nullptr) return kernel;
  const int entry = measurements->entry_of(node);
  return [measurements, entry, kernel = std::move(kernel)](KernelContext& context) {
    const int64_t bytes_before = allocated_so_far(context.device());
    const Clock::time_point start = Clock::now();
    kernel(context);
    const Clock::time_point end = Clock::now();
    measurements->record(entry, start, end, allocated_so_far(context.device()) - bytes_before);
  };
}

}  // namespace internal

Profiler::Profiler(ProfilerOptions options)
    : measurements_(std::make_unique<internal::Measurements>(options.traced_calls)) {
  if (options.traced_calls < 0) {
    fail("traced_calls must not be negative, but is ", options.traced_calls, ".");
  }
}

Profiler::~Profiler() = default;

std::vector<OpCost> Profiler::by_node() const { return slowest_first(measurements_->costs()); }

std::vector<OpCost> Profiler::by_op() const {
  std::map<std::string, size_t> positions;
  std::vector<OpCost> totals;
  for (const OpCost& cost : measurements_->costs()) {
    const auto [position, is_new] = positions.try_emplace(cost.op, totals.size());
    if (is_new) totals.emplace_back().op = cost.op;
    add_cost(totals[position->second], cost);
  }
  return slowest_first(std::move(totals));
}

std::string Profiler::chrome_trace() const { return measurements_->trace(); }

void Profiler::clear() { measurements_->clear(); }

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  constexpr std::string_view kHeading = "        ms  share      calls  allocated  ";
  const std::vector<OpCost> ops = profiler.by_op();
  OpCost total;
  for (const OpCost& cost : ops) add_cost(total, cost);
  out << kHeading << "op\n";
  for (const OpCost& cost : ops) print_row(out, cost, total.seconds, cost.op);
  print_row(out, total, total.seconds, "(all)");

  std::vector<OpCost> nodes = profiler.by_node();
  nodes.resize(std::min(nodes.size(), kMostNodesPrinted));
  out << '\n' << kHeading << "slowest nodes\n";
  for (const OpCost& cost : nodes) {
    print_row(
        out, cost, total.seconds,
        to_string(cost.op, " \"", cost.node, '"', cost.line ? to_string(", ", cost.line) : ""));
  }
  return out;
}

}  // namespace runnel
