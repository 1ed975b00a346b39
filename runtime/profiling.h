// How a session's kernels come to be measured by a `Profiler`.
#pragma once

#include "runnel/core/op.h"

namespace runnel {
class Profiler;
}

namespace runnel::internal {

/// Has the plans made with these resources report to `profiler`.
void attach_profiler(Resources& resources, Profiler& profiler);

/// `kernel`, measured as the work of `node` if a profiler is attached.
Kernel profiled(Kernel kernel, const Node& node, Resources& resources);

}  // namespace runnel::internal
