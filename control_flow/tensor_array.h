#pragma once

#include "runnel/core/graph.h"
#include "runnel/ops/array/tensor_array_options.h"

namespace runnel {

/// A list of tensors in a graph, for reading a loop's inputs and collecting its outputs. Its
/// gradient is dense, and costs only the elements that were read.
///
/// It is a value: a write gives a new array and leaves this one as it was. That costs one element
/// if nothing else uses this one afterwards. An element can be written once and read many times.
/// One that was never written reads as zeros, if its shape is known.
class TensorArray : public Value {
 public:
  TensorArray() = default;
  TensorArray(Graph& graph, DType dtype, const Operand& size,
              const TensorArrayOptions& options = {}, SourceLine line = SourceLine::here());
  /// Throws unless the value is an array.
  TensorArray(const Value& value, SourceLine line = SourceLine::here());

  Value read(const Operand& index, SourceLine line = SourceLine::here()) const;
  /// The elements at `indices`, or all of them, along a new first axis.
  Value gather(const Operand& indices, SourceLine line = SourceLine::here()) const;
  Value stack(SourceLine line = SourceLine::here()) const;
  /// All the elements, joined along their first axis.
  Value concat(SourceLine line = SourceLine::here()) const;
  Value size(SourceLine line = SourceLine::here()) const;

  [[nodiscard]] TensorArray write(const Operand& index, const Operand& value,
                                  SourceLine line = SourceLine::here()) const;
  /// These write the rows of `value` at `indices`, or from 0 on. They copy nothing.
  [[nodiscard]] TensorArray scatter(const Operand& indices, const Operand& value,
                                    SourceLine line = SourceLine::here()) const;
  [[nodiscard]] TensorArray unstack(const Operand& value,
                                    SourceLine line = SourceLine::here()) const;
  /// Writes `lengths[i]` rows of `value` to each element `i`.
  [[nodiscard]] TensorArray split(const Operand& value, const Operand& lengths,
                                  SourceLine line = SourceLine::here()) const;
};

}  // namespace runnel
