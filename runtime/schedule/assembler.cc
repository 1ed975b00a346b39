// The assembler's storage: what lives where, and for how long.
#include "runnel/runtime/schedule/assembler.h"

#include <algorithm>
#include <map>

namespace runnel::internal {
namespace {

constexpr int64_t kCacheLine = 64;

int64_t whole_lines(int64_t bytes) { return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine; }

bool have_same_positions(const View& a, const View& b) {
  return a.element_bytes() == b.element_bytes() && a.layout.offset == b.layout.offset &&
         a.layout.strides == b.layout.strides;
}

}  // namespace

View Assembler::add_storage(Storage storage, DType dtype, const Shape& shape) {
  const View view = View::of(static_cast<int>(lifetimes_.size()), dtype, shape);
  schedule_->storages.push_back(std::move(storage));
  lifetimes_.push_back({.bytes = view.byte_size()});
  return view;
}

View Assembler::lasting(DType dtype, const Shape& shape, bool is_partial) {
  View view = add_storage({}, dtype, shape);
  view.is_partial = lifetimes_.back().is_partial = is_partial;
  return view;
}

View Assembler::temporary(DType dtype, const Shape& shape, bool is_partial) {
  const View view = lasting(dtype, shape, is_partial);
  lifetimes_.back().is_temporary = !is_setting_up_;
  return view;
}

View Assembler::constant(const Tensor& value) {
  return add_storage({.kind = Storage::Kind::constant, .value = value}, value.dtype(),
                     value.shape());
}

View Assembler::in_slot(int slot, DType dtype, const Shape& shape) {
  return add_storage({.kind = Storage::Kind::slot, .slot = slot}, dtype, shape);
}

View Assembler::placed(DType dtype, const Shape& shape) {
  return add_storage({.kind = Storage::Kind::placed}, dtype, shape);
}

Assembler::Use Assembler::resolved(Use use) const {
  while (use.storage >= 0 && lifetimes_[use.storage].moved_to.storage >= 0) {
    const Use& to = lifetimes_[use.storage].moved_to;
    use = {to.storage, use.offset + to.offset, use.row_bytes + to.row_bytes};
  }
  return use;
}

int Assembler::home(const View& view) const { return resolved({view.storage}).storage; }

bool Assembler::is_whole(const View& view) const {
  return view.is_contiguous() && view.layout.offset == 0 &&
         view.is_partial == lifetimes_[view.storage].is_partial &&
         view.byte_size() == lifetimes_[view.storage].bytes;
}

bool Assembler::is_invariant(const View& view) const {
  const Storage::Kind kind = schedule_->storages[view.storage].kind;
  return (kind == Storage::Kind::constant || kind == Storage::Kind::slot) && view.row_bytes == 0;
}

bool Assembler::redirect(const View& value, const View& target) {
  Lifetime& from = lifetimes_[value.storage];
  if (!from.is_temporary || !is_whole(value) || !target.is_contiguous()) return false;
  relocate(value, target);
  from.is_temporary = false;
  Lifetime& to = lifetimes_[target.storage];
  to.first = to.first < 0 ? from.first : std::min(to.first, from.first);
  to.last = std::max(to.last, from.last);
  return true;
}

void Assembler::relocate(const View& lasting, const View& target) {
  lifetimes_[lasting.storage].moved_to = {
      target.storage, target.layout.offset * target.element_bytes(), target.row_bytes};
}

bool Assembler::can_overwrite(const View& old, const View& value) const {
  const Lifetime& written = lifetimes_[home(value)];
  // Which instructions can run after a write. Jumps only go forward.
  std::vector<bool> follows_write(drafts_.size() + 1);
  for (int i = std::max(written.first, 0); i <= lifetimes_[home(old)].last; ++i) {
    const Draft& draft = drafts_[i];
    const bool writes = resolved(draft.uses.back()).storage == home(value);
    for (int k = 0; k < Instruction::kMostOperands; ++k) {
      const bool reads = resolved(draft.uses[k]).storage == home(old);
      if (reads && (follows_write[i] || (writes && !draft.is_aligned[k]))) return false;
    }
    if (!writes && !follows_write[i]) continue;
    const bool jumps = draft.instruction.is_jump();
    if (jumps && draft.instruction.count >= 0) follows_write[draft.instruction.count] = true;
    if (!jumps || draft.uses[0].storage >= 0) follows_write[i + 1] = true;
  }
  return true;
}

void Assembler::add(Instruction instruction, std::span<const View> operands, const View* result,
                    bool only_computes) {
  Draft draft = {instruction, {}, node_, {}, only_computes};
  const auto use = [&](const View& view) -> Use {
    if (!is_setting_up_) {
      Lifetime& lifetime = lifetimes_[home(view)];
      lifetime.last = static_cast<int>(drafts_.size());
      if (lifetime.first < 0) lifetime.first = lifetime.last;
    }
    return {view.storage, view.layout.offset * view.element_bytes(), view.row_bytes};
  };
  for (size_t i = 0; i < operands.size(); ++i) {
    draft.uses[i] = use(operands[i]);
    draft.is_aligned[i] = only_computes && have_same_positions(operands[i], *result);
  }
  if (result != nullptr) draft.uses.back() = use(*result);
  (is_setting_up_ ? setup_ : drafts_).push_back(draft);
}

void Assembler::act(Action action, const std::vector<View>& operands, const View* result) {
  add({.action = &schedule_->actions.emplace_back(std::move(action))}, operands, result, false);
}

int Assembler::jump(const View* unless, int64_t to) {
  add({.count = to}, {unless, unless != nullptr ? 1U : 0U}, nullptr, false);
  return static_cast<int>(drafts_.size()) - 1;
}

void Assembler::land(int jump) { drafts_[jump].instruction.count = std::ssize(drafts_); }

std::vector<bool> Assembler::find_needed() const {
  std::vector<bool> is_read(lifetimes_.size());
  std::vector<bool> is_needed(drafts_.size());
  for (size_t i = drafts_.size(); i-- > 0;) {
    const Draft& draft = drafts_[i];
    const int result = resolved(draft.uses.back()).storage;
    is_needed[i] = !draft.only_computes || !lifetimes_[result].is_temporary || is_read[result];
    for (const Use& use : draft.uses) {
      if (is_needed[i] && use.storage >= 0) is_read[resolved(use).storage] = true;
    }
  }
  return is_needed;
}

// A temporary takes the place of one of its size that has ended, which keeps the arena in cache.
void Assembler::lay_out_arena() {
  std::vector<int> order;
  for (int i = 0; i < std::ssize(lifetimes_); ++i) {
    const bool is_here = lifetimes_[i].moved_to.storage < 0;
    if (is_here && schedule_->storages[i].kind == Storage::Kind::arena) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(),
                   [this](int a, int b) { return lifetimes_[a].first < lifetimes_[b].first; });
  std::multimap<int64_t, int> places;  // The latest temporary of each place, by its size.
  for (const int i : order) {
    const Lifetime& lifetime = lifetimes_[i];
    const int64_t bytes = whole_lines(lifetime.bytes);
    auto [place, end] = places.equal_range(lifetime.is_temporary ? bytes : -1);
    while (place != end && lifetimes_[place->second].last >= lifetime.first) ++place;
    if (place != end) {
      schedule_->storages[i].offset = schedule_->storages[std::exchange(place->second, i)].offset;
      continue;
    }
    schedule_->storages[i].offset = schedule_->arena_bytes;
    schedule_->arena_bytes += bytes;
    if (lifetime.is_temporary) places.emplace(bytes, i);
  }
}

std::unique_ptr<Schedule> Assembler::finish() {
  Schedule& schedule = *schedule_;
  const auto append = [&](const Draft& draft) {
    for (int position = 0; position < std::ssize(draft.uses); ++position) {
      const Use use = resolved(draft.uses[position]);
      if (use.storage < 0) continue;
      schedule.storages[use.storage].uses.push_back(
          {static_cast<int>(schedule.code.size()), position, use.offset, use.row_bytes});
    }
    schedule.code.push_back(draft.instruction);
    schedule.nodes.push_back(draft.node);
  };
  jump();
  for (const Draft& draft : setup_) append(draft);
  append(drafts_.back());
  schedule.start = static_cast<int>(schedule.code.size());

  const std::vector<bool> is_needed = find_needed();
  std::vector<int64_t> positions;
  for (size_t i = 0; i < drafts_.size(); ++i) {
    positions.push_back(std::ssize(schedule.code));
    if (is_needed[i]) append(drafts_[i]);
  }
  for (Instruction& instruction : schedule.code) {
    if (!instruction.is_jump() || instruction.count < 0) continue;
    instruction.count = positions[instruction.count];
    if (instruction.count + 1 == std::ssize(schedule.code)) instruction.count = Instruction::kDone;
  }
  lay_out_arena();
  return std::move(schedule_);
}

}  // namespace runnel::internal
