#include "worker/worker_machine.h"

#include "base/fail.h"

namespace podsim {

using namespace protocol;

WorkerMachine::WorkerMachine(int index, const Settings& settings, WorkerFacilities facilities)
    : index_(index),
      settings_(settings),
      topology_(Topology::of(settings.accelerator, settings.shape)),
      placement_(topology_, settings.workers),
      facilities_(std::move(facilities)),
      memory_(placement_.first_core(index), placement_.first_core(index + 1) - placement_.first_core(index),
              settings.hbm_bytes) {}

void WorkerMachine::react(Address from, Message& message) {
  PODSIM_DISPATCH(on, from, message);
  begin_ready_tasks();
}

void WorkerMachine::on(Address /*from*/, Discover& discover) {
  for (int host = placement_.first_host(index_); host < placement_.first_host(index_ + 1); ++host) {
    outbox_.send({Role::host, host}, discover);
  }
}

void WorkerMachine::on(Address /*from*/, HostReport& report) {
  discovered_.hosts.push_back(std::move(report));
  if (std::ssize(discovered_.hosts) == placement_.first_host(index_ + 1) - placement_.first_host(index_)) {
    outbox_.send(the_coordinator, std::exchange(discovered_, {}));
  }
}

void WorkerMachine::on(Address /*from*/, Load& load) {
  programs_[load.entry] = std::make_shared<const LoadedProgram>(load.program, topology_, placement_, index_);
  ++compiles_;
}

void WorkerMachine::on(Address /*from*/, Unload& unload) {
  programs_.erase(unload.entry);
  launches_of_program_.erase(unload.entry);
}

void WorkerMachine::on(Address from, Start& start) {
  Release release{std::move(start.released)};
  const LaunchId launch = last_started_ = start.launch;
  tasks_[launch].start = std::move(start);
  attempt(launch, [this](Task& task) {
    task.obstacles = 1;
    task.start.kind == LaunchKind::run ? prepare_run(task) : prepare_transfer(task);
    clear_obstacle(task.start.launch);
  });
  early_shares_.erase(early_shares_.begin(), early_shares_.upper_bound(launch));
  on(from, release);
}

// A launch that fails keeps its cores and its results pending, so what depends on it waits for the coordinator's Abort.
void WorkerMachine::attempt(LaunchId launch, const std::function<void(Task&)>& action) {
  const auto found = tasks_.find(launch);
  if (found == tasks_.end() || found->second.failed) return;
  try {
    action(found->second);
  } catch (...) {
    tasks_.at(launch).failed = true;
    outbox_.send(the_coordinator, Done{launch, to_failure(current_error())});
  }
}

SlotRef WorkerMachine::await(Task& task, Handle handle) {
  SlotRef slot = memory_.find(handle);
  if (!slot) fail(ErrorCode::internal, "worker {} does not have an argument of the launch", index_);
  if (!slot->ready) {
    slot->waiting.push_back(task.start.launch);
    ++task.obstacles;
  }
  return slot;
}

void WorkerMachine::clear_obstacle(LaunchId launch) {
  const auto found = tasks_.find(launch);
  if (found != tasks_.end() && --found->second.obstacles == 0) unobstructed_.push_back(launch);
}

void WorkerMachine::begin_ready_tasks() {
  for (; !unobstructed_.empty(); unobstructed_.pop_front()) {
    attempt(unobstructed_.front(), [this](Task& task) {
      task.begun = true;
      for (Strike& strike : task.start.strikes) on(the_coordinator, strike);
      task.start.kind == LaunchKind::run ? begin_run(task) : begin_transfer(task);
    });
  }
}

void WorkerMachine::succeed(Task& task, Done done) {
  for (std::size_t part = 0; part < task.outputs.size(); ++part) {
    for (std::size_t i = 0; i < task.outputs[part].size(); ++i) {
      if (const SlotRef old = memory_.find(task.start.parts[part].outputs[i].replaces)) memory_.discharge(*old);
      Slot& slot = *task.outputs[part][i];
      memory_.charge(slot);
      slot.ready = true;
      for (const LaunchId waiting : std::exchange(slot.waiting, {})) clear_obstacle(waiting);
    }
  }
  outbox_.send(the_coordinator, std::move(done));
  remove(task);
}

void WorkerMachine::remove(Task& task) {
  const LaunchId launch = task.start.launch;
  if (task.start.kind == LaunchKind::run) {
    facilities_.launches->remove(launch);
    for (const int core : task.cores) {
      std::deque<LaunchId>& turns = turns_[core];
      if (turns.front() != launch) {
        std::erase(turns, launch);
        continue;
      }
      turns.pop_front();
      if (!turns.empty()) clear_obstacle(turns.front());
    }
  } else if (!task.outputs.empty()) {
    early_pieces_.erase(task.start.parts[0].ticket);
  }
  tasks_.erase(launch);
}

void WorkerMachine::on(Address /*from*/, Abort& abort) {
  for (const Handle handle : abort.restored) {
    if (const SlotRef slot = memory_.find(handle); slot && slot->ready) memory_.charge(*slot);
  }
  const auto found = tasks_.find(abort.launch);
  if (found == tasks_.end()) return;
  Task& task = found->second;
  if (task.run && task.begun) {
    for (const int host : placement_.hosts_of(task.cores)) outbox_.send({Role::host, host}, Stop{abort.launch});
  }
  remove(task);
}

void WorkerMachine::on(Address /*from*/, Release& release) {
  for (const Handle handle : release.handles) memory_.release(handle);
}

void WorkerMachine::on(Address /*from*/, EndLease& end) {
  ended_leases_.insert(end.lease);
  memory_.release_lease(end.lease);
  feeds_.end_lease(end.lease);
  const auto is_its = [&](const auto& entry) { return entry.second.lease == end.lease; };
  std::erase_if(early_pieces_, is_its);
  std::erase_if(expected_pieces_, is_its);
}

void WorkerMachine::on(Address /*from*/, Probe& probe) {
  ProbeReply reply{.wave = probe.wave, .feeds = feeds_.traffic(index_)};
  for (const auto& [launch, task] : tasks_) {
    if (task.run && task.begun && !task.failed) {
      reply.launches.push_back(task.run->standing([this](int host) { return stalled_hosts_.contains(host); }));
    } else {
      reply.launches.push_back({launch, task.begun || task.failed ? Progress::busy : Progress::queued});
    }
  }
  reply.counters = {.hbm_used_bytes = memory_.total_used(), .compiles = compiles_};
  facilities_.count_link_bytes(reply.counters);
  outbox_.send(the_coordinator, std::move(reply));
}

void WorkerMachine::on(Address from, Strike& strike) {
  if (strike.kind != FaultKind::stall) return outbox_.send(own_process, strike);
  if (strike.duration_ms == 0) {
    stalled_hosts_.erase(strike.host);
  } else {
    stalled_hosts_.insert(strike.host);
  }
  if (from.role != Role::host) outbox_.send({Role::host, strike.host}, strike);
}

}  // namespace podsim
