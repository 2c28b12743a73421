#include "coordinator/coordinator_machine.h"

#include <algorithm>

#include "base/text.h"

namespace podsim {

using namespace protocol;

namespace {

enum TickKind : std::uint8_t { start_up, roll_call, review };

constexpr milliseconds review_interval{50};
constexpr milliseconds status_patience{1000};

}  // namespace

CoordinatorMachine::CoordinatorMachine(const Settings& settings, int pid)
    : pid_(pid),
      context_(settings, outbox_, now_),
      roster_(context_, [this](int worker, const Failure& failure) { lose_worker(worker, failure); }),
      faults_(context_, roster_,
              [this] {
                launches_.fail_each([this](const OpenLaunch& launch) { return faults_.outage_of(launch.hosts); });
              }),
      job_(context_, launches_, [this](const Release& released) { release(released); }) {}

void CoordinatorMachine::react(Address from, Message& message) {
  if (from.role != Role::guest) {
    if (const auto* own = std::get_if<Tick>(&message.body())) tick(*own);
  } else if (const std::optional<int> worker = roster_.hear_from(from.index)) {
    PODSIM_DISPATCH(on, (Worker{{from.index}, *worker}), message);
  } else if (roster_.is_client(from.index)) {
    PODSIM_DISPATCH(on, Client{{from.index}}, message);
  } else {
    PODSIM_DISPATCH(on, Stranger{from.index}, message);
  }
  holdings_.flush();
  answer_status_requests();

  // An idle pod wakes only for the roll call.
  if (!review_is_due_ && (!launches_.open().empty() || job_.has_held())) {
    review_is_due_ = true;
    outbox_.send(the_coordinator, Tick{review}, review_interval);
  }
}

void CoordinatorMachine::tick(const Tick& tick) {
  if (tick.id == review) {
    review_is_due_ = false;
    watchdog_.tick();
    job_.review();
    return;
  }
  tick.id == start_up ? roster_.gather() : roster_.tick();
  faults_.tick();
  outbox_.send(the_coordinator, Tick{roll_call}, Roster::tick_interval);
}

void CoordinatorMachine::answer(Ticket ticket, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    context_.finish(ticket, to_failure(error));
  }
}

void CoordinatorMachine::on(Stranger from, Gone& /*gone*/) {
  for (const LeaseId lease : leases_.of_client(from.guest)) end_lease(lease);
  std::erase_if(programs_, [&](const auto& entry) { return client_of(entry.first) == from.guest; });
  watchdog_.forget_client(from.guest);
  roster_.leave(from.guest);
}

void CoordinatorMachine::lose_worker(int worker, const Failure& failure) {
  launches_.fail_each([&](const OpenLaunch& launch) {
    return std::ranges::binary_search(launch.workers, worker) ? std::optional(failure) : std::nullopt;
  });
  job_.fail_all_held(failure);
  holdings_.lose_worker(worker, failure);
  cache_.forget_worker(worker);
  watchdog_.lose_worker(worker);
}

void CoordinatorMachine::on(Client from, Acquire& acquire) {
  answer(acquire.ticket, [&] {
    const Leases::Terms& terms = leases_.grant(acquire);
    if (terms.host >= 0) job_.enter(terms.host, acquire.ticket);
    outbox_.send(guest_address(from.guest), Granted{acquire.ticket, terms.cores});
  });
}

void CoordinatorMachine::on(Client /*from*/, EndLease& end) {
  if (leases_.find(end.lease) != nullptr) end_lease(end.lease);
  context_.finish(end.ticket);
}

void CoordinatorMachine::end_lease(LeaseId lease) {
  const Leases::Terms& terms = *leases_.find(lease);
  if (terms.host >= 0) job_.leave(terms.host);
  launches_.fail_each([&](const OpenLaunch& launch) -> std::optional<Failure> {
    if (std::ranges::count(launch.parts, lease, &OpenLaunch::Part::lease) == 0) return std::nullopt;
    if (launch.parts.size() == 1) return context_.new_failure(ErrorCode::cancelled, "the launch's lease has ended");
    return context_.new_failure(ErrorCode::unavailable,
                                fmt::format("the script of host {} exited during {}", terms.host, launch.name()));
  });
  holdings_.end_lease(lease);
  for (const int worker : context_.placement.workers_of(terms.cores)) roster_.tell_worker(worker, EndLease{0, lease});
  leases_.end(lease);
}

