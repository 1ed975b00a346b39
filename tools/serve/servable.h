// One loaded version of a model, as clients see it: with nothing but named dense tensors.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runnel/io/model.h"
#include "runnel/tools/serve/batcher.h"
#include "runnel/tools/serve/serving.pb.h"

namespace runnel::tools {

using NamedTensors = std::map<std::string, Tensor>;

/// A signature whose entries go by their names on the wire: NAME if dense, and otherwise NAME/PART
/// for each of its `named_parts`. Any number of threads may use it at once.
class ServedSignature {
 public:
  struct Part {
    std::string key;  // The signature's name for the whole.
    Value value;
  };
  using Parts = std::map<std::string, Part>;

  /// Throws if two entries would have one name. The arguments must outlive every run. With no
  /// batcher, each request runs alone.
  ServedSignature(const Signature& signature, Session& session, Batcher* batcher);

  const Parts& inputs() const { return inputs_; }
  const Parts& outputs() const { return outputs_; }
  /// Throws, with the right names, if there is no such input.
  DType dtype_of_input(const std::string& name) const;

  /// Computes the outputs that `filter` names, whole or by the part; all of them if it is empty.
  NamedTensors run(const NamedTensors& inputs, const std::vector<std::string>& filter,
                   const RunOptions& options) const;

 private:
  // Of whole outputs. They are in order, so that filters which differ only in order share a plan.
  using Keys = std::set<std::string>;

  NamedData assembled(const NamedTensors& inputs) const;
  NamedData compute(const NamedData& inputs, const Keys& keys, const RunOptions& options) const;
  std::optional<NamedData> compute_in_batch(const NamedData& inputs, const Keys& keys,
                                            RunOptions& options) const;
  Parts chosen_outputs(const std::vector<std::string>& filter) const;
  std::string undeclared_shapes(const NamedTensors& inputs) const;

  const Signature& signature_;
  Session& session_;
  Batcher* batcher_;
  Parts inputs_;
  Parts outputs_;
};

/// A SavedModel with a session of its own. Any number of threads may use it at once.
class Servable {
 public:
  /// Throws if the folder is incomplete or damaged, or if nothing in it can be run.
  Servable(const std::string& folder, int64_t version, const SessionOptions& options,
           const std::optional<BatchingConfig>& batching);

  int64_t version() const { return version_; }
  /// Throws FAILED_PRECONDITION if there is no such signature.
  const ServedSignature& signature(const std::string& name) const;
  /// The signatures as they were saved.
  const proto::SignatureDefMap& metadata() const { return metadata_; }
  /// By name, the signatures that cannot be run whole, and why.
  const std::map<std::string, absl::Status>& flaws() const { return flaws_; }
  bool can_run(const std::string& name) const {
    return signatures_.contains(name) && !flaws_.contains(name);
  }

 private:
  void check_signatures();

  int64_t version_;
  Model model_;
  Session session_;
  std::map<std::string, ServedSignature> signatures_;
  proto::SignatureDefMap metadata_;
  std::map<std::string, absl::Status> flaws_;
  std::optional<Batcher> batcher_;  // Last, as its threads use the rest.
};

inline constexpr const char* kDefaultSignature = "serving_default";

/// The signature that a request means by `name`, which may be empty.
inline std::string signature_or_default(const std::string& name) {
  return name.empty() ? kDefaultSignature : name;
}

}  // namespace runnel::tools
