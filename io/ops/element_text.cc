// Ops that give one result for each string, or one string for each number.
#include <unicode/locid.h>
#include <unicode/unistr.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/io/features.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using namespace internal;

constexpr int64_t kWidestNumber = 1000;

// Whether a string attribute has the second of its two values.
bool chooses(const Node& node, std::string_view attr, std::string_view usual,
             std::string_view other) {
  const auto& value = node.attr<std::string>(attr);
  if (value != usual && value != other) {
    fail("The ", attr, " must be '", usual, "' or '", other, "', but is '", value, "'.");
  }
  return value == other;
}

template <bool kToUpper>
Kernel bind_case(const Node& node, Resources& /*resources*/) {
  return [is_unicode = chooses(node, "encoding", "", "utf-8")](KernelContext& context) {
    map_strings(context, [&](const std::string& text) {
      if (!is_unicode) return kToUpper ? absl::AsciiStrToUpper(text) : absl::AsciiStrToLower(text);
      if (text.size() > INT32_MAX / 4) fail("A string of ", text.size(), " bytes is too long.");
      icu::UnicodeString wide = icu::UnicodeString::fromUTF8(text);
      const icu::Locale& root = icu::Locale::getRoot();
      std::string mapped;
      return (kToUpper ? wide.toUpper(root) : wide.toLower(root)).toUTF8String(mapped);
    });
  };
}

// Where each unit of a string starts, and then its end.
std::vector<size_t> unit_starts(const std::string& text, bool in_characters) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!in_characters || (text[i] & 0xc0) != 0x80) starts.push_back(i);
  }
  starts.push_back(text.size());
  return starts;
}

bool counts_characters(const Node& node) { return chooses(node, "unit", "BYTE", "UTF8_CHAR"); }

Kernel bind_length(const Node& node, Resources& /*resources*/) {
  return [in_characters = counts_characters(node)](KernelContext& context) {
    context.output() = context.device().allocate(int32, context.input(0).shape());
    auto* length = context.output().mutable_data<int32_t>();
    for (const std::string& text : context.input(0).values<std::string>()) {
      *length++ =
          static_cast<int32_t>(in_characters ? unit_starts(text, true).size() - 1 : text.size());
    }
  };
}

// The positions and the lengths are scalars, or have the strings' shape.
Kernel bind_substr(const Node& node, Resources& /*resources*/) {
  require_index(node.input(1).dtype);
  require_index(node.input(2).dtype);
  return [in_characters = counts_characters(node)](KernelContext& context) {
    const Tensor& positions = context.input(1);
    const Tensor& lengths = context.input(2);
    positions.shape().merge(lengths.shape());
    if (positions.rank() > 0) positions.shape().merge(context.input(0).shape());
    int64_t next = 0;
    map_strings(context, [&](const std::string& text) {
      const int64_t i = positions.rank() > 0 ? next++ : 0;
      const std::vector<size_t> starts = unit_starts(text, in_characters);
      const int64_t size = std::ssize(starts) - 1, position = index_at(positions, i);
      if (position < -size || position > size) {
        fail("pos ", position, " is out of range for a string of length ", size, ".");
      }
      const int64_t first = position < 0 ? position + size : position;
      const int64_t count = std::min<uint64_t>(index_at(lengths, i), size - first);
      return text.substr(starts[first], starts[first + count] - starts[first]);
    });
  };
}

// The format for printf that an AsString's attributes describe.
std::string format_of(const Node& node) {
  const DType dtype = node.input(0).dtype;
  const int64_t width = node.attr<int64_t>("width"), precision = node.attr<int64_t>("precision");
  const bool scientific = node.attr<bool>("scientific"), shortest = node.attr<bool>("shortest");
  const auto& fill = node.attr<std::string>("fill");
  if (std::max(width, precision) > kWidestNumber) {
    fail("The width and the precision may be at most ", kWidestNumber, ".");
  }
  if ((scientific && shortest) ||
      (!is_float(dtype) && (scientific || shortest || precision >= 0))) {
    fail("Only floats have a precision, and are either scientific or shortest.");
  }
  if (fill.size() > 1 || fill.find_first_not_of(" +-0#") != std::string::npos) {
    fail("The fill must be one of ' ', '+', '-', '0' and '#', but is '", fill, "'.");
  }
  const char* conversion = scientific ? "e" : shortest ? "g" : is_float(dtype) ? "f" : "d";
  return to_string('%', fill, width > 0 ? std::to_string(width) : "",
                   precision >= 0 ? to_string('.', precision) : "",
                   dtype == string ? "s" : conversion);
}

Kernel bind_as_string(const Node& node, Resources& /*resources*/) {
  return [format = format_of(node)](KernelContext& context) {
    const Tensor& x = context.input(0);
    const absl::UntypedFormatSpec spec(format);
    Texts results(context.device());
    dispatch(x.dtype(), [&]<class T>() {
      for (const T& element : x.values<T>()) {
        std::string text;
        if constexpr (std::is_same_v<T, bool>) {
          text = element ? "true" : "false";
        } else if (!absl::FormatUntyped(&text, spec, {absl::FormatArg(element)})) {
          fail("Cannot format ", x.dtype(), " as ", format, ".");
        }
        results.add(std::move(text));
      }
    });
    context.output() = results.take(x.shape());
  };
}

const OpDef kLower = {
    .name = "StringLower", .infer = infer_for_each_string<string>, .bind = bind_case<false>};
const OpDef kUpper = {
    .name = "StringUpper", .infer = infer_for_each_string<string>, .bind = bind_case<true>};
const OpDef kStrip = {
    .name = "StringStrip", .infer = infer_for_each_string<string>, .compute = [](KernelContext& c) {
      map_strings(c,
                  [](const std::string& x) { return std::string(absl::StripAsciiWhitespace(x)); });
    }};
const OpDef kLength = {
    .name = "StringLength", .infer = infer_for_each_string<int32>, .bind = bind_length};
const OpDef kSubstr = {
    .name = "Substr", .infer = infer_for_each_string<string>, .bind = bind_substr};
const OpDef kAsString = {.name = "AsString",
                         .infer = [](const Node& node) -> Types {
                           format_of(node);
                           return {{string, node.input(0).shape}};
                         },
                         .bind = bind_as_string,
                         .gradient = no_gradient};

}  // namespace

Value string_lower(const Operand& strings) {
  return add_op(kLower, {strings}, {{"encoding", "utf-8"}});
}

Value string_upper(const Operand& strings) {
  return add_op(kUpper, {strings}, {{"encoding", "utf-8"}});
}

Value string_strip(const Operand& strings) { return add_op(kStrip, {strings}); }

Value as_string(const Operand& x) {
  return add_op(
      kAsString, {x},
      {{"precision", -1}, {"scientific", false}, {"shortest", false}, {"width", -1}, {"fill", ""}});
}

OpList internal::element_text_ops() {
  static constexpr std::array kOps = {&kLower, &kUpper, &kStrip, &kLength, &kSubstr, &kAsString};
  return kOps;
}

}  // namespace runnel
