#include <algorithm>
#include <exception>
#include <utility>

#include "runnel/mpi/distributed.h"
#include "runnel/mpi/rendezvous.h"
#include "runnel/ops/array/slicing.h"

namespace runnel::mpi {
namespace {

// Answers the others' rendezvous, which then fail, until they are all leaving too.
void leave(Channel& channel) {
  const Device device;
  const Header leaving = {.purpose = Header::Purpose::leave};
  std::vector<Header> headers;
  do {
    headers = gather_objects(channel, {device, ""}, leaving, /*is_arrival=*/true);
  } while (std::any_of(headers.begin(), headers.end(),
                       [&](const Header& header) { return header.purpose != leaving.purpose; }));
}

// Returns whether the channel was open, and this rank has now left in step with the others.
bool close(Channel& channel, bool is_unwinding) {
  const std::lock_guard guard(channel.mutex);
  if (std::exchange(channel.is_closed, true)) return false;
  // A launcher ends the job when a rank exits without finalising. MPI_Abort would do it sooner, but
  // before the program has caught and printed its error.
  if (channel.size() > 1 && (is_unwinding || channel.is_out_of_step)) return false;
  leave(channel);
  return true;
}

}  // namespace

World::World(const WorldOptions& options)
    : channel_(std::make_shared<Channel>(options)),
      exceptions_at_start_(std::uncaught_exceptions()) {
  channel_->before_finalize([weak = std::weak_ptr(channel_)] {
    if (const std::shared_ptr<Channel> channel = weak.lock()) close(*channel, false);
  });
}

World::~World() {
  if (close(*channel_, std::uncaught_exceptions() > exceptions_at_start_)) channel_->finalize();
}

int World::rank() const { return channel_->rank(); }
int World::size() const { return channel_->size(); }
int World::threads() const { return channel_->threads(); }
int64_t World::bytes_sent() const { return channel_->bytes_sent(); }

Value World::share(const Operand& batch) const {
  return subscript(batch, {Range{.start = int64_t{rank()}, .step = int64_t{size()}}});
}

}  // namespace runnel::mpi
