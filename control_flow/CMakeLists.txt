runnel_layer(runnel
  cond.h
  tensor_array.h
  while_loop.h
)
