// Attributes that start with "_" are ours. TensorFlow ignores them in a saved graph.
#include "runnel/ops/nn/ctc.h"

#include <cmath>
#include <limits>

#include "runnel/core/dispatch.h"
#include "runnel/core/resources.h"
#include "runnel/core/scopes.h"
#include "runnel/kernels/ctc/ctc.h"
#include "runnel/ops/array/debug.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"
#include "runnel/ops/support/traits.h"

namespace runnel {
namespace {

// Each path is three outputs of a node, so their number needs a bound.
constexpr int64_t kMostPaths = 1 << 16;

bool is_set(const Node& node, std::string_view name) {
  const bool* flag = node.find_attr<bool>(name);
  return flag != nullptr && *flag;
}

/// The type of the logits, which come first; the lengths come last.
Type logits_type(const Node& node) {
  const Type& logits = node.input(0);
  const Type& lengths = node.input(node.input_count() - 1);
  require_float(logits.dtype);
  require_index(lengths.dtype);
  return {logits.dtype, kernels::ctc_logits_shape(logits.shape, lengths.shape)};
}

// The loss.

void warn_of_infinities(const Node& node, const Resources& resources, const Tensor& loss) {
  std::vector<int64_t> items;
  dispatch_float(loss.dtype(), [&]<class T>() {
    for (int64_t item = 0; item < loss.size(); ++item) {
      if (std::isinf(loss.data<T>()[item])) items.push_back(item);
    }
  });
  if (items.empty()) return;
  const std::string which =
      items.size() == 1 ? to_string("item ", items[0]) : to_string("items ", format_values(items));
  resources.warn(
      node, Warning::Kind::impossible_ctc_label,
      to_string(
          "No valid path found. The CTC loss of batch ", which,
          " is infinite: no alignment spells the labels. Each label needs a frame, and so does a "
          "blank between equal ones. Set zero_infinity to count such items as zero."));
}

const OpDef kCtcLoss = {
    .name = "CTCLoss",
    .infer = [](const Node& node) -> Types {
      const Type logits = logits_type(node);
      require_index(node.input(1).dtype);
      require_index(node.input(2).dtype);
      const Shape entries = node.input(2).shape.with_rank(1, "the labels' values");
      if (!node.input(1).shape.compatible_with({entries[0], 2})) {
        fail("The labels must be a sparse matrix, but their indices have shape ",
             node.input(1).shape, " and their values ", entries, ".");
      }
      return {Type(logits.dtype, {logits.shape[1]}), logits};
    },
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      const kernels::CtcLossSettings settings = {
          node.attr<bool>("preprocess_collapse_repeated"), node.attr<bool>("ctc_merge_repeated"),
          node.attr<bool>("ignore_longer_outputs_than_inputs")};
      return [&node, &resources, settings, quiet = is_set(node, "_quiet")](KernelContext& context) {
        auto [loss, gradient] =
            kernels::ctc_loss(context.device(), context.input(0), context.input(1),
                              context.input(2), context.input(3), settings);
        if (!quiet) warn_of_infinities(node, resources, loss);
        context.output(0) = std::move(loss);
        context.output(1) = std::move(gradient);
      };
    },
    .gradient =
        [](Backward& backward) {
          if (backward.raw_grad(1)) {
            fail_with(absl::StatusCode::kUnimplemented,
                      "The CTC loss has no second derivative. Use "
                      "stop_gradient on its gradient to treat that as a constant.");
          }
          backward.add(0, expand_dims(backward.grad(), -1) * backward.output(1));
        },
};

// The decoders. Their outputs are each path's indices, then values, then shapes; then the scores.

Types decoder_types(const Node& node, int64_t paths) {
  const Type logits = logits_type(node);
  Type dense_shape(int64, {2});
  dense_shape.sizes = Shape{logits.shape[1], unknown};
  Types types(paths, Type(int64, {unknown, 2}));
  types.insert(types.end(), paths, Type(int64, {unknown}));
  types.insert(types.end(), paths, dense_shape);
  types.emplace_back(logits.dtype, Shape{logits.shape[1], paths});
  return types;
}

void set_decoder_outputs(KernelContext& context, kernels::CtcPaths paths) {
  const int count = static_cast<int>(paths.scores.dim(1));
  for (int path = 0; path < count; ++path) {
    kernels::SparseLabels labels = kernels::sparse_labels(context.device(), paths, path);
    context.output(path) = std::move(labels.indices);
    context.output(count + path) = std::move(labels.values);
    context.output(2 * count + path) = std::move(labels.dense_shape);
  }
  context.output(3 * count) = std::move(paths.scores);
}

/// Graphs from TensorFlow 1 have no such attribute.
int64_t blank_of(const Node& node) {
  const auto* blank = node.find_attr<int64_t>("blank_index");
  return blank != nullptr ? *blank : -1;
}

const OpDef kCtcGreedyDecoder = {
    .name = "CTCGreedyDecoder",
    .infer =
        [](const Node& node) {
          kernels::check_blank(blank_of(node), logits_type(node).shape[2]);
          return decoder_types(node, 1);
        },
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [blank = blank_of(node),
              merge = node.attr<bool>("merge_repeated")](KernelContext& context) {
        set_decoder_outputs(context, kernels::ctc_greedy_search(context.device(), context.input(0),
                                                                context.input(1), blank, merge));
      };
    },
    .gradient = no_gradient,
    .traits = &internal::kTightTraits,
};

