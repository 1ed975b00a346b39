// usage: runnel_fuzz --target=NAME [LIBFUZZER'S FLAGS] FILE...
//
// In a build without libFuzzer, it only replays the files.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "runnel/io/bytes.h"
#include "runnel/io/files.h"
#include "runnel/runtime/passes/passes.h"
#include "tests/fuzz/fuzz.h"

// NOLINTBEGIN(readability-identifier-naming): these are libFuzzer's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace runnel::fuzz {
namespace {

struct Target {
  std::string_view name;
  void (*check)(const std::string&);
  std::string (*mutate)(const std::string&, Random&) = nullptr;
};

constexpr Target kTargets[] = {
    {"graph", check_graph, mutate_graph},
    {"ops", check_graph, mutate_ops},
    {"checkpoint", check_checkpoint, mutate_checkpoint},
    {"npy", check_npy, mutate_npy},
    {"csv", check_csv},
    {"sparse", check_sparse, mutate_sparse},
    {"arpa", check_arpa},
    {"lexicon", check_lexicon},
    {"alphabet", check_alphabet},
    {"wav", check_wav},
    {"example", check_example},
    {"vocabulary", check_vocabulary},
    {"einsum", check_einsum},
#ifdef RUNNEL_FUZZ_REQUESTS
    {"json", check_json, mutate_request},
    {"request", check_request, mutate_request},
#endif
};

const Target* chosen = nullptr;

struct ScratchFolder {
  ScratchFolder() { require(mkdtemp(path.data()) != nullptr, "Cannot make ", path); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "runnel-fuzz-XXXXXX";
};

}  // namespace

std::string mutate_bytes(std::string bytes) {
  constexpr size_t kMostGrowth = 64;
  const size_t size = bytes.size();
  bytes.resize(size + kMostGrowth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

void report(const std::string& fault) {
  std::cerr << "Fault: " << fault << '\n';
  std::abort();
}

void require_explained(const absl::Status& status) {
  require(status.ok() ||
              !(status.message().empty() || absl::IsUnknown(status) || absl::IsInternal(status)),
          "The refusal explains nothing: ", status);
}

void require_identical(const Tensor& a, const Tensor& b) {
  require(a.dtype() == b.dtype() && a.shape() == b.shape() &&
              (a.dtype() == string ? a == b : internal::raw_bytes(a) == internal::raw_bytes(b)),
          a, " came back as ", b);
}

std::string scratch_path(const std::string& name) {
  static const ScratchFolder folder;
  return folder.path + "/" + name;
}

std::string scratch_file(const std::string& name, std::string_view content) {
  std::string path = scratch_path(name);
  internal::File::create(path).append(content);
  return path;
}

std::string case_path(const std::string& name) { return RUNNEL_CASES "/" + name; }

RunOptions small_run() {
  return {.timeout = std::chrono::milliseconds(200), .max_bytes = int64_t{4} << 20};
}

}  // namespace runnel::fuzz

namespace fuzz = runnel::fuzz;

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  runnel::internal::verify_after_each_pass();
  std::string names;
  for (const fuzz::Target& target : fuzz::kTargets) {
    const std::string flag = runnel::to_string("--target=", target.name);
    if (std::count(*arguments, *arguments + *count, flag) > 0) fuzz::chosen = &target;
    names += " " + flag;
  }
  if (fuzz::chosen != nullptr) return 0;
  std::cerr << "Give one of" << names << '\n';
  std::_Exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  fuzz::chosen->check({data, size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (fuzz::chosen->mutate == nullptr) return LLVMFuzzerMutate(data, size, max_size);
  fuzz::Random random(seed);
  const std::string mutant = fuzz::chosen->mutate({data, data + size}, random);
  if (mutant.empty() || mutant.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::copy(mutant.begin(), mutant.end(), data);
  return mutant.size();
}

#ifndef RUNNEL_LIBFUZZER
extern "C" size_t LLVMFuzzerMutate(uint8_t* /*data*/, size_t size, size_t /*max_size*/) {
  return size;
}

int main(int count, char** arguments) {
  LLVMFuzzerInitialize(&count, &arguments);
  for (const std::string path : std::span(arguments + 1, count - 1)) {
    if (path.starts_with('-')) continue;
    std::cerr << "Running: " << path << '\n';
    fuzz::chosen->check(runnel::internal::read_file(path));
  }
}
#endif
// NOLINTEND(readability-identifier-naming)
