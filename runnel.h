// The whole public interface of runnel::runnel.
#pragma once

#include "runnel/core/data.h"
#include "runnel/core/graph.h"
#include "runnel/core/scopes.h"
#include "runnel/inspect/gradient_checker.h"
#include "runnel/ops/basic.h"
#include "runnel/ops/elementwise.h"
#include "runnel/ops/gradients.h"
#include "runnel/ops/slices.h"
#include "runnel/ops/variables.h"
#include "runnel/runtime/session.h"
