// Ops that combine the elements along some axes. `axes` is one axis or a vector of them, counted
// from the end if negative; without it, all axes are reduced. NaN spreads through every reduction,
// and sums have the same bits for any number of threads.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

struct ReduceOptions {
  /// Whether the reduced axes stay, with size 1.
  bool keepdims = false;
};

Value reduce_sum(const Operand& x);
Value reduce_sum(const Operand& x, const Operand& axes, ReduceOptions options = {});
/// The mean of integers is truncated. The mean of no floats is NaN.
Value reduce_mean(const Operand& x);
Value reduce_mean(const Operand& x, const Operand& axes, ReduceOptions options = {});
Value reduce_prod(const Operand& x);
Value reduce_prod(const Operand& x, const Operand& axes, ReduceOptions options = {});
/// Equal extremes share the gradient.
Value reduce_max(const Operand& x);
Value reduce_max(const Operand& x, const Operand& axes, ReduceOptions options = {});
Value reduce_min(const Operand& x);
Value reduce_min(const Operand& x, const Operand& axes, ReduceOptions options = {});
Value reduce_all(const Operand& x);
Value reduce_all(const Operand& x, const Operand& axes, ReduceOptions options = {});
Value reduce_any(const Operand& x);
Value reduce_any(const Operand& x, const Operand& axes, ReduceOptions options = {});
/// log(sum(exp(x))), without overflow. If all of `x` is minus infinity, its gradient is 0.
Value reduce_logsumexp(const Operand& x);
Value reduce_logsumexp(const Operand& x, const Operand& axes, ReduceOptions options = {});

/// The position of the extreme along one axis; the first, if several are equal. An axis whose
/// positions do not fit `dtype` is refused.
Value argmax(const Operand& x, const Operand& axis = 0, DType dtype = int64);
Value argmin(const Operand& x, const Operand& axis = 0, DType dtype = int64);

struct CumulativeOptions {
  /// Whether each result leaves its own element out.
  bool exclusive = false;
  /// Whether the results run from the end.
  bool reverse = false;
};

/// The running sums or products along one axis.
Value cumsum(const Operand& x, const Operand& axis = 0, CumulativeOptions options = {});
/// Its first and second derivatives are right at zeros too.
Value cumprod(const Operand& x, const Operand& axis = 0, CumulativeOptions options = {});

}  // namespace runnel
