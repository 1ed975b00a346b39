#include "runnel/runtime/session.h"

#include <algorithm>
#include <tuple>

#include "runnel/core/access.h"
#include "runnel/core/catching.h"
#include "runnel/core/interruption.h"
#include "runnel/platform/denormals.h"
#include "runnel/platform/fork.h"
#include "runnel/platform/machine.h"
#include "runnel/runtime/exchange.h"
#include "runnel/runtime/executor.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/profiling.h"
#include "runnel/runtime/session_state.h"

namespace runnel {
namespace {

using internal::Allocator;
using internal::Plan;
using internal::Request;

constexpr int kMostThreads = 1024;
// A server's clients can ask for endless combinations of outputs.
constexpr size_t kMostPlans = 256;

// Equal for requests that can share a plan.
std::vector<int> key_of(const Request& request) {
  std::vector<int> key = {static_cast<int>(request.feeds.size()),
                          static_cast<int>(request.fetches.size())};
  for (const auto& [value, type] : request.feeds) {
    key.insert(key.end(), {value.node->id, value.index, type.shape.rank()});
  }
  for (const Output fetch : request.fetches) key.insert(key.end(), {fetch.node->id, fetch.index});
  for (const Node* target : request.targets) key.push_back(target->id);
  return key;
}

// Threads beyond the cores would only wait for each other, and results do not depend on the number.
int threads_to_use(int asked) {
  const int cores = internal::available_cores();
  return asked > 0 ? std::min(asked, cores) : cores;
}

}  // namespace

Session::State::State(const Graph& graph, const SessionOptions& options)
    : graph_(graph),
      passes_(options.passes),
      stops_at_nan_(options.stop_at_nan),
      fork_generation_(internal::fork_generation()),
      threads_(std::make_unique<internal::ThreadPool>(threads_to_use(options.threads))),
      resources_(Access::resources(
          [&graph](const Warning& warning) { Access::state(graph).warnings.report(warning); })) {
  if (options.profiler == nullptr) return;
  internal::attach_profiler(resources_, *options.profiler);
  passes_.overlap_loops = false;  // Loops side by side would count each other's memory.
}

bool Session::State::adopt_after_fork() {
  const int generation = internal::fork_generation();
  if (fork_generation_ == generation) return true;
  const std::lock_guard guard(adoption_mutex_);
  if (fork_generation_ == generation) return true;
  if (users_ > 0) return false;
  // The old pool is leaked, as it would wait for ever to join threads that only the parent has.
  auto pool = std::make_unique<internal::ThreadPool>(threads_->size());
  std::ignore = std::exchange(threads_, std::move(pool)).release();
  fork_generation_ = generation;
  return true;
}

Session::State::Use::Use(State& state) : state_(state) {
  if (!state.adopt_after_fork()) {
    fail_with(
        absl::StatusCode::kFailedPrecondition,
        "This Session cannot be used in a forked child, as it was running, or had started "
        "queue runners, at the fork.\n  Fix: make a new Session in the child, or fork first.");
  }
  ++state.users_;
}

Results Session::State::run(const Values& fetches, const std::vector<Feed>& feeds,
                            const RunOptions& options) {
  if (options.max_bytes < 0)
    fail("max_bytes must not be negative, but is ", options.max_bytes, ".");
  const Use use(*this);
  const internal::Interruption interruption(options.timeout, options.is_cancelled);
  const Device planning_device = Access::device(
      nullptr, threads_.get(), options.timeout || options.is_cancelled ? &interruption : nullptr);
  std::vector<Tensor> tensors;
  const std::shared_ptr<CachedPlan> cached =
      plan_for(internal::make_request(graph_, fetches, feeds, tensors), planning_device);
  const Plan& plan = cached->plan;

  // A failed run drops its slots and its allocator, with whatever they hold.
  Allocator::Handle allocator = allocators_.take(Allocator::create);
  std::vector<Tensor> slots = cached->slots.take([&] { return plan.first_slots; });
  allocator->begin_run(options.max_bytes);
  const Device device = Access::with_allocator(planning_device, allocator.get());
  device.stop_if_interrupted();
  for (size_t i = 0; i < tensors.size(); ++i) slots[plan.feeds[i]] = std::move(tensors[i]);
  {
    const internal::FlushDenormals flush;
    internal::execute(plan.steps, slots.data(), device);
  }
  tensors.clear();
  for (const auto& [slot, is_last_use] : plan.fetches) {
    tensors.push_back(Access::is_borrowed(slots[slot]) ? device.copy(slots[slot]) : slots[slot]);
    if (is_last_use) Access::reset(slots[slot]);
  }
  for (const int slot : plan.feeds) Access::reset(slots[slot]);
  const Allocator::Usage usage = allocator->usage();
  cached->slots.give_back(std::move(slots));
  allocators_.give_back(std::move(allocator));
  return {internal::assemble(fetches, tensors), usage.peak_bytes, usage.allocated_bytes};
}

std::shared_ptr<const Plan> Session::State::plan_for(const Value& operation) {
  Request request;
  for (const Output part : operation.parts()) request.targets.push_back(part.node);
  const std::shared_ptr<CachedPlan> cached =
      plan_for(request, Access::device(nullptr, threads_.get()));
  return {cached, &cached->plan};
}

void Session::State::repeat(const Plan& plan, const std::function<bool()>& is_cancelled) {
  const internal::Interruption interruption({}, is_cancelled);
  const Allocator::Handle allocator = Allocator::create();
  const Device device = Access::device(allocator.get(), threads_.get(), &interruption);
  std::vector<Tensor> slots = plan.first_slots;
  const internal::FlushDenormals flush;
  while (true) internal::execute(plan.steps, slots.data(), device);
}

Plan Session::State::make_plan(const Request& request, const Device& device) {
  device.stop_if_interrupted();
  std::unique_ptr<Graph> program = internal::extract_program(graph_, request);
  if (stops_at_nan_) program = internal::with_nan_checks(*program);
  return internal::compile(internal::optimize(std::move(program), passes_, {device, &resources_}),
                           resources_, passes_);
}

std::shared_ptr<Session::State::CachedPlan> Session::State::plan_for(const Request& request,
                                                                     const Device& device) {
  std::vector<int> key = key_of(request);
  {
    const std::lock_guard guard(plans_mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) {
      found->second->last_use = ++plan_uses_;
      return found->second;
    }
  }
  const auto made = std::make_shared<CachedPlan>();
  try {
    made->plan = make_plan(request, device);
  } catch (const std::bad_alloc&) {
    Allocator::shrink_all();  // Free lists may hold what the plan needs.
    made->plan = make_plan(request, device);
  }
  const std::lock_guard guard(plans_mutex_);
  if (plans_.size() >= kMostPlans) {
    plans_.erase(std::min_element(plans_.begin(), plans_.end(), [](const auto& a, const auto& b) {
      return a.second->last_use < b.second->last_use;
    }));
  }
  made->last_use = ++plan_uses_;
  return plans_.try_emplace(std::move(key), made).first->second;
}

// Inline, this makes GCC 12 report uninitialised memory in the callers that use -Wall.
Feed::Feed(Value value, Tensor tensor) : value(std::move(value)), data(std::move(tensor)) {}

Feed::Feed(const Value& value, const Value& not_data, SourceLine line) {
  throw Error(absl::InvalidArgumentError(to_string(
                  "The value of a feed cannot be a graph's value, but ", not_data, " is fed to ",
                  value, ".\n  Fix: fetch it with a run of its own and feed the result, or build ",
                  "the model on it in place of the placeholder.")))
      .at("a feed", line);
}

const Data& Results::operator[](size_t fetch) const {
  if (fetch >= size()) fail("There is no result ", fetch, ": the run had ", size(), " fetches.");
  return data_[fetch];
}

Session::Session(const Graph& graph, SessionOptions options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail("threads must be in [0, ", kMostThreads, "], but is ", options.threads, ".");
  }
  state_ = std::make_unique<State>(graph, options);
}

Session::~Session() {
  if (!state_->adopt_after_fork()) std::ignore = state_.release();
}

absl::StatusOr<Results> Session::run(const Values& fetches, const std::vector<Feed>& feeds,
                                     const RunOptions& options) {
  return internal::catching<absl::StatusOr<Results>>(
      [&] { return state_->run(fetches, feeds, options); }, absl::StatusCode::kInternal);
}

const Graph& Session::graph() const { return state_->graph(); }

}  // namespace runnel
