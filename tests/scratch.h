#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "tests/testing.h"

namespace runnel::testing {

/// A test with a folder of its own.
class WithScratch : public ::testing::Test {
 protected:
  WithScratch() : folder_(::testing::TempDir() + "runnel-XXXXXX") {
    if (mkdtemp(folder_.data()) == nullptr) fail("Cannot make ", folder_);
  }
  ~WithScratch() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view content) const {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    std::ofstream file(path(name), std::ios::binary);
    if (!(file << content).flush()) fail("Cannot write ", path(name));
    return path(name);
  }

 private:
  std::string folder_;
};

/// Whether a status has this code, and a message that mentions the parts.
inline AssertionResult is_error(const absl::Status& status, absl::StatusCode code,
                                const Texts& parts = {}) {
  if (status.code() != code) return ::testing::AssertionFailure() << status;
  return mentions(std::string(status.message()), parts);
}

}  // namespace runnel::testing
