runnel_layer(runnel input.h profiler.h queue_runner.h session.h)
