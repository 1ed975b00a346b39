// Fashion-MNIST, by Zalando Research: 70,000 pictures of clothes, of 28 by 28 grey pixels.
#pragma once

#include "options.h"

namespace classify {

/// Writes the data set as two CSV files in the user's cache, and points the options at them.
void use_fashion_mnist(Options& options);

}  // namespace classify
