#include "runnel/tools/serve/catalog.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>

#include "absl/strings/str_join.h"
#include "runnel/io/files.h"
#include "runnel/io/model_file.h"
#include "runnel/io/suggestions.h"
#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/warm_up.h"

namespace runnel::tools {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;

// How many versions that are no longer served a model's status goes on listing.
constexpr size_t kRememberedVersions = 16;

// Changes whenever a file under the folder is added, removed, written or given other permissions.
std::string fingerprint_of(const std::string& folder) {
  std::set<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    struct stat about = {};
    if (stat(file->path().c_str(), &about) != 0) continue;
    files.insert(to_string(file->path(), about.st_size, ' ', about.st_ctim.tv_sec, ' ',
                           about.st_ctim.tv_nsec));
  }
  return absl::StrJoin(files, "\n");
}

// The versions that the config allows.
std::map<int64_t, std::string> version_folders(const ModelConfig& config) {
  auto folders = internal::versions_in(config.base_path);
  if (folders.empty() && !internal::saved_model_in(config.base_path).empty()) {
    fail(config.base_path, " is a SavedModel, but a base path is a folder of numbered versions. ",
         "Move the model's files to ", config.base_path, "/1.");
  }
  if (!config.only_versions.empty()) {
    std::erase_if(folders,
                  [&](const auto& folder) { return !config.only_versions.contains(folder.first); });
  }
  return folders;
}

std::string title(const ModelConfig& config, int64_t version) {
  return to_string("Version ", version, " of '", config.name, "'");
}

std::string has_no_versions(const ModelConfig& config) {
  const std::string which = config.only_versions.empty()
                                ? "numbered version, such as 1"
                                : "version " + absl::StrJoin(config.only_versions, " or ");
  return to_string(config.base_path, " has no folder for a ", which, ".");
}

}  // namespace

// Nothing if the request leaves the choice to the server.
std::optional<int64_t> Catalog::wanted_version(const Entry& entry, const proto::ModelSpec& spec) {
  if (spec.has_version()) return spec.version().value();
  const std::string& label = spec.version_label();
  if (label.empty()) return std::nullopt;
  if (!entry.labels.contains(label)) {
    fail("The model '", entry.config.name, "' has no version label '", label, "'.",
         internal::suggest(label, internal::keys_of(entry.labels)));
  }
  return entry.labels.at(label);
}

// Whether that version is, or else any.
bool Catalog::is_served(const Entry& entry, std::optional<int64_t> number) {
  return std::ranges::any_of(entry.versions, [&](const auto& numbered) {
    return numbered.second.servable && number.value_or(numbered.first) == numbered.first;
  });
}

void Catalog::configure(const std::vector<ModelConfig>& configs) {
  std::map<std::string, Entry> entries;
  for (const ModelConfig& config : configs) {
    Entry& entry = entries[config.name];
    if (const auto old = entries_.find(config.name); old != entries_.end()) {
      entry = old->second;
      if (entry.config.base_path != config.base_path) {
        fail("The base_path of '", config.name, "' cannot change while it is served.");
      }
    }
    if (config.asks_for_logging && !entry.config.asks_for_logging) {
      log_line("The logging_config of '" + config.name + "' has no effect: no request is logged.");
    }
    entry.config = config;
  }
  for (const auto& [name, entry] : entries_) {
    if (!entries.contains(name)) log_line("The model '" + name + "' is no longer served.");
  }
  {
    const std::lock_guard guard(mutex_);
    entries_.swap(entries);
  }
  entries.clear();
  refresh();
}

void Catalog::refresh() {
  for (auto& [name, entry] : entries_) refresh(entry);
}

void Catalog::refresh(Entry& entry) {
  const ModelConfig& config = entry.config;
  const auto folders = guarded<Folders>([&] { return version_folders(config); });
  if (folders.status() != entry.folder_error) {
    if (!folders.ok()) {
      log_line(to_string("Cannot look for versions of '", config.name,
                         "': ", with_code(folders.status())));
    }
    const std::lock_guard guard(mutex_);
    entry.folder_error = folders.status();
  }
  // A disk that is away for a while must not stop what is being served.
  if (!folders.ok()) return;

  // With nothing else to serve, a version with some signatures that run is better than none.
  std::set<int64_t> wanted;
  if (!is_served(entry)) wanted = load_wanted(entry, *folders, Flawed::refuse);
  if (wanted.empty()) wanted = load_wanted(entry, *folders, Flawed::refuse_if_worse);
  // A version that is no longer wanted goes on serving if its successors are broken or missing.
  bool needs_stand_in = wanted.empty() && (!folders->empty() || !config.only_versions.empty());
  move_labels(entry);
  for (const auto& [label, number] : entry.labels) wanted.insert(number);
  for (const auto& [number, version] : entry.versions) {
    if (!version.servable || wanted.contains(number)) continue;
    if (std::exchange(needs_stand_in, false)) continue;
    set_version(entry, number, {});
    log_line(title(config, number) + " is unloaded.");
  }
  forget_old_versions(entry, *folders);
}

