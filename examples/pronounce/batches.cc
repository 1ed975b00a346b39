#include "batches.h"

#include <algorithm>
#include <map>

namespace pronounce {

namespace rn = runnel;

bool fits_its_frames(const Example& example) {
  const Ids& phonemes = example.phonemes;
  size_t needed = phonemes.size();
  for (size_t i = 1; i < phonemes.size(); ++i) needed += phonemes[i] == phonemes[i - 1] ? 1 : 0;
  return needed <= kFramesPerLetter * example.letters.size();
}

std::vector<Batch> make_batches(const std::vector<Example>& examples, int size) {
  std::map<size_t, std::vector<Batch>> by_length;
  for (const Example& example : examples) {
    std::vector<Batch>& group = by_length[example.letters.size()];
    if (group.empty() || std::ssize(group.back()) == size) group.emplace_back();
    group.back().push_back(&example);
  }
  std::vector<Batch> batches;
  for (const auto& [length, group] : by_length)
    batches.insert(batches.end(), group.begin(), group.end());
  return batches;
}

rn::Tensor letters_of(const Batch& batch) {
  const int64_t frames = kFramesPerLetter * std::ssize(batch[0]->letters);
  std::vector<int> letters;
  for (int64_t frame = 0; frame < frames; ++frame) {
    for (const Example* example : batch)
      letters.push_back(example->letters[frame / kFramesPerLetter]);
  }
  return rn::Tensor(letters, {frames, std::ssize(batch)});
}

rn::SparseTensor phonemes_of(const Batch& batch) {
  std::vector<int64_t> indices;
  std::vector<int> values;
  int64_t longest = 0;
  for (int64_t row = 0; row < std::ssize(batch); ++row) {
    const Ids& phonemes = batch[row]->phonemes;
    for (int64_t column = 0; column < std::ssize(phonemes); ++column) {
      indices.insert(indices.end(), {row, column});
      values.push_back(phonemes[column]);
    }
    longest = std::max<int64_t>(longest, std::ssize(phonemes));
  }
  return {rn::Tensor(indices, {std::ssize(values), 2}), values,
          std::vector<int64_t>{std::ssize(batch), longest}};
}

}  // namespace pronounce
