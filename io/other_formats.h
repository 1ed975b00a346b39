#pragma once

#include <string>
#include <string_view>

namespace runnel::internal {

/// Throws if the content is that of a file which people take for a model, naming its kind and the
/// step that helps.
void refuse_other_formats(const std::string& path, std::string_view content);
/// The same for Git LFS's pointers alone. `start` may be only the file's first 64 bytes.
void refuse_lfs_pointer(const std::string& path, std::string_view start);

}  // namespace runnel::internal
