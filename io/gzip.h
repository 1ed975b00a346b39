#pragma once

#include "runnel/io/text_decoder.h"

namespace runnel::internal {

/// The same bytes, unpacked if they are in the gzip format. Damage throws DATA_LOSS.
ByteSource gunzipped(ByteSource source);

}  // namespace runnel::internal