kernels::BeamSettings beam_settings(const Node& node) {
  return {node.attr<int64_t>("beam_width"), node.attr<int64_t>("top_paths"),
          node.attr<bool>("merge_repeated"), is_set(node, "_textbook")};
}

const OpDef kCtcBeamSearchDecoder = {
    .name = "CTCBeamSearchDecoder",
    .infer =
        [](const Node& node) {
          const kernels::BeamSettings settings = beam_settings(node);
          kernels::check_beam_settings(settings);
          if (settings.paths > kMostPaths) {
            fail("top_paths is ", settings.paths, ", but at most ", kMostPaths, " are allowed.");
          }
          return decoder_types(node, settings.paths);
        },
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [settings = beam_settings(node)](KernelContext& context) {
        set_decoder_outputs(context, kernels::ctc_beam_search(context.device(), context.input(0),
                                                              context.input(1), settings));
      };
    },
    .gradient = no_gradient,
    .traits = &internal::kTightTraits,
};

// What the builders share.

/// TensorFlow's ops take lengths and labels as int32. Larger numbers stay out of range.
Value as_int32(const Value& x) {
  if (x.dtype() != int64) return x;
  using Limits = std::numeric_limits<int32_t>;
  return cast(clip_by_value(x, Limits::min(), Limits::max()), int32);
}

/// Two of TensorFlow's ops want the blank last, so any other is moved there, and the classes after
/// it are numbered one lower.
struct MovedBlank {
  MovedBlank(std::string_view op_name, const Value& original, int64_t blank_index)
      : logits(original) {
    const Shape shape = original.shape();
    if (blank_index == -1 || (shape.has_rank() && shape.rank() != 3)) return;
    const int64_t classes = shape.dim(2);
    const int64_t limit = classes != unknown ? classes : std::numeric_limits<int32_t>::max();
    if (blank_index < -limit || blank_index >= limit) {
      refuse(original.graph(), op_name,
             to_string("blank_index is ", blank_index, ", but the logits have shape ", shape, "."));
    }
    if (classes != unknown && blank_index == classes - 1) return;
    last = dim(original, 2) - 1;
    index = blank_index < 0 ? last + (blank_index + 1) : original.graph().constant(blank_index);
    logits = concat({subscript(original, {Ellipsis{}, Range{0, blank_index}}),
                     subscript(original, {Ellipsis{}, Range{blank_index + 1}}),
                     subscript(original, {Ellipsis{}, blank_index, NewAxis{}})},
                    2);
  }

  Value to_moved(const Value& labels) const {
    if (!index) return labels;
    return where(equal(labels, index), last, labels - cast(labels > index, int32));
  }
  Value from_moved(const Value& labels) const {
    return index ? labels + cast(labels >= cast(index, int64), int64) : labels;
  }

  Value logits;
  Value index;  // Where the blank was; None if nothing moved.
  Value last;
};

