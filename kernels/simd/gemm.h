#pragma once

#include "runnel/kernels/dense/gemm.h"
