// Says so, in place of an illegal instruction, when the library was built for a newer CPU.
#pragma once

namespace runnel::internal {

/// Ends the process with a message if this x86-64 CPU lacks an extension that the library was
/// compiled for. It runs by itself when the library is loaded, before any static initialiser.
void check_cpu();

}  // namespace runnel::internal
