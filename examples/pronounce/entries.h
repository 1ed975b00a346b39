// The words and phonemes on the lines of a dictionary, however it was saved.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace pronounce {

struct Entry {
  std::string word;  // Without a variant's number, as in "read(2)".
  std::vector<std::string> phonemes;
};

/// Calls `on_entry` for each line but blank ones, comments and a header. docs/pronounce.md has the
/// forms. Throws on a bad line, or if `on_entry` throws a `runnel::Error`, with the line's number.
void read_entries(const std::string& path, const std::function<void(const Entry&)>& on_entry);

}  // namespace pronounce
