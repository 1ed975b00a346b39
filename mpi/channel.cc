#include "runnel/mpi/channel.h"

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <thread>

#include "absl/strings/str_join.h"
#include "runnel/platform/machine.h"

namespace runnel::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// MPI counts in ints.
constexpr int64_t kLargestMessage = 1 << 30;

// Open MPI's mpirun sets the first of these, and other launchers one of the rest.
bool was_launched() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

// A launcher that belongs to another MPI starts copies that each find themselves alone.
void require_size_of_launcher(int size) {
  // The innermost launcher first: mpirun may itself run under Slurm.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* launched = std::getenv(name);
    if (launched == nullptr) continue;
    if (std::to_string(size) == launched) return;
    fail_with(absl::StatusCode::kFailedPrecondition, "The launcher started ", launched, " ranks (",
              name, "), but MPI sees ", size, ". Use the mpirun of the MPI that ",
              "this program was built with. If each copy is meant to work alone, unset ", name,
              ".");
  }
}

// How many ranks may run on some core that this one may, itself included.
int count_rivals(MPI_Comm ranks) {
  MPI_Comm machine;
  MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int count = 0;
  MPI_Comm_size(machine, &count);
#ifdef __linux__
  cpu_set_t mine = {};
  sched_getaffinity(0, sizeof(mine), &mine);
  std::vector<cpu_set_t> all(count);
  MPI_Allgather(&mine, sizeof(mine), MPI_BYTE, all.data(), sizeof(mine), MPI_BYTE, machine);
  for (cpu_set_t& cores : all) {
    CPU_AND(&cores, &cores, &mine);
    if (CPU_COUNT(&cores) == 0) --count;
  }
#endif
  MPI_Comm_free(&machine);
  return std::max(count, 1);
}

MPI_Datatype mpi_type_of(DType dtype) {
  if (is_float(dtype)) return dtype == float32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == int32 ? MPI_INT32_T : MPI_INT64_T;
}

// Calls `action(first, count)` on pieces of at most `most` that cover [0, total).
void in_pieces(int64_t total, int64_t most, absl::FunctionRef<void(int64_t, int)> action) {
  for (int64_t first = 0; first < total; first += most) {
    action(first, static_cast<int>(std::min(most, total - first)));
  }
}

struct Transfer {
  static constexpr int kEveryRank = -1;

  bool is_done() {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  int peer = kEveryRank;
  MPI_Request request = MPI_REQUEST_NULL;
};

// Such as "rank 1" or "ranks 1, 3".
std::string awaited(std::vector<Transfer>& transfers) {
  std::set<int> ranks;
  for (Transfer& transfer : transfers) {
    if (transfer.peer != Transfer::kEveryRank && !transfer.is_done()) ranks.insert(transfer.peer);
  }
  if (ranks.empty()) return "the other ranks";
  return (ranks.size() == 1 ? "rank " : "ranks ") + absl::StrJoin(ranks, ", ");
}

}  // namespace

struct Channel::Link {
  MPI_Request* start(int peer = Transfer::kEveryRank) {
    transfers.push_back({.peer = peer});
    return &transfers.back().request;
  }

  // A private copy of MPI_COMM_WORLD, on which any error of MPI's own ends the job.
  MPI_Comm ranks = MPI_COMM_NULL;
  bool has_initialized = false;
  std::vector<Transfer> transfers;
  // What those read and write. MPI cannot cancel them, so an interrupted wait leaves these alive.
  std::vector<Tensor> buffers;
};

Channel::Channel(const WorldOptions& options)
    : options_(options), threads_(internal::available_cores()), link_(std::make_unique<Link>()) {
  if (options.max_message_bytes < 8 || options.max_message_bytes > kLargestMessage) {
    fail("max_message_bytes must be in [8, ", kLargestMessage, "], but is ",
         options.max_message_bytes, ".");
  }
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized != 0) {
    fail_with(absl::StatusCode::kFailedPrecondition, "MPI has ended, and cannot start twice in ",
              "one process. Make one mpi::World in main, and keep it to the end.");
  }
  if (initialized == 0) {
    if (!was_launched()) {
      require_size_of_launcher(1);
      return;
    }
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    link_->has_initialized = true;
  }
  MPI_Comm_dup(MPI_COMM_WORLD, &link_->ranks);
  MPI_Comm_set_errhandler(link_->ranks, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(link_->ranks, &rank_);
  MPI_Comm_size(link_->ranks, &size_);
  require_size_of_launcher(size_);
  MPI_Allreduce(MPI_IN_PLACE, &options_.max_message_bytes, 1, MPI_INT64_T, MPI_MIN, link_->ranks);
  threads_ = std::max(threads_ / count_rivals(link_->ranks), 1);
}

