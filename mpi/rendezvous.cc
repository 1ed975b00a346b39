#include "runnel/mpi/rendezvous.h"

#include <algorithm>

#include "absl/strings/str_split.h"

namespace runnel::mpi {

using absl::StatusCode;
using Purpose = Header::Purpose;

Rendezvous::Rendezvous(Channel& channel, const Device& device, std::string_view label)
    : channel_(channel), waiter_{device, label}, turn_(channel.mutex, std::try_to_lock) {
  if (!turn_.owns_lock()) {
    fail_with(StatusCode::kFailedPrecondition, "Another thread of rank ", channel.rank(),
              " is in a collective, so the ranks might not agree on their order. Run collectives ",
              "from one thread at a time.");
  }
  if (channel.is_closed) {
    fail_with(StatusCode::kFailedPrecondition, "The mpi::World of this collective is gone, or ",
              "MPI_Finalize was called. Keep both for as long as the graph is run.");
  }
  if (channel.is_out_of_step) {
    fail_with(StatusCode::kAborted, "Rank ", channel.rank(), " gave up in the middle of an ",
              "earlier collective, so it is out of step with the others. End the program, and ",
              "resume from a checkpoint.");
  }
}

std::vector<Header> Rendezvous::open(const Header& mine,
                                     absl::FunctionRef<std::string()> describe) {
  channel_.is_out_of_step = channel_.size() > 1;
  std::vector<Header> headers = gather_objects(channel_, waiter_, mine, /*is_arrival=*/true);

  int leader = 0;  // The first rank that is not in a join, if there is one.
  for (int rank = channel_.size() - 1; rank >= 0; --rank) {
    if (headers[rank].purpose == Purpose::leave) {
      finish();
      fail_with(
          StatusCode::kAborted, "Rank ", rank, " has ended, so it cannot take part in this ",
          "collective. If it failed, see its own error. If it had less data than the others, ",
          "run mpi::join on every rank after its last step.");
    }
    if (headers[rank].purpose != Purpose::join) leader = rank;
  }
  const Header& wanted = headers[leader];
  for (int rank = 0; rank < channel_.size(); ++rank) {
    const Header& header = headers[rank];
    if (header.purpose == Purpose::join && wanted.purpose == Purpose::all_reduce) continue;
    if (header.purpose != wanted.purpose || header.fingerprint != wanted.fingerprint) {
      explain_difference(describe(), std::min(leader, rank), std::max(leader, rank));
    }
  }
  return headers;
}

void Rendezvous::explain_difference(const std::string& description, int a, int b) {
  const std::vector<Tensor> texts =
      channel_.all_gather(waiter_, std::vector<uint8_t>(description.begin(), description.end()),
                          gather_objects<int64_t>(channel_, waiter_, std::ssize(description)));
  finish();
  const auto lines_of = [&](int rank) {
    const std::string text(texts[rank].data<char>(), texts[rank].size());
    std::vector<std::string> lines = absl::StrSplit(text, '\n');
    lines.emplace_back("nothing more");
    return lines;
  };
  const std::vector<std::string> first = lines_of(a), second = lines_of(b);
  const auto [x, y] =
      std::mismatch(first.begin(), first.end() - 1, second.begin(), second.end() - 1);
  fail_with(StatusCode::kFailedPrecondition, "The ranks disagree: rank ", a, " has ", *x,
            ", where rank ", b, " has ", *y, ". Every rank must build the same graph, and run the ",
            "same collectives in the same order.");
}

std::string label_of(const Node& node) {
  return node.line ? to_string(node.label(), " (", node.line, ")") : node.label();
}

}  // namespace runnel::mpi
