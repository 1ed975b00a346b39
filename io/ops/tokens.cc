// Ops that cut strings into tokens, and join them again.
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "runnel/core/elements.h"
#include "runnel/io/features.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/sparse/ragged.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/bins.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/ragged.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/traits.h"

namespace runnel {
namespace {

using namespace internal;

constexpr int64_t kWidestNgram = 1 << 16;
constexpr std::string_view kWhiteSpace = " \t\n\v\f\r";

// Splitting.

Types infer_split(const Node& node) {
  require_strings(node, 2);
  const Shape strings = node.input(0).shape.with_rank(1, "the strings");
  node.input(1).shape.with_rank(0, "the separator");
  return {
      {int64, {unknown, 2}}, {string, {unknown}}, type_listing({strings[0], unknown}, int64, {2})};
}

template <class Split>
void split_each(KernelContext& context, Split split) {
  context.input(0).shape().with_rank(1, "the strings");
  const auto separator = context.input(1).scalar<std::string>();
  Texts tokens(context.device());
  std::vector<int64_t> lengths;
  for (const std::string& text : context.input(0).values<std::string>()) {
    const int64_t before = tokens.size();
    split(text, separator, tokens);
    lengths.push_back(tokens.size() - before);
  }
  set_rows(context, lengths);
  context.output(1) = tokens.take();
}

// Each of the separator's bytes separates. With none, each byte is a token.
Kernel bind_split_at_bytes(const Node& node, Resources& /*resources*/) {
  return [skips_empty = node.attr<bool>("skip_empty")](KernelContext& context) {
    split_each(context, [&](const std::string& text, const std::string& bytes, Texts& tokens) {
      if (text.empty()) return;
      for (const auto token : absl::StrSplit(text, absl::ByAnyChar(bytes))) {
        if (!skips_empty || !token.empty()) tokens.add(std::string(token));
      }
    });
  };
}

// As Python's `split`.
Kernel bind_split(const Node& node, Resources& /*resources*/) {
  return [most = node.attr<int64_t>("maxsplit")](KernelContext& context) {
    split_each(context, [&](std::string_view rest, const std::string& separator, Texts& tokens) {
      for (int64_t cuts = 0;; ++cuts) {
        if (separator.empty() && most != 0) {
          rest.remove_prefix(std::min(rest.find_first_not_of(kWhiteSpace), rest.size()));
          if (rest.empty() && cuts != most) return;
        }
        const size_t end =
            separator.empty() ? rest.find_first_of(kWhiteSpace) : rest.find(separator);
        if (cuts == most || (end == rest.npos && !separator.empty())) break;
        tokens.add(std::string(rest.substr(0, end)));
        rest.remove_prefix(std::min(end, rest.size()) + separator.size());
      }
      tokens.add(std::string(rest));
    });
  };
}

// Joining.

// Adds the `count` strings that `piece` gives, as one.
template <class Piece>
void add_joined(Texts& texts, int64_t count, const std::string& separator, Piece piece) {
  double bytes = static_cast<double>(count) * static_cast<double>(separator.size());
  for (int64_t i = 0; i < count; ++i) bytes += static_cast<double>(piece(i).size());
  if (bytes > 65536) texts.expect(bytes);
  std::string joined;
  for (int64_t i = 0; i < count; ++i) (i > 0 ? joined += separator : joined) += piece(i);
  texts.add(std::move(joined));
}

Shape joined_shape(Arguments args) {
  Shape shape;
  bool may_be_other = false;
  for (int i = 0; i < args.count(); ++i) {
    require_same(args.dtype(i), string);
    may_be_other |= !args.shape(i).has_rank();
    if (args.shape(i).rank() > 0)
      shape = args.shape(i).merge(shape.rank() > 0 ? shape : Shape::any());
  }
  return may_be_other && shape.rank() == 0 ? Shape::any() : shape;
}

Kernel bind_join(const Node& node, Resources& /*resources*/) {
  return [separator = node.attr<std::string>("separator")](KernelContext& context) {
    const Shape shape = joined_shape(context);
    Texts joined(context.device());
    for (int64_t i = 0; i < shape.num_elements(); ++i) {
      add_joined(joined, context.input_count(), separator, [&](int64_t n) -> const std::string& {
        const Tensor& part = context.input(static_cast<int>(n));
        return part.data<std::string>()[part.rank() > 0 ? i : 0];
      });
    }
    context.output() = joined.take(shape);
  };
}

Shape reduced_shape(Arguments args, bool keeps_axes) {
  require_same(args.dtype(0), string);
  const Shape& whole = args.shape(0);
  const auto axes = axis_set(args, args.integers(1, "the axes", 0, 1));
  if (!axes || !whole.has_rank()) return Shape::of_rank(keeps_axes ? whole.rank() : unknown);
  Shape shape;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (keeps_axes || !(*axes)[axis]) shape.push_back((*axes)[axis] ? 1 : whole[axis]);
  }
  return shape;
}

// The axis that is listed first changes fastest.
Kernel bind_reduce_join(const Node& node, Resources& /*resources*/) {
  return [separator = node.attr<std::string>("separator"),
          keeps_axes = node.attr<bool>("keep_dims")](KernelContext& context) {
    const Shape shape = reduced_shape(context, keeps_axes);
    const Tensor& x = context.input(0);
    std::vector<int> order;
    for (int64_t i = context.input(1).size(); i-- > 0;) {
      order.push_back(x.shape().axis_index(index_at(context.input(1), i)));
    }
    for (int axis = x.rank(); axis-- > 0;) {
      if (std::count(order.begin(), order.end(), axis) == 0) order.insert(order.begin(), axis);
    }
    kernels::Layout layout;
    Shape arranged;
    for (const int axis : order) {
      layout.strides[arranged.rank()] = kernels::Layout::of(x.shape()).strides[axis];
      arranged.push_back(x.dim(axis));
    }
    const Tensor rows = kernels::read_strided(context.device(), x, layout, arranged);
    const int64_t count = x.size() / std::max<int64_t>(shape.num_elements(), 1);
    Texts joined(context.device());
    for (int64_t row = 0; row < shape.num_elements(); ++row) {
      add_joined(joined, count, separator, [&](int64_t i) -> const std::string& {
        return rows.data<std::string>()[row * count + i];
      });
    }
    context.output() = joined.take(shape);
  };
}

class Ngrams {
 public:
  explicit Ngrams(const Node& node)
      : separator_(node.attr<std::string>("separator")),
        left_(node.attr<std::string>("left_pad")),
        right_(node.attr<std::string>("right_pad")),
        widths_(node.attr<std::vector<int64_t>>("ngram_widths")),
        padding_(node.attr<int64_t>("pad_width")),
        keeps_short_rows_(node.attr<bool>("preserve_short_sequences")) {
    const auto is_wrong = [](int64_t width) { return width < 1 || width > kWidestNgram; };
    if (std::any_of(widths_.begin(), widths_.end(), is_wrong) || padding_ > kWidestNgram) {
      fail("The widths must be in [1, ", kWidestNgram, "], and the padding no larger.");
    }
  }

