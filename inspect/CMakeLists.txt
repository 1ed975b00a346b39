runnel_layer(runnel dot.h gradient_checker.h gradient_report.h profiler.h sparsity_audit.h)
