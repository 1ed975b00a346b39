#include "runnel/ops/fused/dilation.h"

#include <algorithm>

#include "runnel/core/elements.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/array/space_to_batch.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/convolution.h"
#include "runnel/ops/nn/convolution_op.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

using Sizes = std::vector<int64_t>;

const Node& source_of(const Node& node) { return *node.inputs[0].node; }

bool is_plain_convolution(const Node& node) {
  if (!is_convolution(node) || node.attr<std::string>("padding") != "VALID") return false;
  const Sizes* dilations = node.find_attr<Sizes>("dilations");
  return node.attr<Sizes>("strides") == Sizes(4, 1) && (!dilations || *dilations == Sizes(4, 1));
}

// A convolution of sequences has images with a height of 1.
bool adds_height(const Node& expand, const Node& squeeze) {
  if (role_of(expand) != Role::expand_dims || role_of(squeeze) != Role::squeeze) return false;
  const int64_t axis = expand.input(1).as_index().value_or(0);
  const Sizes& removed = squeeze.attr<Sizes>("squeeze_dims");
  return (axis == 1 || axis == -3) && (removed == Sizes{1} || removed == Sizes{-3});
}

// The paddings that are left once the crops are taken from them, if those are known.
std::optional<Sizes> net_paddings(const Tensor& paddings, const Tensor& crops) {
  if (!paddings.has_value() || !crops.has_value()) return {};
  Sizes net(8 - 2 - paddings.size(), 0);
  for (int64_t i = 0; i < paddings.size(); ++i) {
    net.push_back(index_at(paddings, i) - index_at(crops, i));
    if (net.back() < 0) return {};
  }
  net.resize(8);
  return net;
}

}  // namespace

Value as_dilated_convolution(const Node& node) {
  if (node.op != &kBatchToSpace) return {};
  const Tensor& block = node.input(1).value;
  const bool is_sequence = block.size() == 1;
  const Node& after = source_of(node);
  if (block.size() < 1 || block.size() > 2 || after.inputs.empty()) return {};
  const Node& convolution = is_sequence ? source_of(after) : after;
  if (!is_plain_convolution(convolution)) return {};
  const Node& before = source_of(convolution);
  if (is_sequence && !adds_height(before, after)) return {};
  const Node& spread = is_sequence ? source_of(before) : before;
  const auto waits = [](const Node* part) { return !part->control_inputs.empty(); };
  if (spread.op != &kSpaceToBatch || !(spread.input(1).value == block) ||
      std::ranges::any_of(std::array{&node, &after, &convolution, &before, &spread}, waits)) {
    return {};
  }

  const Value filters(convolution.inputs[1]);
  const Size2D dilations = {is_sequence ? 1 : index_at(block, 0),
                            index_at(block, block.size() - 1)};
  Value x(spread.inputs[0]);
  if (is_sequence) x = expand_dims(x, 1);
  if (const auto net = net_paddings(spread.input(2).value, node.input(2).value)) {
    x = add_op(*convolution.op, {x, filters},
               {{"strides", Sizes(4, 1)},
                {"dilations", Sizes{1, dilations[0], dilations[1], 1}},
                {"padding", "EXPLICIT"},
                {"explicit_paddings", *net}});
  } else {
    // The edges of all four axes.
    const auto widened = [&](Output edges) {
      return pad(cast(Value(edges), int64), {{is_sequence ? 2 : 1, 1}, {0, 0}});
    };
    x = conv2d(pad(x, widened(spread.inputs[2])), filters, {.dilations = dilations});
    const std::vector<Value> crops = unstack(widened(node.inputs[2]), 1, 2);
    x = slice(x, crops[0], shape(x, int64) - crops[0] - crops[1]);
  }
  return is_sequence ? squeeze(x, {1}) : x;
}

}  // namespace runnel::internal
