# Include paths that a release had, and where each header is now. Each old path gets a header that
# forwards to the new one, in the build and in an installation.
set(moved_headers
  control_flow/rnn.h       training/rnn.h
  core/buffer.h            platform/buffer.h
  ops/add_op.h             ops/support/add_op.h
  ops/backward.h           ops/autodiff/backward.h
  ops/basic.h              ops/array/basic.h
  ops/cells.h              training/cells.h
  ops/clipping.h           training/clipping.h
  ops/convolution.h        ops/nn/convolution.h
  ops/ctc.h                ops/nn/ctc.h
  ops/custom_gradient.h    ops/array/custom_gradient.h
  ops/debug.h              ops/array/debug.h
  ops/edit_distance.h      ops/nn/edit_distance.h
  ops/elementwise.h        ops/math/elementwise.h
  ops/gather.h             ops/array/gather.h
  ops/gradients.h          ops/autodiff/gradients.h
  ops/initializers.h       training/initializers.h
  ops/joining.h            ops/array/joining.h
  ops/layout.h             ops/array/layout.h
  ops/matmul.h             ops/math/matmul.h
  ops/nn.h                 ops/nn/nn.h
  ops/optimizers.h         training/optimizers.h
  ops/queues.h             input/queues.h
  ops/ragged.h             ops/sparse/ragged.h
  ops/random.h             ops/state/random.h
  ops/readers.h            input/readers.h
  ops/reductions.h         ops/math/reductions.h
  ops/segments.h           ops/math/segments.h
  ops/selection.h          ops/array/selection.h
  ops/serialize_sparse.h   ops/sparse/serialize_sparse.h
  ops/shapes.h             ops/array/shapes.h
  ops/slices.h             ops/sparse/indexed_slices.h
  ops/slicing.h            ops/array/slicing.h
  ops/sparse.h             ops/sparse/sparse.h
  ops/sparse_math.h        ops/sparse/sparse_math.h
  ops/strings.h            ops/text/strings.h
  ops/variables.h          ops/state/variables.h
  runtime/input.h          input/pipeline.h
  runtime/profiler.h       inspect/profiler.h
  runtime/queue_runner.h   input/queue_runner.h
)

set(forwarding_dir ${PROJECT_BINARY_DIR}/forwarding)
target_include_directories(runnel INTERFACE $<BUILD_INTERFACE:${forwarding_dir}>)
while(moved_headers)
  list(POP_FRONT moved_headers old new)
  file(CONFIGURE OUTPUT ${forwarding_dir}/runnel/${old}
       CONTENT "#pragma once\n\n#include \"runnel/${new}\"\n")
endwhile()
if(RUNNEL_INSTALL)
  install(DIRECTORY ${forwarding_dir}/runnel TYPE INCLUDE)
endif()
