#include "runnel/platform/fork.h"

#include <pthread.h>

namespace runnel::internal {

int fork_generation() {
  static int generation = 0;  // Written only while the child has one thread.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

}  // namespace runnel::internal