  void operator()(KernelContext& context) const {
    const Device& device = context.device();
    context.input(0).shape().with_rank(1, "the tokens");
    const std::span<const std::string> tokens = context.input(0).values<std::string>();
    const Tensor& splits = context.input(1);
    if (splits.size() > 0) kernels::Ragged{context.input(0)}.group(device, splits);
    Texts ngrams(device);
    context.output(1) = device.zeros(splits.dtype(), splits.shape());
    for (int64_t row = 1; row < splits.size() && !tokens.empty(); ++row) {
      device.stop_if_interrupted();
      const int64_t first = index_at(splits, row - 1);
      add_row(tokens.subspan(first, index_at(splits, row) - first), ngrams);
      dispatch_index(splits.dtype(), [&]<class T>() {
        context.output(1).mutable_data<T>()[row] = static_cast<T>(ngrams.size());
      });
    }
    context.output(0) = ngrams.take();
  }

 private:
  void add_row(std::span<const std::string> tokens, Texts& ngrams) const {
    const int64_t length = std::ssize(tokens), before = ngrams.size();
    const auto add = [&](int64_t start, int64_t width) {
      add_joined(ngrams, width, separator_, [&](int64_t i) -> const std::string& {
        return start + i < 0 ? left_ : start + i < length ? tokens[start + i] : right_;
      });
    };
    for (const int64_t width : widths_) {
      const int64_t padding = padding_ < 0 ? width - 1 : std::min(padding_, width - 1);
      for (int64_t start = -padding; start + width <= length + padding; ++start) add(start, width);
    }
    if (keeps_short_rows_ && length > 0 && ngrams.size() == before) {
      if (padding_ < 0) fail("With no widths, preserve_short_sequences needs a pad_width.");
      add(-padding_, length + 2 * padding_);
    }
  }

