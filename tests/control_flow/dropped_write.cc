// The compiler must warn of this mistake. tests/CMakeLists.txt checks that it does.
#include "runnel/control_flow/tensor_array.h"

void drop_a_write(const runnel::TensorArray& array) { array.write(0, 1); }
