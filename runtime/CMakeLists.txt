runnel_layer(runnel
  profiler.h
  session.h
)
