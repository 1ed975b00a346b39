#include "runnel/runtime/schedule/chain.h"

#include "runnel/core/access.h"
#include "runnel/runtime/schedule/lowering.h"

namespace runnel::internal {
namespace {

constexpr int64_t kTileElements = 2048;
// Smaller values stay in cache whole, and are not worth a second thread.
constexpr int64_t kFewestTiledElements = 4 * kTileElements;

struct ChainResult {
  Type type;         // It has a value if that follows from the shapes.
  int storage = -1;  // Otherwise, where it is written.
  int donor = -1;    // The slot of an input that ends here, and that it may overwrite.
};

struct ChainCode {
  std::unique_ptr<Schedule> schedule;
  std::vector<ChainResult> results;
  Shape largest;  // Of its values.
  int64_t elements = 0;
};

class ChainLowering : public Lowering {
 public:
  using Lowering::Lowering;

  ChainCode compile(const Step& chain, const Slots& results) {
    lower(chain.members);
    ChainCode compiled;
    for (const Step& member : chain.members) {
      for (const int slot : {member.inputs[0].slot, member.first_output}) {
        const Shape& shape = known_.at(slot).type.shape;
        if (shape.num_elements() > compiled.largest.num_elements()) compiled.largest = shape;
      }
    }
    for (const int slot : results) {
      Known& value = known_.at(slot);
      ChainResult& result = compiled.results.emplace_back(ChainResult{value.type});
      if (value.type.value.has_value()) continue;
      const View target = code_.placed(value.type.dtype, value.type.shape);
      result.storage = target.storage;
      store(view_of(slot, value), target);
    }
    find_donors(chain, compiled.results);
    compiled.elements = code_.elements();
    compiled.schedule = code_.finish();
    return compiled;
  }

 private:
  // A tile may overwrite only an input of which each tile reads just its own rows.
  void find_donors(const Step& chain, std::vector<ChainResult>& results) {
    absl::flat_hash_set<int> taken;
    for (ChainResult& result : results) {
      if (result.storage < 0) continue;
      const View target = View::of(result.storage, result.type.dtype, result.type.shape);
      if (tiling_.axes() > 0 && !tiling_.covers(target.shape)) continue;
      for (const int slot : chain.releases) {
        const auto found = known_.find(slot);
        if (found == known_.end() || !found->second.is_outer || !found->second.view) continue;
        const View& old = *found->second.view;
        if (old.dtype == target.dtype && old.shape == target.shape &&
            !read_by_all_.contains(old.storage) && code_.can_overwrite(old, target) &&
            taken.insert(slot).second) {
          result.donor = slot;
          break;
        }
      }
    }
  }
};

}  // namespace

struct ChainRunner::Compiled {
  ChainCode tile;
  ChainCode last_tile;  // If that has fewer rows.
  int64_t rows = 1;
  int64_t tile_rows = 1;
};

namespace {

std::shared_ptr<ChainRunner::Compiled> compile(const Step& chain, const Slots& results,
                                               const Tensor* slots, std::vector<Fact>& facts) {
  const auto lower = [&](const Tiling& tiling) {
    return ChainLowering(slots, tiling, facts).compile(chain, results);
  };
  auto compiled = std::make_shared<ChainRunner::Compiled>();
  try {
    compiled->tile = lower({});
  } catch (const NoSchedule&) {
    return nullptr;
  }
  const Shape largest = compiled->tile.largest;
  const int64_t elements = compiled->tile.elements;
  if (largest.num_elements() < kFewestTiledElements) return compiled;
  int axes = 1;
  while (largest.slice(axes).num_elements() > kTileElements) ++axes;
  for (; axes > 0; --axes) {
    const Shape leading = largest.slice(0, axes);
    const int64_t rows = compiled->rows = leading.num_elements();
    const int64_t tile_rows = compiled->tile_rows =
        std::clamp<int64_t>(kTileElements / largest.slice(axes).num_elements(), 1, rows);
    if (rows == 1) break;
    try {
      compiled->tile = lower({leading, tile_rows});
      // What has no rows is computed again for each tile.
      if (compiled->tile.elements * (rows / tile_rows) > 2 * elements) continue;
      if (rows % tile_rows != 0) compiled->last_tile = lower({leading, rows % tile_rows});
      return compiled;
    } catch (const NoSchedule&) {
      continue;
    }
  }
  return nullptr;
}

}  // namespace

bool ChainRunner::run(const Step& chain, Tensor* slots, const Device& device) {
  int64_t size = 0;
  for (const auto& input : chain.inputs) size = std::max(size, slots[input.slot].size());
  const std::shared_ptr<const Compiled> compiled =
      cache_.find(slots, size < 16 * kFewestTiledElements,
                  [&](std::vector<Fact>& facts) { return compile(chain, results_, slots, facts); });
  if (compiled == nullptr) return false;

  const Measurement measurement(profile_, device);
  for (size_t i = 0; i < results_.size(); ++i) {
    const auto& [type, storage, donor] = compiled->tile.results[i];
    const bool is_in_place =
        donor >= 0 && slots[donor].rank() > 0 && slots[donor].is_sole_owner() &&
        (!compiled->last_tile.schedule || compiled->last_tile.results[i].donor == donor);
    slots[results_[i]] = storage < 0   ? type.value
                         : is_in_place ? slots[donor]
                                       : device.allocate(type.dtype, type.shape);
  }
  const auto run_tiles = [&](const ChainCode& code, int64_t first, int64_t last) {
    Machine machine(*code.schedule, slots, device, first * compiled->tile_rows, 0);
    for (int64_t tile = first; tile < last; ++tile) {
      if (tile > first) machine.move_to(tile * compiled->tile_rows);
      for (size_t i = 0; i < results_.size(); ++i) {
        const int storage = code.results[i].storage;
        if (storage >= 0) machine.place(storage, slots[results_[i]].data());
      }
      machine.run();
    }
  };
  const int64_t full_tiles = compiled->rows / compiled->tile_rows;
  // Each range sets a machine up, so it takes more than the usual share of the work.
  device.parallel_for(full_tiles, compiled->tile.elements / 4 + kTileElements / 2,
                      [&](int64_t first, int64_t last) { run_tiles(compiled->tile, first, last); });
  if (compiled->last_tile.schedule) run_tiles(compiled->last_tile, full_tiles, full_tiles + 1);
  return true;
}

}  // namespace runnel::internal
