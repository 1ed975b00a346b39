// Reading numbers and records from text.
#pragma once

#include <string>
#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

/// Parses each string as a decimal number, which may have spaces around it. Anything else, or an
/// integer that does not fit, fails the run.
Value string_to_number(const Operand& strings, DType dtype = float32);

struct CsvOptions {
  char field_delim = ',';
  /// Whether a field in double quotes may hold delimiters, line breaks and doubled quotes.
  bool use_quote_delim = true;
  /// A field that is exactly this counts as empty.
  std::string na_value = {};
  /// The columns to keep, in rising order; all, if empty.
  std::vector<int64_t> select_cols = {};
};

/// Splits each record into one value for each column, of the records' shape. `record_defaults` give
/// each column's dtype, and its value where a field is empty. A default with no elements, such as
/// `Tensor::zeros(int32, {0})`, makes the field required.
std::vector<Value> decode_csv(const Operand& records, const Operands& record_defaults,
                              const CsvOptions& options = {});

}  // namespace runnel