Channel::~Channel() = default;

void Channel::before_finalize(std::function<void()> action) {
  if (link_->ranks == MPI_COMM_NULL) return;
  // MPI_Finalize first deletes the attributes of MPI_COMM_SELF, while MPI still works.
  const auto run = [](MPI_Comm, int, void* attribute, void*) {
    const std::unique_ptr<std::function<void()>> owned(
        static_cast<std::function<void()>*>(attribute));
    (*owned)();
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, new std::function<void()>(std::move(action)));
  MPI_Comm_free_keyval(&key);
}

void Channel::finalize() {
  if (link_->ranks != MPI_COMM_NULL) MPI_Comm_free(&link_->ranks);
  if (link_->has_initialized) MPI_Finalize();
}

// Messages between pairs, unlike MPI_Allgatherv, have no limit on their total size, and show which
// rank is missing.
std::vector<Tensor> Channel::all_gather(const Waiter& waiter, Tensor bytes,
                                        const std::vector<int64_t>& sizes, bool is_arrival) {
  if (size_ > 1) bytes_sent_ += bytes.size();
  std::vector<Tensor>& all = link_->buffers;
  all.assign(size_, Tensor());
  all[rank_] = std::move(bytes);
  for (int distance = 1; distance < size_; ++distance) {
    const int from = (rank_ + size_ - distance) % size_;
    const int to = (rank_ + distance) % size_;
    all[from] = waiter.device.allocate(uint8, {sizes[from]});
    in_pieces(sizes[from], options_.max_message_bytes, [&](int64_t first, int count) {
      MPI_Irecv(all[from].mutable_data() + first, count, MPI_BYTE, from, 0, link_->ranks,
                link_->start(from));
    });
    in_pieces(sizes[rank_], options_.max_message_bytes, [&](int64_t first, int count) {
      MPI_Isend(all[rank_].data() + first, count, MPI_BYTE, to, 0, link_->ranks, link_->start(to));
    });
  }
  wait(waiter, is_arrival);
  return std::exchange(all, {});
}

Tensor Channel::sum(const Waiter& waiter, Tensor numbers) {
  if (size_ == 1) return numbers;
  const DType dtype = numbers.dtype();
  const int64_t width = size_of(dtype);
  bytes_sent_ += numbers.size() * width;
  // Not in place, which would make Open MPI choose a tree over its faster ways for large buffers.
  link_->buffers = {numbers, waiter.device.allocate(dtype, numbers.shape())};
  in_pieces(numbers.size(), options_.max_message_bytes / width, [&](int64_t first, int count) {
    MPI_Iallreduce(link_->buffers[0].data() + first * width,
                   link_->buffers[1].mutable_data() + first * width, count, mpi_type_of(dtype),
                   MPI_SUM, link_->ranks, link_->start());
    wait(waiter);
  });
  return std::exchange(link_->buffers, {})[1];
}

Tensor Channel::broadcast(const Waiter& waiter, Tensor tensor, int root) {
  if (size_ == 1) return tensor;
  const int64_t bytes = tensor.byte_size();
  if (rank_ == root) bytes_sent_ += bytes;
  link_->buffers.assign(1, tensor);
  in_pieces(bytes, options_.max_message_bytes, [&](int64_t first, int count) {
    MPI_Ibcast(link_->buffers[0].mutable_data() + first, count, MPI_BYTE, root, link_->ranks,
               link_->start());
    wait(waiter);
  });
  return std::exchange(link_->buffers, {})[0];
}

void Channel::wait(const Waiter& waiter, bool is_arrival) {
  std::vector<Transfer>& transfers = link_->transfers;
  const Clock::time_point start = Clock::now();
  bool may_warn = !waiter.label.empty();
  for (Transfer& transfer : transfers) {
    while (!transfer.is_done()) {
      try {
        waiter.device.stop_if_interrupted();
      } catch (const Error& error) {
        fail_with(error.status().code(), error.what(), " Rank ", rank_, " was waiting for ",
                  awaited(transfers), ".");
      }
      const Clock::duration waited = Clock::now() - start;
      if (may_warn && waited > options_.warn_after) {
        may_warn = false;
        const std::string warning =
            to_string("Warning: rank ", rank_, " has waited ", options_.warn_after.count(),
                      " s for ", awaited(transfers), " in ", waiter.label,
                      ". Every rank must run each collective, or mpi::join once it has no data.\n");
        std::fputs(warning.c_str(), stderr);
      }
      if (is_arrival && waited > 2ms) {
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 1ms));
      } else {
        std::this_thread::yield();
      }
    }
  }
  transfers.clear();
}

}  // namespace runnel::mpi
