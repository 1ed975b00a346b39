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

namespace runnel::tools {

/// One thread at a time may change it, while any number of others look models up.
class Catalog {
 public:
  explicit Catalog(const SessionOptions& options = {}) : options_(options) {}

  /// Drops the models that are not listed, and then refreshes. Throws, and changes nothing, if a
  /// model's base path would change.
  void configure(const std::vector<ModelConfig>& configs);
  /// Loads the versions that each model's folder now calls for, and only then unloads the others.
  /// It logs what it does, and what goes wrong.
  void refresh();
  /// Throws the reason if a model has no version to serve. With `may_be_empty`, a folder that
  /// merely has no versions yet is fine.
  void require_available(bool may_be_empty) const;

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
  };
  struct Entry {
    ModelConfig config;
    std::map<int64_t, Version, std::greater<>> versions;
    absl::Status folder_error;
  };

  const Entry& entry_of(const std::string& name) const;
  void refresh(Entry& entry);
  bool ensure_loaded(Entry& entry, int64_t number, const std::string& folder);
  void set_version(Entry& entry, int64_t number, Version version);
  void forget_old_versions(Entry& entry, const std::map<int64_t, std::string>& folders);

  SessionOptions options_;
  // Held by readers and for each change. The changing thread reads without it.
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace runnel::tools
