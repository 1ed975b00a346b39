#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <typeindex>

#include "runnel/core/warnings.h"

namespace runnel {

struct Node;

/// The state that a session keeps between runs, such as its variables. Safe to share between
/// threads; each piece of state guards itself.
class Resources {
 public:
  /// The `State` of this name, default-constructed at first. It lives as long as the session.
  template <class State>
  State& get(const std::string& name) {
    const std::lock_guard guard(mutex_);
    std::shared_ptr<void>& state = states_[{typeid(State), name}];
    if (state == nullptr) state = std::make_shared<State>();
    return *static_cast<State*>(state.get());
  }

  /// Reports a warning from the kernel of `node`.
  void warn(const Node& node, Warning::Kind kind, const std::string& message) const;

 private:
  friend class internal::Access;

  explicit Resources(WarningHandler on_warning) : on_warning_(std::move(on_warning)) {}

  WarningHandler on_warning_;
  std::mutex mutex_;
  std::map<std::pair<std::type_index, std::string>, std::shared_ptr<void>> states_;
};

}  // namespace runnel
