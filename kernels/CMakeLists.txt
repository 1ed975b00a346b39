runnel_layer(runnel)
