#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "absl/status/status.h"

namespace runnel::testing {

/// In each round, three processes `save` a version each to one place, while this one reads it.
/// `read` must check what it finds, and return the version's number.
inline void race_writers(int rounds, const std::function<absl::Status(int)>& save,
                         const std::function<int()>& read) {
  constexpr int kWriters = 3;
  ASSERT_TRUE(save(0).ok());
  for (int round = 1; round <= rounds; ++round) {
    for (int i = 0; i < kWriters; ++i) {
      const pid_t writer = fork();
      ASSERT_GE(writer, 0);
      if (writer == 0) _exit(save(round * kWriters + i).ok() ? 0 : 1);
    }
    for (int running = kWriters; running > 0;) {
      EXPECT_GE(read() / kWriters, round - 1);
      int status = 0;
      if (waitpid(-1, &status, WNOHANG) == 0) continue;
      EXPECT_EQ(status, 0) << "A save failed in round " << round;
      --running;
    }
    EXPECT_EQ(read() / kWriters, round);
  }
}

}  // namespace runnel::testing
