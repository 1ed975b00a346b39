#include "runnel/runtime/schedule/code.h"

#include <memory>

#include "runnel/core/access.h"

namespace runnel::internal {

Machine::Machine(const Schedule& schedule, Tensor* slots, const Device& device, int64_t first_row,
                 int part)
    : schedule_(schedule),
      slots_(slots),
      device_(device),
      first_row_(first_row),
      part_(part),
      memory_(device.allocate(uint8, {schedule.arena_bytes +
                                      std::ssize(schedule.code) * int64_t{sizeof(Instruction)}})),
      arena_(memory_.mutable_data()),
      code_(reinterpret_cast<Instruction*>(arena_ + schedule.arena_bytes)),
      kept_(schedule.kept_tensors, Pooled<Tensor>(Access::allocator(device))) {
  std::uninitialized_copy(schedule.code.begin(), schedule.code.end(), code_);
  move_to(first_row);
  run(0);
}

void Machine::move_to(int64_t first_row) {
  first_row_ = first_row;
  for (int i = 0; i < std::ssize(schedule_.storages); ++i) {
    const Storage& storage = schedule_.storages[i];
    if (storage.uses.empty()) continue;
    switch (storage.kind) {
      case Storage::Kind::arena:
        place(i, in_arena(i));
        break;
      case Storage::Kind::constant:
        place(i, storage.value.data());
        break;
      case Storage::Kind::slot:
        place(i, slots_[storage.slot].data());
        break;
      case Storage::Kind::placed:
        break;
    }
  }
}

}  // namespace runnel::internal