std::set<int64_t> Catalog::load_wanted(Entry& entry, const Folders& folders, Flawed flawed) {
  std::set<int64_t> wanted;
  for (auto folder = folders.rbegin();
       folder != folders.rend() && wanted.size() < entry.config.version_count; ++folder) {
    if (ensure_loaded(entry, folder->first, folder->second, flawed)) wanted.insert(folder->first);
  }
  return wanted;
}

// A version may not displace one that runs a signature which it has and cannot run.
absl::Status Catalog::check_signatures(const Entry& entry, const Servable& servable,
                                       Flawed flawed) {
  for (const auto& [name, flaw] : servable.flaws()) {
    if (flawed == Flawed::refuse && name == kDefaultSignature) return flaw;
    for (const auto& [number, other] : entry.versions) {
      if (other.servable && other.servable->can_run(name)) return flaw;
    }
  }
  return absl::OkStatus();
}

void Catalog::move_labels(Entry& entry) {
  std::map<std::string, int64_t> labels;
  std::map<int64_t, std::string> complaints;
  const std::set<int64_t>& listed = entry.config.only_versions;
  if (std::ranges::none_of(listed, [&](int64_t number) { return is_served(entry, number); })) {
    for (const int64_t number : listed) {
      complaints[number] =
          title(entry.config, number) + " is in its policy, but is not being served. ";
    }
  }
  for (const auto& [label, number] : entry.config.labels) {
    labels[label] = number;
    if (is_served(entry, number)) continue;
    std::string& complaint = complaints[number];
    complaint += to_string("The label '", label, "' of '", entry.config.name, "' names version ",
                           number, ", which is not being served. ");
    const auto before = entry.labels.find(label);
    if (before == entry.labels.end() || !is_served(entry, before->second)) continue;
    labels[label] = before->second;
    complaint += to_string("It stays on version ", before->second, ". ");
  }
  for (auto& [number, complaint] : complaints) {
    complaint.pop_back();
    const auto before = entry.complaints.find(number);
    if (before == entry.complaints.end() || before->second != complaint) log_line(complaint);
  }
  const std::lock_guard guard(mutex_);
  entry.labels = std::move(labels);
  entry.complaints = std::move(complaints);
}

bool Catalog::ensure_loaded(Entry& entry, int64_t number, const std::string& folder,
                            Flawed flawed) {
  const auto found = entry.versions.find(number);
  const Version before = found == entry.versions.end() ? Version() : found->second;
  if (before.servable) return true;
  const std::string fingerprint = fingerprint_of(folder);
  const bool is_last_resort =
      before.is_partly_usable && flawed == Flawed::refuse_if_worse && !is_served(entry);
  if (!before.error.ok() && before.fingerprint == fingerprint && !is_last_resort) return false;

  bool is_partly_usable = false;
  set_version(entry, number, {.is_loading = true});
  const auto loaded = guarded<std::shared_ptr<const Servable>>([&] {
    auto servable =
        std::make_shared<const Servable>(folder, number, options_.session, options_.batching);
    const absl::Status flaw = check_signatures(entry, *servable, flawed);
    is_partly_usable = !flaw.ok();
    internal::or_throw(flaw);
    warm_up(*servable, folder, options_.warm_up_repeats, options_.limits);
    if (fingerprint_of(folder) != fingerprint) {
      fail_with(StatusCode::kUnavailable, folder, " changed while it was being loaded.");
    }
    return servable;
  });
  const std::string subject = title(entry.config, number);
  if (!loaded.ok()) {
    if (loaded.status() != before.error) {
      log_line(subject + " cannot be loaded: " + with_code(loaded.status()));
    }
    set_version(entry, number,
                {.error = loaded.status(),
                 .fingerprint = fingerprint,
                 .is_partly_usable = is_partly_usable});
    return false;
  }
  for (const auto& [name, flaw] : (*loaded)->flaws()) {
    log_line(to_string(subject, ": ", flaw.message()));
  }
  log_line(subject + " is loaded from " + folder + ".");
  set_version(entry, number, {.servable = *loaded});
  return true;
}

