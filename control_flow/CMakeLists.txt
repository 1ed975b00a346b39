runnel_layer(runnel
  cond.h
  functional.h
  pack.h
  tensor_array.h
  while_loop.h
)
