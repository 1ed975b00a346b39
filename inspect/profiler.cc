#include "runnel/inspect/profiler.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/core/block.h"
#include "runnel/core/resources.h"
#include "runnel/inspect/format_bytes.h"
#include "runnel/ops/support/traits.h"
#include "runnel/platform/printable.h"
#include "runnel/runtime/profiling.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostNodesPrinted = 10;
constexpr size_t kIndentOfMembers = 43;

double microseconds(Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

using internal::json_string;

void add_members(std::span<Node* const> nodes, std::vector<OpCost::Member>& members) {
  for (const Node* node : nodes) {
    if (!node->inputs.empty())
      members.push_back({std::string(node->op->name), node->name, node->line});
    if (internal::role_of(*node) == internal::Role::loop) continue;  // It has entries of its own.
    for (const Block* block : node->blocks) add_members(block->nodes, members);
  }
}

// The ops of a fused node, a line of them for each source line.
void print_members(std::ostream& out, const OpCost& cost) {
  std::vector<std::pair<std::string, std::vector<std::string>>> lines;
  for (const OpCost::Member& member : cost.members) {
    const std::string place = member.line ? to_string(member.line, ": ") : "";
    auto line = std::find_if(lines.begin(), lines.end(),
                             [&](const auto& old) { return old.first == place; });
    auto& ops = (line != lines.end() ? *line : lines.emplace_back(place, 0)).second;
    if (std::find(ops.begin(), ops.end(), member.op) == ops.end()) ops.push_back(member.op);
  }
  for (const auto& [place, ops] : lines) {
    out << std::string(kIndentOfMembers, ' ')
        << internal::printable(place + absl::StrJoin(ops, ", ")) << '\n';
  }
}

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
  int entry_of(const Node& node, std::span<Node* const> members) {
    OpCost cost = {members.empty() ? std::string(node.op->name) : "Fused", node.name, node.line};
    add_members(members, cost.members);
    std::string key = node.label();
    for (const OpCost::Member& member : cost.members) key += member.node;
    const std::lock_guard guard(mutex_);
    const auto [found, is_new] = entries_.try_emplace(std::move(key), costs_.size());
    if (is_new) costs_.push_back(std::move(cost));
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
    for (OpCost& cost : costs_) cost = {cost.op, cost.node, cost.line, 0, 0, 0, cost.members};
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
  std::map<std::string, int> entries_;  // Positions in `costs_`, by their nodes' names.
  std::vector<OpCost> costs_;
  std::map<std::thread::id, std::vector<Event>> events_;
};

namespace {

struct AttachedProfiler {
  Measurements* measurements = nullptr;
};

Measurements*& attached_to(Resources& resources) {
  return resources.get<AttachedProfiler>("profiler").measurements;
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

ProfileEntry profile_entry(Resources& resources, const Node& node, std::span<Node* const> members) {
  Measurements* const measurements = attached_to(resources);
  return {measurements, measurements != nullptr ? measurements->entry_of(node, members) : 0};
}

Measurement::Measurement(ProfileEntry entry, const Device& device)
    : entry_(entry), device_(device) {
  if (!entry) return;
  bytes_before_ = allocated_so_far(device);
  start_ = Clock::now();
}

Measurement::~Measurement() {
  if (!entry_ || std::uncaught_exceptions() > 0) return;
  const Clock::time_point end = Clock::now();
  entry_.measurements->record(entry_.index, start_, end, allocated_so_far(device_) - bytes_before_);
}

Kernel profiled(Kernel kernel, const Node& node, Resources& resources) {
  const ProfileEntry entry = profile_entry(resources, node);
  if (!entry) return kernel;
  return [entry, kernel = std::move(kernel)](KernelContext& context) {
    const Measurement measurement(entry, context.device());
    kernel(context);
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
    print_members(out, cost);
  }
  return out;
}

}  // namespace runnel