void Catalog::set_version(Entry& entry, int64_t number, Version version) {
  // A swap, so that the old model is destroyed after the lock is released.
  const std::lock_guard guard(mutex_);
  std::swap(entry.versions[number], version);
}

void Catalog::forget_old_versions(Entry& entry, const Folders& folders) {
  const std::lock_guard guard(mutex_);
  size_t unloaded = 0;
  std::erase_if(entry.versions, [&](const auto& numbered) {
    const Version& version = numbered.second;
    if (!version.error.ok()) return !folders.contains(numbered.first);
    return !version.servable && ++unloaded > kRememberedVersions;
  });
}

void Catalog::require_available(bool may_be_empty) const {
  for (const auto& [name, entry] : entries_) {
    internal::or_throw(entry.folder_error);
    if (!entry.versions.empty()) {
      proto::ModelSpec spec;
      spec.set_name(name);
      find(spec);
    } else if (may_be_empty) {
      log_line(has_no_versions(entry.config) + " Waiting for one.");
    } else {
      fail_with(StatusCode::kNotFound, has_no_versions(entry.config));
    }
  }
}

bool Catalog::has(const std::string& name) const {
  const std::lock_guard guard(mutex_);
  return entries_.contains(name);
}

std::vector<std::string> Catalog::unavailable_models() const {
  const std::lock_guard guard(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    if (!is_served(entry)) names.push_back(name);
  }
  return names;
}

const Catalog::Entry& Catalog::entry_of(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found != entries_.end()) return found->second;
  const std::string choices = internal::suggest(name, internal::keys_of(entries_));
  if (name.empty()) fail("The request names no model.", choices);
  fail_with(StatusCode::kNotFound, "There is no model '", name, "'.", choices);
}

std::shared_ptr<const Servable> Catalog::find(const proto::ModelSpec& spec) const {
  const std::lock_guard guard(mutex_);
  const Entry& entry = entry_of(spec.name());
  const std::optional<int64_t> wanted = wanted_version(entry, spec);
  std::vector<std::string> others;
  std::string cause;
  for (const auto& [number, version] : entry.versions) {
    const bool is_meant = wanted.value_or(number) == number;
    if (version.servable && is_meant) return version.servable;
    if (version.servable) others.push_back(std::to_string(number));
    if (is_meant && !version.error.ok() && cause.empty()) {
      cause = to_string(" Version ", number, " cannot be loaded: ", with_code(version.error));
    }
  }
  if (!wanted) {
    fail_with(StatusCode::kNotFound, "No version of '", spec.name(), "' is being served.", cause);
  }
  fail_with(StatusCode::kNotFound, title(entry.config, *wanted), " is not being served.",
            internal::suggest(std::to_string(*wanted), others), cause);
}

proto::GetModelStatusResponse Catalog::status(const proto::ModelSpec& spec) const {
  using Listed = proto::ModelVersionStatus;
  const std::lock_guard guard(mutex_);
  const Entry& entry = entry_of(spec.name());
  const std::optional<int64_t> wanted = wanted_version(entry, spec);
  auto versions = entry.versions;
  for (const auto& [number, complaint] : entry.complaints) {
    absl::Status& error = versions[number].error;
    error = error.ok() ? absl::NotFoundError(complaint)
                       : absl::Status(error.code(), to_string(complaint, ' ', error.message()));
  }
  proto::GetModelStatusResponse response;
  for (const auto& [number, version] : versions) {
    if (wanted.value_or(number) != number) continue;
    Listed& listed = *response.add_model_version_status();
    listed.set_version(number);
    listed.set_state(version.servable     ? Listed::AVAILABLE
                     : version.is_loading ? Listed::LOADING
                                          : Listed::END);
    listed.mutable_status()->set_error_code(version.error.raw_code());
    listed.mutable_status()->set_error_message(message_for_client(version.error));
  }
  if (response.model_version_status().empty()) {
    fail_with(StatusCode::kNotFound, "The model '", spec.name(), "' has no ",
              wanted ? to_string("version ", *wanted) : "versions", ".");
  }
  return response;
}

}  // namespace runnel::tools
