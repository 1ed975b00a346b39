runnel_layer(runnel
  session.h
)
