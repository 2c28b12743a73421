#include "worker/core_memory.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace podsim {

Bytes& Slot::on(int core) {
  const std::size_t in_a_run = cores.empty() ? 0 : core - cores.front();
  if (in_a_run < cores.size() && cores[in_a_run] == core) return values[in_a_run];
  const auto found = std::lower_bound(cores.begin(), cores.end(), core);
  if (found == cores.end() || *found != core) fail(ErrorCode::internal, "{} is not on core {}", cost.what, core);
  return values[found - cores.begin()];
}

SlotRef CoreMemories::add(protocol::Handle handle, Slot slot) {
  std::sort(slot.cores.begin(), slot.cores.end());
  slot.values.resize(slot.cores.size());
  return slots_[handle] = SlotRef(new Slot(std::move(slot)), [this](Slot* ended) {
           discharge(*ended);
           delete ended;
         });
}

SlotRef CoreMemories::find(protocol::Handle handle) const {
  const auto found = slots_.find(handle);
  return found == slots_.end() ? nullptr : found->second;
}

void CoreMemories::release_lease(protocol::LeaseId lease) {
  std::erase_if(slots_, [lease](const auto& entry) { return entry.second->lease == lease; });
}

void CoreMemories::charge(const Slot& slot) {
  if (!charged_.insert(&slot).second) return;
  for (const int core : slot.cores) used_[core - first_core_] += slot.cost.padded_bytes;
}

void CoreMemories::discharge(const Slot& slot) {
  if (charged_.erase(&slot) == 0) return;
  for (const int core : slot.cores) used_[core - first_core_] -= slot.cost.padded_bytes;
}

void CoreMemories::check_room(std::span<const int> cores, std::span<const HbmCharge* const> wanted,
                              const Widened& widened) {
  std::uint64_t more = 0;
  for (const HbmCharge* charge : wanted) more = add_bytes(more, charge->padded_bytes);
  std::map<int, std::uint64_t> more_padding;  // By core.
  for (const auto& [slot, charge] : widened) {
    for (const int core : slot->cores)
      more_padding[core] = add_bytes(more_padding[core], charge->padded_bytes - slot->cost.padded_bytes);
  }
  const auto needed_on = [&](int core) {
    const auto padding = more_padding.find(core);
    return add_bytes(add_bytes(used_[core - first_core_], more), padding == more_padding.end() ? 0 : padding->second);
  };

  for (const int core : cores) {
    if (needed_on(core) <= std::max(limit_, used_[core - first_core_])) continue;
    std::vector<HbmCharge> all;
    for (const HbmCharge* charge : wanted) all.push_back(*charge);
    for (const Slot* slot : charged_) {
      if (!std::binary_search(slot->cores.begin(), slot->cores.end(), core)) continue;
      all.push_back(widened.contains(slot) ? *widened.at(slot) : slot->cost);
    }
    throw out_of_hbm(fmt::format("core {}", core), limit_, std::move(all));
  }
  for (const int core : cores) peak_[core - first_core_] = std::max(peak_[core - first_core_], needed_on(core));
}

std::uint64_t CoreMemories::total_used() const { return std::accumulate(used_.begin(), used_.end(), std::uint64_t{0}); }

// JAX uploads a replicated array once for each device, one after another. Unequal arrays differ early, as a rule.
Bytes CoreMemories::merge_with_recent(Bytes value, const SlotRef& slot) {
  constexpr std::size_t remembered = 16;
  for (const std::weak_ptr<Slot>& recent : recent_uploads_) {
    if (const SlotRef other = recent.lock(); other && other->values.front() == value) return other->values.front();
  }
  recent_uploads_.emplace_front(slot);
  if (recent_uploads_.size() > remembered) recent_uploads_.pop_back();
  return value;
}

}  // namespace podsim
