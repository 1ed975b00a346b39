// TensorFlow's V2 checkpoints: the files PREFIX.index and PREFIX.data-00000-of-00001, or several
// such data files.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/core/tensor.h"

namespace runnel {

using NamedTensors = std::map<std::string, Tensor>;

/// Reads the tensors of a checkpoint, one at a time. Damage gives DATA_LOSS, as every byte is
/// checked against its checksum. It keeps its files open, so a save to the same prefix does not
/// change what it reads. Safe to share between threads.
class CheckpointReader {
 public:
  static absl::StatusOr<CheckpointReader> open(const std::string& prefix);

  /// In sorted order.
  std::vector<std::string> keys() const;
  bool contains(const std::string& key) const;
  /// NOT_FOUND if there is no such key; UNIMPLEMENTED for a dtype that Runnel lacks. A partitioned
  /// variable comes whole.
  absl::StatusOr<Tensor> read(const std::string& key) const;

 private:
  struct Index;
  explicit CheckpointReader(std::shared_ptr<const Index> index) : index_(std::move(index)) {}

  std::shared_ptr<const Index> index_;
};

/// Writes a checkpoint, with the folders that lead to it, and syncs it to the disk. If that fails,
/// or the process is killed, the prefix holds either its previous checkpoint or this one, whole.
/// Writers of one prefix take turns.
absl::Status write_checkpoint(const std::string& prefix, const NamedTensors& tensors);

}  // namespace runnel
