#include "runnel/ops/text/strings.h"

#include <bit>
#include <limits>

#include "absl/strings/numbers.h"
#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

void require_strings(const Type& type) {
  if (type.dtype != string) fail("Expected strings, but got ", type.dtype, ".");
}

// Reads a number such as -12.5 at the start of the text, exactly, and returns its length. Returns 0
// for any that is less plain. Parsing is much of an input pipeline's time, and std::from_chars
// takes half as long again: 18 ns against 12 for a float such as -0.1234 (GCC 12, AMD EPYC).
template <class T>
size_t parse_short_decimal(std::string_view text, T& number) {
  constexpr std::array kPowers = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const bool is_negative = text.starts_with('-');
  size_t at = is_negative ? 1 : 0;
  uint64_t digits = 0;
  const auto read_digits = [&] {
    const size_t start = at;
    for (; at < text.size() && text[at] >= '0' && text[at] <= '9'; ++at) {
      digits = digits * 10 + (text[at] - '0');
    }
    return at - start;
  };
  const size_t before_point = read_digits();
  size_t after_point = 0;
  if (std::is_floating_point_v<T> && text.substr(at).starts_with('.')) {
    ++at;
    after_point = read_digits();
  }
  const size_t most =
      std::is_floating_point_v<T> ? kPowers.size() - 1 : std::numeric_limits<T>::digits10;
  if (before_point == 0 || before_point + after_point > most) return 0;
  if constexpr (std::is_integral_v<T>) {
    number = static_cast<T>(is_negative ? 0 - digits : digits);
  } else {
    // Both are exact, so this rounds once. Rounding again is safe unless it is halfway between
    // floats.
    const double size = static_cast<double>(static_cast<int64_t>(digits)) / kPowers[after_point];
    const auto bits = std::bit_cast<uint64_t>(size);
    if (std::is_same_v<T, float> && bits % (1 << 29) == 1 << 28) return 0;
    number = static_cast<T>(std::bit_cast<double>(bits | uint64_t{is_negative} << 63));
  }
  return at;
}

// Sets an element of a tensor of floats, indices or strings. Returns whether the text is one.
bool parse(std::string_view text, Tensor& out, int64_t i) {
  const absl::string_view number(text.data(), text.size());
  switch (out.dtype()) {
    case float32:
      return absl::SimpleAtof(number, out.mutable_data<float>() + i);
    case float64:
      return absl::SimpleAtod(number, out.mutable_data<double>() + i);
    case int32:
      return absl::SimpleAtoi(number, out.mutable_data<int32_t>() + i);
    case int64:
      return absl::SimpleAtoi(number, out.mutable_data<int64_t>() + i);
    case string:
      out.mutable_data<std::string>()[i] = text;
      return true;
    case uint8:
    case boolean:
      break;
  }
  return false;
}

const OpDef kStringToNumber = {
    .name = "StringToNumber",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 1);
      require_strings(node.input(0));
      const DType dtype = node.attr<DType>("out_type");
      if (!is_float(dtype) && !is_index(dtype)) fail("Cannot parse strings as ", dtype, ".");
      return {{dtype, node.input(0).shape}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [dtype = node.outputs[0].dtype](KernelContext& c) {
        c.output() = c.device().allocate(dtype, c.input(0).shape());
        kernels::Pacer pacer(c.device());
        for (int64_t i = 0; i < c.output().size(); ++i) {
          const std::string& text = c.input(0).data<std::string>()[i];
          pacer.advance(std::ssize(text) + 1);
          if (parse(text, c.output(), i)) continue;
          fail("Could not convert string ", i, ", \"", text, "\", to ", dtype, ".");
        }
      };
    },
    .gradient = no_gradient,
};

class CsvDecoder {
 public:
  explicit CsvDecoder(const Node& node)
      : columns_(node.input_count() - 1),
        options_{.use_quote_delim = node.attr<bool>("use_quote_delim"),
                 .na_value = node.attr<std::string>("na_value"),
                 .select_cols = node.attr<std::vector<int64_t>>("select_cols")} {
    const std::string& delimiter = node.attr<std::string>("field_delim");
    if (delimiter.size() != 1)
      fail("field_delim must be one character, but it is \"", delimiter, "\".");
    options_.field_delim = delimiter[0];
    numbers_end_fields_ = options_.na_value.empty() && delimiter.find_first_of(",;|\t ") == 0;
    if (columns_ < 1) fail("There must be a default for at least one column.");
    const std::vector<int64_t>& kept = options_.select_cols;
    if (kept.empty()) return;
    if (std::ssize(kept) != columns_ || kept[0] < 0 ||
        std::adjacent_find(kept.begin(), kept.end(), std::greater_equal<>()) != kept.end()) {
      fail("select_cols must list a column for each of the ", columns_,
           " defaults, in rising order, but it is ", format_values(kept), ".");
    }
  }

  void operator()(KernelContext& c) const {
    const Tensor& records = c.input(0);
    for (int column = 0; column < columns_; ++column) {
      const Tensor& fallback = c.input(column + 1);
      if (fallback.rank() > 1 || fallback.size() > 1) {
        fail("A default must have one element or none, but default ", column, " is ", fallback,
             ".");
      }
      if (records.rank() == 0 && fallback.dtype() != string) {
        Access::become_number(c.output(column), fallback.dtype());
      } else {
        c.output(column) = c.device().allocate(fallback.dtype(), records.shape());
        Access::require_room_for_text(c.device(),
                                      text_bytes(fallback) * static_cast<double>(records.size()));
      }
    }
    kernels::Pacer pacer(c.device());
    for (int64_t i = 0; i < records.size(); ++i) {
      pacer.advance(std::ssize(records.data<std::string>()[i]) + 1);
      decode(c, i);
    }
  }