void CoordinatorMachine::on(Client /*from*/, Activity& activity) {
  const Leases::Terms* terms = leases_.find(activity.lease);
  if (terms != nullptr && terms->host >= 0) job_.declare(terms->host, activity);
}

void CoordinatorMachine::on(Client /*from*/, DefineProgram& define) {
  programs_[define.handle] = std::make_shared<const KnownProgram>(std::move(define.program), context_.placement);
}

void CoordinatorMachine::on(Client /*from*/, DefineVariable& define) {
  if (leases_.find(define.lease) != nullptr) holdings_.define(std::move(define));
}

void CoordinatorMachine::on(Client from, Submit& submit) {
  watchdog_.count_submit(from.guest);
  Release release{std::move(submit.released)};
  answer(submit.ticket, [&] {
    const Leases::Terms* terms = leases_.find(submit.lease);
    if (terms == nullptr) fail(ErrorCode::failed_precondition, "the launch's lease has ended");
    const auto program = programs_.find(submit.program);
    if (submit.kind == LaunchKind::run && program == programs_.end()) refuse("the launch's program is not defined");

    ProgramRef to_run = submit.kind == LaunchKind::run ? program->second : nullptr;
    Submission submission{std::move(submit), std::move(to_run)};
    const std::vector<int>& cores = submission.program ? submission.program->placed.cores : submission.submit.cores;
    const bool spans_hosts = terms->host >= 0 && submission.program && submission.program->hosts.size() > 1;
    if (spans_hosts && std::ranges::binary_search(submission.program->hosts, terms->host)) {
      submission.host = terms->host;
    } else if (cores.empty() || !leases_.covers(submission.submit.lease, cores)) {
      refuse("the launch names cores that are not in its lease");
    }
    if (terms->host >= 0) return job_.submit(terms->host, std::move(submission));
    launches_.start(alone(std::move(submission)));
  });
  on(from, release);
}

void CoordinatorMachine::on(Client /*from*/, Cancel& cancel) {
  const Failure failure = context_.new_failure(cancel.failure.code, std::move(cancel.failure.message));
  job_.cancel(cancel.ticket, failure);
  launches_.cancel(cancel.ticket, failure);
}

void CoordinatorMachine::on(Client /*from*/, ErrorSeen& seen) { holdings_.unblock(seen.origin); }

void CoordinatorMachine::on(Client /*from*/, Release& release) {
  if (!release.handles.empty()) job_.release(std::move(release));
}

void CoordinatorMachine::release(const Release& release) {
  for (const Handle handle : release.handles) {
    if (programs_.erase(handle) == 0) holdings_.release(handle);
  }
}

void CoordinatorMachine::on(Client /*from*/, AskStatus& ask) {
  status_requests_.push_back({ask.ticket, watchdog_.probe(), now_ + status_patience});
  job_.review();
}

void CoordinatorMachine::answer_status_requests() {
  std::erase_if(status_requests_, [this](const StatusRequest& request) {
    if (watchdog_.last_whole_wave() < request.wave && now_ < request.deadline) return false;
    PodStatus status{.coordinator_pid = pid_,
                     .workers = roster_.describe_workers(),
                     .leases = leases_.describe(),
                     .variables = holdings_.describe_variables(),
                     .launches = launches_.programs_started(),
                     .recoveries = recoveries_};
    watchdog_.describe(status);
    job_.describe(status);
    cache_.describe(status);
    outbox_.send(owner_of(request.ticket), Status{request.ticket, std::move(status)});
    return true;
  });
}

void CoordinatorMachine::on(Client /*from*/, Inject& inject) {
  answer(inject.ticket, [&] {
    faults_.arm(inject);
    context_.finish(inject.ticket);
  });
}

void CoordinatorMachine::on(Client /*from*/, Recover& recover) {
  ++recoveries_;
  faults_.heal();
  holdings_.unblock(std::nullopt);
  roster_.when_whole(recover.ticket);
}

void CoordinatorMachine::on(Client /*from*/, ShutDown& /*shut_down*/) {
  status_requests_.clear();
  roster_.dismiss_all({ErrorCode::cancelled, "the pod has been shut down"});
}

}  // namespace podsim