/// The first `label_length` labels of each row, as a sparse matrix.
Value without_padding(const Operand& labels, const Value& label_length, const Value& logits) {
  const std::vector<Value> inputs = dense_inputs(kCtcLoss.name, {labels, label_length});
  const Value& rows = inputs[0];
  if (!is_index(rows.dtype()) || !rows.shape().compatible_with(Shape::of_rank(2)) ||
      !is_index(inputs[1].dtype()) || !inputs[1].shape().compatible_with(Shape::of_rank(1))) {
    refuse(rows.graph(), kCtcLoss.name,
           to_string("Dense labels must be a matrix of int32 or int64, and label_length such a ",
                     "vector, but got ", rows, " and ", inputs[1], "."));
  }
  const Value lengths = as_int32(inputs[1]);
  const Value longest = dim(rows, 1);
  const Value is_valid = logical_and(reduce_all(logical_and(lengths >= 0, lengths <= longest)),
                                     equal(size(lengths), dim(logits, 1)));
  const ControlDependencies checked(
      rows.graph(),
      {assert_that(is_valid, {"label_length must have an entry for each item, from 0 to", longest,
                              "but it is", lengths})});
  const Value counts = sequence_mask(lengths, longest);
  return internal::assemble_sparse({where(counts), boolean_mask(rows, counts), shape(rows, int64)});
}

}  // namespace

Value ctc_loss(const Operand& labels, const Operand& logits, const Operand& sequence_length,
               CtcLossOptions options) {
  const std::vector<Value> inputs = dense_inputs(kCtcLoss.name, {logits, sequence_length});
  const Value sparse = options.label_length
                           ? without_padding(labels, options.label_length, inputs[0])
                           : labels.value();
  if (!sparse.is_sparse() || !is_index(sparse.dtype())) {
    refuse(inputs[0].graph(), kCtcLoss.name,
           to_string("The labels must be a SparseTensor of int32 or int64, but got ",
                     sparse ? to_string(sparse) : "a dense constant",
                     ". Dense labels need the option label_length."));
  }
  const MovedBlank blank(kCtcLoss.name, inputs[0], options.blank_index);
  Attrs attrs = {{"preprocess_collapse_repeated", options.preprocess_collapse_repeated},
                 {"ctc_merge_repeated", options.ctc_merge_repeated},
                 {"ignore_longer_outputs_than_inputs",
                  options.ignore_longer_outputs_than_inputs || options.zero_infinity}};
  if (options.zero_infinity) attrs.emplace_back("_quiet", true);
  const Value loss = add_op(kCtcLoss,
                            {blank.logits, sparse.indices(),
                             blank.to_moved(as_int32(sparse.values())), as_int32(inputs[1])},
                            std::move(attrs));
  return options.zero_infinity ? where(is_inf(loss), 0, loss) : loss;
}

CtcGreedyResult ctc_greedy_decoder(const Operand& logits, const Operand& sequence_length,
                                   CtcGreedyOptions options) {
  const std::vector<Value> inputs = dense_inputs(kCtcGreedyDecoder.name, {logits, sequence_length});
  const std::vector<Value> outputs = add_op_with_outputs(
      kCtcGreedyDecoder, {inputs[0], as_int32(inputs[1])},
      {{"merge_repeated", options.merge_repeated}, {"blank_index", options.blank_index}});
  return {internal::assemble_sparse(outputs), outputs[3]};
}

CtcBeamSearchResult ctc_beam_search_decoder(const Operand& logits, const Operand& sequence_length,
                                            CtcBeamSearchOptions options) {
  const std::string_view name = kCtcBeamSearchDecoder.name;
  const std::vector<Value> inputs = dense_inputs(name, {logits, sequence_length});
  const MovedBlank blank(name, inputs[0], options.blank_index);
  Attrs attrs = {{"beam_width", options.beam_width},
                 {"top_paths", options.top_paths},
                 {"merge_repeated", options.merge_repeated}};
  if (options.textbook) attrs.emplace_back("_textbook", true);
  const std::vector<Value> outputs = add_op_with_outputs(
      kCtcBeamSearchDecoder, {blank.logits, as_int32(inputs[1])}, std::move(attrs));

  CtcBeamSearchResult result = {.decoded = {}, .log_probability = outputs.back()};
  const int64_t paths = options.top_paths;
  for (int64_t path = 0; path < paths; ++path) {
    const Value labels = blank.from_moved(outputs[paths + path]);
    result.decoded.push_back(
        internal::assemble_sparse({outputs[path], labels, outputs[2 * paths + path]}));
  }
  return result;
}

OpList internal::ctc_ops() {
  static constexpr const OpDef* kOps[] = {&kCtcLoss, &kCtcGreedyDecoder, &kCtcBeamSearchDecoder};
  return kOps;
}

}  // namespace runnel