 private:
  void decode(KernelContext& c, int64_t record) const {
    const std::vector<int64_t>& kept = options_.select_cols;
    const std::string& whole = c.input(0).data<std::string>()[record];
    std::string unescaped;
    std::string bad_field;  // A wrong number of fields is the likelier cause, so it is told first.
    int64_t found = 0;
    // What follows the last selected column is not read.
    for (size_t at = 0, field = 0; !whole.empty() && at <= whole.size(); ++at, ++field) {
      if (!kept.empty() && kept[found] != static_cast<int64_t>(field)) {
        next_field(whole, at, unescaped);
        continue;
      }
      const int column = static_cast<int>(found);
      if (found >= columns_ || !bad_field.empty()) {
        next_field(whole, at, unescaped);
      } else if (!take_number(whole, at, c.output(column), record)) {
        const std::string_view text = next_field(whole, at, unescaped);
        if (!store(c, column, record, text)) bad_field = complaint(c, column, record, text);
      }
      if (++found == std::ssize(kept)) break;
    }
    if (found != columns_) {
      fail("Expect ", columns_, " fields but have ", found, " in record ", record, ": ", whole);
    }
    if (!bad_field.empty()) fail(bad_field, "\n  The record is: ", whole);
  }

  // The quick way past a field that is just a number, which reads each character once.
  bool take_number(std::string_view record, size_t& at, Tensor& column, int64_t row) const {
    if (!numbers_end_fields_ || column.dtype() == string) return false;
    const size_t end =
        at + dispatch_number(column.dtype(), [&]<class T>() {
          return parse_short_decimal(record.substr(at), column.mutable_data<T>()[row]);
        });
    if (end == at || (end < record.size() && record[end] != options_.field_delim)) return false;
    at = end;
    return true;
  }

  // The field that starts at `at`, which moves to the delimiter after it, or to the end.
  std::string_view next_field(std::string_view record, size_t& at, std::string& unescaped) const {
    if (!options_.use_quote_delim || !record.substr(at).starts_with('"')) {
      const size_t start = at;
      for (; at < record.size() && record[at] != options_.field_delim; ++at) {
        const char letter = record[at];
        if (letter == '\r' || letter == '\n' || (letter == '"' && options_.use_quote_delim)) {
          fail("Unquoted fields cannot have quotes/CRLFs inside: ", record);
        }
      }
      return record.substr(start, at - start);
    }
    unescaped.clear();
    while (true) {
      const size_t quote = record.find('"', ++at);
      if (quote == record.npos) {
        fail("Quoted field has to end with quote followed by delim or end: ", record);
      }
      unescaped += record.substr(at, quote - at);
      at = quote + 1;
      if (at == record.size() || record[at] == options_.field_delim) return unescaped;
      if (record[at] != '"') {
        fail("Quote inside a string has to be escaped by another quote: ", record);
      }
      unescaped += '"';
    }
  }

  bool is_missing(std::string_view text) const { return text.empty() || text == options_.na_value; }

  // Returns whether the column can take the text.
  bool store(KernelContext& c, int column, int64_t record, std::string_view text) const {
    if (!is_missing(text)) return parse(text, c.output(column), record);
    const Tensor& fallback = c.input(column + 1);
    if (fallback.size() > 0) copy_elements(fallback, 0, c.output(column), record, 1);
    return fallback.size() > 0;
  }

  std::string complaint(KernelContext& c, int column, int64_t record, std::string_view text) const {
    if (is_missing(text)) {
      return to_string("Field ", column, " is required but missing in record ", record, "!");
    }
    const DType dtype = c.output(column).dtype();
    const std::string_view type = dtype == float32   ? "float"
                                  : dtype == float64 ? "double"
                                                     : name_of(dtype);
    return to_string("Field ", column, " in record ", record, " is not a valid ", type, ": ", text);
  }

  int columns_;
  CsvOptions options_;
  bool numbers_end_fields_;  // No number holds the delimiter, or stands for a missing value.
};

const OpDef kDecodeCsv = {
    .name = "DecodeCSV",
    .infer =
        [](const Node& node) {
          const CsvDecoder checks_the_attributes(node);
          require_strings(node.input(0));
          Types types;
          for (int i = 1; i < node.input_count(); ++i) {
            const DType dtype = node.input(i).dtype;
            if (dtype == boolean || dtype == uint8) fail("A column cannot be ", dtype, ".");
            types.emplace_back(dtype, node.input(0).shape);
          }
          return types;
        },
    .bind = [](const Node& node, Resources&) -> Kernel { return CsvDecoder(node); },
    .gradient = no_gradient,
};

}  // namespace

Value string_to_number(const Operand& strings, DType dtype) {
  return add_op(kStringToNumber, {strings}, {{"out_type", dtype}});
}

std::vector<Value> decode_csv(const Operand& records, const Operands& record_defaults,
                              const CsvOptions& options) {
  Operands inputs = {records};
  inputs.insert(inputs.end(), record_defaults.begin(), record_defaults.end());
  return add_op_with_outputs(kDecodeCsv, inputs,
                             {{"field_delim", std::string(1, options.field_delim)},
                              {"use_quote_delim", options.use_quote_delim},
                              {"na_value", options.na_value},
                              {"select_cols", options.select_cols}});
}

OpList internal::string_ops() {
  static constexpr std::array kOps = {&kDecodeCsv, &kStringToNumber};
  return kOps;
}

}  // namespace runnel
