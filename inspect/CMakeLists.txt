runnel_layer(runnel gradient_checker.h)
