#include "coordinator/holdings.h"

#include <algorithm>

namespace podsim {

using namespace protocol;

void Holdings::define(DefineVariable definition) {
  const Handle handle = definition.handle;
  variables_[handle] = {std::move(definition)};
}

Holdings::Buffer* Holdings::buffer(Handle handle) {
  const auto found = buffers_.find(handle);
  return found == buffers_.end() ? nullptr : &found->second;
}

Holdings::Variable* Holdings::variable(Handle handle) {
  const auto found = variables_.find(handle);
  return found == variables_.end() ? nullptr : &found->second;
}

void Holdings::release(Handle handle) {
  if (const auto ended = variables_.extract(handle)) handle = ended.mapped().latest;
  if (const auto ended = buffers_.extract(handle)) {
    for (const int worker : ended.mapped().workers) releases_[worker].handles.push_back(handle);
  }
}

void Holdings::spoil(Handle handle, const Failure& failure) {
  Buffer* spoilt = buffer(handle);
  if (spoilt == nullptr || spoilt->failure) return;
  spoilt->failure = failure;
  for (const int worker : std::exchange(spoilt->workers, {})) releases_[worker].handles.push_back(handle);
}

void Holdings::flush() {
  for (auto& [worker, release] : std::exchange(releases_, {})) roster_.release_on(worker, std::move(release));
}

void Holdings::unblock(std::optional<std::uint64_t> origin) {
  for (auto& [handle, variable] : variables_) {
    if (variable.blocked && (!origin || variable.blocked->origin == *origin)) variable.blocked.reset();
  }
}

void Holdings::lose_worker(int worker, const Failure& failure) {
  for (auto& [handle, buffer] : buffers_) {
    if (std::ranges::binary_search(buffer.workers, worker)) spoil(handle, failure);
  }
}

void Holdings::end_lease(LeaseId lease) {
  std::erase_if(buffers_, [lease](const auto& entry) { return entry.second.lease == lease; });
  std::erase_if(variables_, [lease](const auto& entry) { return entry.second.definition.lease == lease; });
}

std::vector<PodStatus::Variable> Holdings::describe_variables() const {
  std::vector<PodStatus::Variable> described;
  for (const auto& [handle, variable] : variables_) {
    const DefineVariable& definition = variable.definition;
    described.push_back({definition.name, definition.shape, definition.kind, roster_.pid_of(client_of(handle))});
  }
  return described;
}

}  // namespace podsim
