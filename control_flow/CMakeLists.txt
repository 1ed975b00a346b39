runnel_layer(runnel
  cond.h
  functional.h
  pack.h
  rnn.h
  tensor_array.h
  while_loop.h
)
