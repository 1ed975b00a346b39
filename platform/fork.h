#pragma once

namespace runnel::internal {

/// A number that changes in the child of each `fork`. An object that keeps it can tell that the
/// threads it once started are not in this process.
int fork_generation();

}  // namespace runnel::internal
