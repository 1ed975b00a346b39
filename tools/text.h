// Output for people.
#pragma once

#include <string>
#include <vector>

#include "runnel/tools/output.h"

namespace runnel::tools {

using Row = std::vector<std::string>;

/// Indented lines with their columns aligned, and made printable.
std::string format_table(std::vector<Row> rows);

/// A heading, then the elements in aligned columns, with the middle of long axes left out.
std::string format_output(const Fetched& output);

}  // namespace runnel::tools
