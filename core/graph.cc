#include "runnel/core/graph.h"

#include "runnel/core/graph_state.h"

namespace runnel {

Graph::Graph() : state_(std::make_unique<internal::GraphState>(*this)) {}

Graph::~Graph() = default;

void Graph::set_random_seed(int64_t seed) { state_->random_seed = seed; }

void Graph::on_warning(WarningHandler handler) {
  state_->warnings.set_handler(std::nullopt, std::move(handler));
}

void Graph::on_warning(Warning::Kind kind, WarningHandler handler) {
  state_->warnings.set_handler(kind, std::move(handler));
}

}  // namespace runnel
