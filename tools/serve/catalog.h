// The models that are served, and the coming and going of their versions.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runnel/tools/serve/config.h"
#include "runnel/tools/serve/servable.h"
#include "runnel/tools/serve/service.h"

namespace runnel::tools {

struct CatalogOptions {
  SessionOptions session = {};
  std::optional<BatchingConfig> batching = {};
  /// How often each warm-up request is run.
  int warm_up_repeats = 1;
  Limits limits = {};
};

/// One thread at a time may change it, while any number of others look models up.
class Catalog {
 public:
  explicit Catalog(const CatalogOptions& options = {}) : options_(options) {}

  /// Drops the models that are not listed, and then refreshes. Throws, and changes nothing, if a
  /// model's base path would change.
  void configure(const std::vector<ModelConfig>& configs);
  /// Loads the versions that each model's folder now calls for, and only then unloads the others.
  /// It logs what it does, and what goes wrong.
  void refresh();
  /// Throws the reason if a model has no version to serve. With `may_be_empty`, a folder that
  /// merely has no versions yet is fine.
  void require_available(bool may_be_empty) const;

  bool has(const std::string& name) const;
  /// The models that have no version to serve.
  std::vector<std::string> unavailable_models() const;
  /// The version that `spec` names by number or label, or else the highest that is loaded. It
  /// stays usable after it is unloaded. Throws NOT_FOUND.
  std::shared_ptr<const Servable> find(const proto::ModelSpec& spec) const;
  /// The state of that version, or else of all, from the highest down.
  proto::GetModelStatusResponse status(const proto::ModelSpec& spec) const;

 private:
  struct Version {
    std::shared_ptr<const Servable> servable = nullptr;  // Null unless it is served.
    bool is_loading = false;
    absl::Status error = {};
    /// Of the files that gave the error. They are tried again once it changes.
    std::string fingerprint = {};
    /// Whether the error is only that some of its signatures cannot be run.
    bool is_partly_usable = false;
  };
  /// What to do with a version whose default signature cannot be run.
  enum class Flawed { refuse, refuse_if_worse };
  using Folders = std::map<int64_t, std::string>;
  struct Entry {
    ModelConfig config;
    std::map<int64_t, Version, std::greater<>> versions;
    absl::Status folder_error;
    /// Where each label leads. It stays behind until the config's version is served.
    std::map<std::string, int64_t> labels;
    /// About the versions that the config counts on, and that are not served.
    std::map<int64_t, std::string> complaints;
  };

  const Entry& entry_of(const std::string& name) const;
  static std::optional<int64_t> wanted_version(const Entry& entry, const proto::ModelSpec& spec);
  static bool is_served(const Entry& entry, std::optional<int64_t> number = std::nullopt);
  void refresh(Entry& entry);
  std::set<int64_t> load_wanted(Entry& entry, const Folders& folders, Flawed flawed);
  bool ensure_loaded(Entry& entry, int64_t number, const std::string& folder, Flawed flawed);
  static absl::Status check_signatures(const Entry& entry, const Servable& servable, Flawed flawed);
  void move_labels(Entry& entry);
  void set_version(Entry& entry, int64_t number, Version version);
  void forget_old_versions(Entry& entry, const Folders& folders);

  CatalogOptions options_;
  // Held by readers and for each change. The changing thread reads without it.
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace runnel::tools
