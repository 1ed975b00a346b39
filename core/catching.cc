#include "runnel/core/catching.h"

#include <new>
#include <stdexcept>

namespace runnel::internal {

Error current_error(std::optional<absl::StatusCode> otherwise) {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(absl::ResourceExhaustedError("Out of memory."));
  } catch (const std::length_error&) {
    return Error(absl::ResourceExhaustedError("Out of memory."));
  } catch (const std::exception& other) {
    if (!otherwise) throw;
    return Error(absl::Status(*otherwise, other.what()));
  }
}

}  // namespace runnel::internal
