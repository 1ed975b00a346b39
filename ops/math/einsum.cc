#include "runnel/ops/math/einsum.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/platform/printable.h"

namespace runnel {
namespace {

// The axes that "..." stands for have digits as labels, which end alike in every operand.
constexpr std::string_view kBroadcastLabels = "01234567";
constexpr std::string_view kEllipsis = "...";
constexpr size_t kLongestEquation = 1024;

// A value, with a label for each axis.
struct Term {
  Value value;
  std::string labels;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  bool has(char label) const { return labels.find(label) != std::string::npos; }
};

template <class Predicate>
std::string only(std::string labels, Predicate is_kept) {
  std::erase_if(labels, [&](char label) { return !is_kept(label); });
  return labels;
}

// `text` with its "..." replaced by this many labels.
std::string labels_of(std::string text, int broadcast_axes) {
  const size_t dots = text.find(kEllipsis);
  if (dots != std::string::npos) text.erase(dots, kEllipsis.size());
  if (!std::all_of(text.begin(), text.end(), absl::ascii_isalpha)) {
    fail("Each side of an equation has only letters, and at most one \"...\" for each operand.");
  }
  if (dots == std::string::npos) return text;
  return text.insert(dots, kBroadcastLabels.substr(kBroadcastLabels.size() - broadcast_axes));
}

Term read_term(const std::string& text, const Value& value) {
  const int named = static_cast<int>(labels_of(text, 0).size());
  const bool has_dots = std::ssize(text) != named;
  if (has_dots && !value.shape().has_rank()) {
    fail_with(absl::StatusCode::kUnimplemented, "\"...\" for an operand of unknown rank");
  }
  const int rank = value.shape().has_rank() ? value.shape().rank() : named;
  if (has_dots ? rank < named : rank != named) {
    fail("\"", text, "\" does not fit an operand of shape ", value.shape(), ".");
  }
  return {value.shape().has_rank() ? value : ensure_shape(value, Shape::of_rank(rank)),
          labels_of(text, rank - named)};
}

// True where two axes of a value of this rank have the same position.
Value on_diagonal(const Value& length, int first, int second, int rank) {
  const auto positions = [&](int axis) {
    std::vector<int64_t> sizes(rank - axis, 1);
    sizes[0] = -1;
    return reshape(range(length), sizes);
  };
  return equal(positions(first), positions(second));
}

// Sums over the axes that are not `needed`, and takes the diagonal of those with one label.
Term reduced(Term term, const std::string& needed) {
  for (int axis = static_cast<int>(term.labels.size()) - 1; axis >= 0; --axis) {
    const int first = term.axis_of(term.labels[axis]);
    if (first == axis && needed.find(term.labels[axis]) != std::string::npos) continue;
    if (first != axis) {
      const Value mask = on_diagonal(dim(term.value, axis), first, axis, term.value.shape().rank());
      term.value = where(mask, term.value, 0);
    }
    term.value = reduce_sum(term.value, axis);
    term.labels.erase(axis, 1);
  }
  return term;
}

Value arranged(const Term& term, const std::string& order) {
  if (term.labels == order) return term.value;
  std::vector<int> axes;
  for (const char label : order) axes.push_back(term.axis_of(label));
  return transpose(term.value, axes);
}

// Keeps a known size a constant.
Value size_of_axes(const Term& term, const std::string& labels) {
  Graph& graph = term.value.graph();
  Shape known;
  Value product;
  for (const char label : labels) {
    const int axis = term.axis_of(label);
    if (term.value.shape()[axis] != unknown) {
      known.push_back(term.value.shape()[axis]);
    } else {
      product = product ? product * dim(term.value, axis, int64) : dim(term.value, axis, int64);
    }
  }
  if (!product) return graph.constant(known.num_elements(), int64);
  return known.rank() == 0 ? product : product * known.num_elements();
}

Value reshaped(const Value& x, const std::vector<Operand>& sizes) {
  return sizes.empty() ? reshape(x, Shape()) : reshape(x, sizes);
}

// The term as matrices of `rows` by `columns`, and whether they are transposed, which spares a
// copy.
std::pair<Value, bool> as_matrices(const Term& term, const std::string& batch, std::string rows,
                                   std::string columns) {
  const bool is_transposed = !rows.empty() && !columns.empty() && term.labels.ends_with(rows);
  if (is_transposed) std::swap(rows, columns);
  const Value value = arranged(term, batch + rows + columns);
  if (rows.size() == 1 && columns.size() == 1) return {value, is_transposed};
  std::vector<Operand> sizes;
  for (const char label : batch) sizes.emplace_back(size_of_axes(term, {label}));
  sizes.insert(sizes.end(), {size_of_axes(term, rows), size_of_axes(term, columns)});
  return {reshape(value, sizes), is_transposed};
}

Term product(Term a, Term b, const std::string& needed) {
  a = reduced(a, b.labels + needed);
  b = reduced(b, a.labels + needed);
  const auto is_needed = [&](char label) { return needed.find(label) != std::string::npos; };
  const std::string shared = only(a.labels, [&](char label) { return b.has(label); });
  const std::string batch = only(shared, is_needed);
  const std::string summed = only(shared, [&](char label) { return !is_needed(label); });
  const std::string rows = only(a.labels, [&](char label) { return !b.has(label); });
  const std::string columns = only(b.labels, [&](char label) { return !a.has(label); });
  const auto [left, transpose_a] = as_matrices(a, batch, rows, summed);
  const auto [right, transpose_b] = as_matrices(b, batch, summed, columns);
  Term result = {matmul(left, right, {transpose_a, transpose_b}), batch + rows + columns};
  if (rows.size() == 1 && columns.size() == 1) return result;
  std::vector<Operand> sizes;
  for (const char label : result.labels) {
    const bool is_batch = a.has(label) && b.has(label);
    sizes.emplace_back(size_of_axes(is_batch ? result : a.has(label) ? a : b, {label}));
  }
  result.value = reshaped(result.value, sizes);
  return result;
}

void require_equal_sizes(const std::vector<Term>& terms) {
  std::array<std::optional<int64_t>, 128> sizes;
  for (const Term& term : terms) {
    for (int axis = 0; axis < std::ssize(term.labels); ++axis) {
      const char label = term.labels[axis];
      const int64_t size = term.value.shape()[axis];
      if (size == unknown || absl::ascii_isdigit(label)) continue;
      if (const int64_t other = sizes[label].value_or(size); other != size) {
        fail("The axis '", label, "' has the sizes ", other, " and ", size, ".");
      }
      sizes[label] = size;
    }
  }
}

// A label that the result repeats puts the values on that diagonal.
Value expanded(const Term& term, const std::string& labels) {
  std::string distinct;
  for (const char label : labels) {
    if (!term.has(label)) fail("The result's axis '", label, "' is in no operand.");
    if (distinct.find(label) == std::string::npos) distinct += label;
  }
  Value value = arranged(term, distinct);
  for (int axis = 0; axis < std::ssize(labels); ++axis) {
    const int first = static_cast<int>(labels.find(labels[axis]));
    if (first == axis) continue;
    value = expand_dims(value, axis);
    value = where(on_diagonal(dim(value, first), first, axis, value.shape().rank()), value, 0);
  }
  return value;
}

Value build(std::string equation, const std::vector<Value>& operands) {
  if (equation.size() > kLongestEquation) fail("The limit is ", kLongestEquation, " characters.");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<std::string> texts = absl::StrSplit(equation.substr(0, arrow), ',');
  if (texts.size() != operands.size()) {
    fail("It is for ", texts.size(), " operands, but there are ", operands.size(), ".");
  }
  std::vector<Term> terms;
  std::string all;
  for (size_t i = 0; i < texts.size(); ++i) {
    all += terms.emplace_back(read_term(texts[i], operands[i])).labels;
  }
  require_equal_sizes(terms);
  const auto uses = [&](char label) { return std::count(all.begin(), all.end(), label); };
  const int broadcast_axes = static_cast<int>(
      only(std::string(kBroadcastLabels), [&](char label) { return uses(label) > 0; }).size());
  std::string once = only(all, [&](char c) { return absl::ascii_isalpha(c) && uses(c) == 1; });
  std::sort(once.begin(), once.end());
  const std::string wanted = labels_of(
      arrow != std::string::npos ? equation.substr(arrow + 2) : "..." + once, broadcast_axes);
  if (broadcast_axes > 0 && wanted.find(kBroadcastLabels.back()) == std::string::npos) {
    fail("The result needs \"...\", as that stands for ", broadcast_axes, " axes.");
  }
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = wanted;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = product(result, terms[i], needed);
  }
  return expanded(reduced(result, wanted), wanted);
}

}  // namespace

Value einsum(const std::string& equation, const Operands& operands) {
  const std::vector<Value> values = dense_inputs("einsum", operands.matched());
  try {
    return build(equation, values);
  } catch (const Error& error) {
    if (!absl::IsInvalidArgument(error.status())) throw;
    refuse(values[0].graph(), "einsum",
           to_string("In \"", internal::printable(equation.substr(0, 60)), "\": ", error.what()));
  }
}

}  // namespace runnel
