// Ops that turn raw text, tf.Examples and WAV files into numbers. They are TensorFlow's, so a model
// that has them saves and serves as any other.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

/// These two map all of Unicode, in UTF-8.
Value string_lower(const Operand& strings);
Value string_upper(const Operand& strings);
/// Removes ASCII white space from both ends.
Value string_strip(const Operand& strings);
/// Replaces every match of an RE2 pattern. In `rewrite`, \1 stands for the first group.
Value regex_replace(const Operand& strings, const std::string& pattern, const std::string& rewrite);

/// Cuts each string of a vector at `separator`, or at runs of white space if that is empty. The
/// result is ragged, with a row for each string.
Value string_split(const Operand& strings, const std::string& separator = "");
/// Joins values of one shape, or scalars, element by element.
Value string_join(const Operands& strings, const std::string& separator = "");
/// Joins the strings along an axis.
Value reduce_join(const Operand& strings, const Operand& axis, const std::string& separator = "");
/// For each row of a ragged matrix and each of `widths`, every run of that many tokens, joined.
Value ngrams(const Operand& tokens, const std::vector<int64_t>& widths,
             const std::string& separator = " ");
/// Integers in decimal, floats with six decimal places, and "true" or "false".
Value as_string(const Operand& x);
/// FarmHash's Fingerprint64 of each string, modulo `num_buckets`, as int64.
Value string_to_hash_bucket_fast(const Operand& strings, int64_t num_buckets);

/// A map from strings or integers to scalars, which each session keeps. `save_model` saves what the
/// session has in it.
class HashTable {
 public:
  /// From two vectors of one length. `name` must differ from that of the graph's other tables.
  HashTable(Graph& graph, const std::string& name, const Operand& keys, const Operand& values);

  /// The operation that fills it. Run this before any lookup.
  const Value& initializer() const { return initializer_; }
  /// The value of each key, or else `default_value`.
  Value lookup(const Operand& keys, const Operand& default_value) const;
  /// The number of keys, as int64.
  Value size() const;

 private:
  Value handle_;
  Value initializer_;
};

/// What to read of a tf.Example. `dtype` is float32, int64 or string.
struct Feature {
  DType dtype = float32;
  /// The shape of one example's values. If there is none, their number varies, and the result is
  /// sparse.
  std::optional<Shape> shape = Shape();
  /// For examples that lack it. Without one, those fail the run.
  Tensor default_value = {};
};

/// Reads a vector of serialized tf.Examples. Each result has the examples along its first axis.
std::map<std::string, Value> parse_example(const Operand& serialized,
                                           const std::map<std::string, Feature>& features);

struct Audio {
  /// float32 in [-1, 1), of shape (samples, channels).
  Value samples;
  Value sample_rate;
};

/// Reads the bytes of a WAV file of 16-bit PCM.
Audio decode_wav(const Operand& contents);

}  // namespace runnel