  std::string separator_, left_, right_;
  std::vector<int64_t> widths_;
  int64_t padding_;
  bool keeps_short_rows_;
};

const OpDef kSplitAtBytes = {.name = "StringSplit",
                             .infer = infer_split,
                             .bind = bind_split_at_bytes,
                             .traits = &kTightTraits};
const OpDef kSplit = {
    .name = "StringSplitV2", .infer = infer_split, .bind = bind_split, .traits = &kTightTraits};
const OpDef kJoin = {.name = "StringJoin",
                     .infer =
                         [](const Node& node) {
                           return Types{{string, joined_shape(node)}};
                         },
                     .bind = bind_join};
const OpDef kReduceJoin = {.name = "ReduceJoin",
                           .infer = [](const Node& node) -> Types {
                             return {{string, reduced_shape(node, node.attr<bool>("keep_dims"))}};
                           },
                           .bind = bind_reduce_join};
const OpDef kNgrams = {.name = "StringNGrams",
                       .infer = [](const Node& node) -> Types {
                         require_strings(node);
                         require_index(node.input(1).dtype);
                         [[maybe_unused]] const Ngrams checked(node);
                         return {
                             {string, {unknown}},
                             {node.input(1).dtype, node.input(1).shape.with_rank(1, "the splits")}};
                       },
                       .bind = [](const Node& node, Resources&) -> Kernel { return Ngrams(node); }};

}  // namespace

Value string_split(const Operand& strings, const std::string& separator) {
  const std::vector<Value> parts =
      add_op_with_outputs(kSplit, {strings, separator}, {{"maxsplit", -1}});
  const Value lengths = bincount(subscript(parts[0], {Range{}, 0}), subscript(parts[2], {0}));
  return ragged_from_row_lengths(parts[1], cast(lengths, int64));
}

Value string_join(const Operands& strings, const std::string& separator) {
  return add_op(kJoin, strings, {{"separator", separator}});
}

Value reduce_join(const Operand& strings, const Operand& axis, const std::string& separator) {
  return add_op(kReduceJoin, {strings, axis}, {{"keep_dims", false}, {"separator", separator}});
}

Value ngrams(const Operand& tokens, const std::vector<int64_t>& widths,
             const std::string& separator) {
  const Value& rows = require_kind("ngrams", tokens, Value::Kind::ragged);
  if (rows.ragged_rank() != 1) refuse(rows.graph(), "ngrams", "The tokens must be a matrix.");
  const std::vector<Value> parts = add_op_with_outputs(kNgrams, {rows.parts()[1], rows.parts()[0]},
                                                       {{"separator", separator},
                                                        {"ngram_widths", widths},
                                                        {"left_pad", ""},
                                                        {"right_pad", ""},
                                                        {"pad_width", 0},
                                                        {"preserve_short_sequences", false}});
  return ragged_from_row_splits(parts[0], parts[1]);
}

OpList internal::token_ops() {
  static constexpr std::array kOps = {&kSplitAtBytes, &kSplit, &kJoin, &kReduceJoin, &kNgrams};
  return kOps;
}

}  // namespace runnel
