// What the fuzz targets share. scripts/fuzz runs them, and docs/testing.md says what each checks.
#pragma once

#include <cstdint>
#include <iterator>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/runtime/session.h"

namespace google::protobuf {
class Message;
}

namespace runnel::fuzz {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  int below(int64_t count) { return static_cast<int>(engine_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  /// The items must not be empty.
  template <class Items>
  auto pick(const Items& items) {
    return *std::next(std::begin(items), below(std::ssize(items)));
  }
  /// Usually small, and otherwise near a size at which arithmetic overflows.
  int64_t integer();
  double real();

 private:
  std::minstd_rand engine_;
};

/// libFuzzer's own mutation, which uses its dictionary and the comparisons that it has seen.
std::string mutate_bytes(std::string bytes);
/// Changes one field somewhere in the message, often to what another field holds.
void mutate_message(google::protobuf::Message& message, Random& random);

/// Aborts, which is how a target reports a fault.
[[noreturn]] void report(const std::string& fault);
template <class... Pieces>
void require(bool holds, const Pieces&... pieces) {
  if (!holds) report(to_string(pieces...));
}
/// A refusal must have a message, and not be that of a stray exception.
void require_explained(const absl::Status& status);
/// Compares bits, so NaN is equal to itself.
void require_identical(const Tensor& a, const Tensor& b);

/// Writes a file in a folder that is removed at the end, and returns its path.
std::string scratch_file(const std::string& name, std::string_view content);
std::string scratch_path(const std::string& name);
/// The path of something in tests/cases.
std::string case_path(const std::string& name);

/// Small enough that no input takes long.
RunOptions small_run();

// A target's check takes any bytes. Its mutation keeps enough of their structure to get past the
// first refusals.

void check_graph(const std::string& input);
std::string mutate_graph(const std::string& input, Random& random);
/// Makes inputs for `check_graph` that have a few ops, with any shapes, attributes and indices.
std::string mutate_ops(const std::string& input, Random& random);

void check_checkpoint(const std::string& input);
std::string mutate_checkpoint(const std::string& input, Random& random);
void check_npy(const std::string& input);
std::string mutate_npy(const std::string& input, Random& random);
void check_csv(const std::string& input);
void check_sparse(const std::string& input);
std::string mutate_sparse(const std::string& input, Random& random);

void check_arpa(const std::string& input);
void check_lexicon(const std::string& input);
void check_alphabet(const std::string& input);

void check_wav(const std::string& input);
void check_example(const std::string& input);
void check_vocabulary(const std::string& input);
void check_einsum(const std::string& input);

void check_json(const std::string& input);
void check_request(const std::string& input);
/// For both of those.
std::string mutate_request(const std::string& input, Random& random);

}  // namespace runnel::fuzz
