runnel_layer(runnel
  cells.h
  clipping.h
  initializers.h
  optimizers.h
  rnn.h
)
