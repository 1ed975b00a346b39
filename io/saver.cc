#include "runnel/io/saver.h"

#include "runnel/core/scopes.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/files.h"
#include "runnel/io/restoring.h"
#include "runnel/ops/array/basic.h"

namespace runnel {

using internal::or_throw;

Saver::Saver(Graph& graph, std::vector<Variable> variables) : variables_(std::move(variables)) {
  for (const Variable& variable : variables_) names_.push_back(variable.name());
  build(graph);
}

void Saver::add(const std::string& name, const Variable& variable) {
  names_.push_back(name);
  variables_.push_back(variable);
}

void Saver::build(Graph& graph) {
  const NameScope scope(graph, "save");
  std::vector<Value> assignments;
  for (const Variable& variable : variables_) {
    new_values_.push_back(graph.placeholder(variable.name(), variable.dtype(), variable.shape()));
    assignments.push_back(assign(variable, new_values_.back()));
  }
  assign_all_ = group(graph, assignments);
}

absl::Status Saver::save(Session& session, const std::string& prefix) const {
  const absl::StatusOr<Results> values = session.run(variables_);
  if (!values.ok()) return values.status();
  NamedTensors tensors;
  for (size_t i = 0; i < variables_.size(); ++i) {
    tensors[names_[i]] = (*values)[i].tensor();
  }
  return write_checkpoint(prefix, tensors);
}

absl::Status Saver::restore(Session& session, const std::string& prefix) const {
  return internal::catching<absl::Status>([&] {
    const CheckpointReader checkpoint = or_throw(CheckpointReader::open(prefix));
    std::vector<Feed> feeds;
    feeds.reserve(variables_.size());
    for (size_t i = 0; i < variables_.size(); ++i) {
      feeds.emplace_back(
          new_values_[i],
          internal::checked_for(variables_[i], names_[i], or_throw(checkpoint.read(names_[i]))));
    }
    return session.run(assign_all_, feeds).status();
  });
}

}  // namespace runnel
