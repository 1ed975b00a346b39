runnel_layer(runnel buffer.h)
