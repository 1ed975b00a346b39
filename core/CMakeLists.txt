runnel_layer(runnel
  attrs.h data.h device.h dispatch.h dtype.h error.h graph.h node.h op.h operand.h
  resources.h scopes.h shape.h tensor.h value.h warnings.h)
