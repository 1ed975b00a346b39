runnel_layer(runnel
  pipeline.h
  queue_runner.h
  queues.h
  readers.h
)
