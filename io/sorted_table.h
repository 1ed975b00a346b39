// LevelDB's table format, which a checkpoint's index has.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace runnel::internal {

using SortedTable = std::map<std::string, std::string>;

/// Verifies each block's checksum. Throws DATA_LOSS if anything is amiss.
SortedTable decode_table(std::string_view file);
std::string encode_table(const SortedTable& table);

}  // namespace runnel::internal
