#include "client/session.h"

#include <cstdio>

#include "base/fail.h"

namespace podsim {
namespace {

using namespace protocol;

constexpr milliseconds poll_interval{100};
constexpr milliseconds release_delay{20};

}  // namespace

std::optional<Error> EventState::error() const { return failure ? std::optional(to_error(*failure)) : std::nullopt; }

void Session::open(Channel& channel) {
  const std::scoped_lock lock(mutex_, release_mutex_);
  channel_ = &channel;
  ending_ = std::make_shared<EventState>();
  ending_->session = shared_from_this();
  channel.send(the_coordinator, Hello{pid_});
}

void Session::await_welcome(const std::function<void()>& check) {
  Lock lock(mutex_);
  block(lock, [this] { return topology_ || loss_; }, {.check = check});
  if (loss_) throw to_error(*loss_);
}

void Session::close() {
  EventRef ending;  // It refers to this session.
  {
    const std::lock_guard lock(mutex_);
    if (!loss_)
      lose_pod({ErrorCode::cancelled, "the pod has been closed: keep the Pod for as long as its work is wanted"});
    wake_waiters();
    ending = std::move(ending_);
    const std::lock_guard release_lock(release_mutex_);
    channel_ = nullptr;
  }
  callbacks_.finish();
  host_calls_.finish();
}

void Session::receive(Address from, Message message) {
  const std::lock_guard lock(mutex_);
  if (loss_) return;
  PODSIM_DISPATCH(on, from, message);
  wake_waiters();
}

void Session::send(Address to, Message message) {
  if (loss_) return;
  flush_releases();
  channel_->send(to, std::move(message));
}

void Session::tell(Message message) {
  const std::lock_guard lock(mutex_);
  send(the_coordinator, std::move(message));
}

// A step drops many handles, and one message does for them all.
void Session::release(Handle handle) {
  const std::lock_guard lock(release_mutex_);
  if (channel_ == nullptr) return;
  releases_.push_back(handle);
  if (!std::exchange(tick_is_due_, true)) channel_->tick_after(release_delay);
}

std::vector<Handle> Session::take_releases() {
  const std::lock_guard lock(release_mutex_);
  return std::exchange(releases_, {});
}

void Session::flush_releases() {
  Release release{take_releases()};
  if (!release.handles.empty()) channel_->send(the_coordinator, std::move(release));
}

void Session::on(Address /*from*/, Tick& /*tick*/) {
  {
    const std::lock_guard lock(release_mutex_);
    tick_is_due_ = false;
  }
  flush_releases();
}

EventRef Session::new_event(Ticket ticket) {
  if (loss_) throw to_error(*loss_);
  EventRef event = open_[ticket] = std::make_shared<EventState>();
  event->session = shared_from_this();
  event->ticket = ticket;
  return event;
}

EventRef Session::ask(Ticket ticket, Message request) {
  const std::lock_guard lock(mutex_);
  EventRef event = new_event(ticket);
  send(the_coordinator, std::move(request));
  return event;
}

EventState* Session::find(Ticket ticket) {
  const auto found = open_.find(ticket);
  return found == open_.end() ? nullptr : found->second.get();
}

// A thread's place among the waiters. It begins and ends under the lock.
class Session::Waiting {
 public:
  Waiting(Session& session, const Condition& is_over, const Purpose& purpose)
      : session_(session),
        purpose_(purpose),
        waiter_(session.waiters_.emplace(session.waiters_.end(), is_over, purpose.lease != 0)) {}
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    session_.waiters_.erase(waiter_);
    if (declared_ && is_running_host()) session_.send(the_coordinator, Activity{purpose_.lease, HostActivity::running});
  }

  bool sleep(Lock& lock, milliseconds most) const {
    return waiter_->wake.wait_for(lock, most, std::cref(waiter_->is_over));
  }

  void declare() {
    if (!is_running_host() || std::exchange(declared_, true)) return;
    session_.send(the_coordinator, Activity{purpose_.lease, HostActivity::waiting, purpose_.ticket});
  }

 private:
  bool is_running_host() const {
    const Account* account = session_.find_account(purpose_.lease);
    return account != nullptr && account->is_hosts && account->activity == HostActivity::running;
  }

  Session& session_;
  const Purpose& purpose_;
  std::list<Waiter>::iterator waiter_;
  bool declared_ = false;
};

void Session::block(Lock& lock, const Condition& is_over, const Purpose& purpose) {
  if (is_over()) return;
  Waiting waiting(*this, is_over, purpose);
  while (!waiting.sleep(lock, poll_interval)) {
    waiting.declare();
    if (purpose.check) purpose.check();
    if (!options_.while_waiting) continue;
    lock.unlock();
    try {
      options_.while_waiting();
    } catch (...) {
      lock.lock();
      throw;
    }
    lock.lock();
  }
}

void Session::wake_waiters() {
  for (Waiter& waiter : waiters_) {
    if (waiter.is_over()) waiter.wake.notify_one();
  }
}

void Session::wait(const EventState& event) {
  if (event.ready && !event.failure) return;
  Lock lock(mutex_);
  block(lock, [&] { return event.ready.load(); }, {event.lease, event.ticket});
  if (event.failure) throw_seen(*event.failure);
}

void Session::throw_seen(const Failure& failure) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the loop below may destroy the original.
  const Failure seen = failure;
  if (seen.origin != 0) send(the_coordinator, ErrorSeen{seen.origin});
  for (auto& [lease, account] : accounts_) {
    if (account.last_failure && account.last_failure->origin == seen.origin) account.last_failure.reset();
  }
  throw to_error(seen);
}

bool Session::wait_for(const EventState& event, milliseconds timeout) {
  Lock lock(mutex_);
  const Condition is_ready = [&] { return event.ready.load(); };
  const Purpose none;
  return Waiting(*this, is_ready, none).sleep(lock, std::min<milliseconds>(timeout, std::chrono::years(100)));
}

void Session::on_ready(EventState& event, EventState::Callback callback) {
  Lock lock(mutex_);
  if (!event.ready) return event.callbacks.push_back(std::move(callback));
  lock.unlock();
  callback(event.error());
}

void Session::settle(Ticket ticket, std::optional<Failure> failure) {
  const auto entry = open_.extract(ticket);
  if (!entry) return;
  EventState& event = *entry.mapped();
  event.failure = std::move(failure);
  if (event.lease != 0) close_launch(event);
  make_ready(event);
}

void Session::make_ready(EventState& event) {
  std::vector<Errands::Errand> errands;
  if (event.on_host_call) errands.emplace_back([dropped = std::move(event.on_host_call)] {});
  for (EventState::Callback& callback : std::exchange(event.callbacks, {})) {
    errands.emplace_back([callback = std::move(callback), error = event.error()] { callback(error); });
  }
  callbacks_.post_all(std::move(errands));
  event.ready = true;
}

void Session::lose_pod(const Failure& failure) {
  loss_ = failure;
  while (!open_.empty()) settle(open_.begin()->first, failure);
  if (!ending_) return;
  if (failure.code != ErrorCode::cancelled) ending_->failure = failure;
  make_ready(*ending_);
}

void Session::on(Address /*from*/, Ready& ready) {
  if (!topology_) {
    last_number_ = static_cast<std::uint64_t>(ready.client) << client_id_shift;
    placement_.emplace(topology_.emplace(Topology::of(ready.settings.accelerator, ready.settings.shape)),
                       ready.settings.workers);
  }
  for (int worker = 0; worker < std::ssize(peers_); ++worker) {
    const Peer& now = ready.peers.at(worker);
    if (now.incarnation != peers_[worker].incarnation || now.link_address != peers_[worker].link_address) {
      lose_worker(worker);
    }
  }
  peers_ = std::move(ready.peers);
}

void Session::on(Address /*from*/, Refusal& refusal) { lose_pod(refusal.failure); }

void Session::on(Address /*from*/, Finished& finished) {
  EventState* event = find(finished.ticket);
  if (event == nullptr) return;
  event->link_messages_due = finished.link_messages;
  if (finished.failure || event->link_messages >= finished.link_messages) {
    settle(finished.ticket, std::move(finished.failure));
  }
}

void Session::count_link_message(Ticket ticket) {
  EventState* event = find(ticket);
  if (event != nullptr && ++event->link_messages == event->link_messages_due) settle(ticket);
}

void Session::on(Address /*from*/, Granted& granted) {
  if (EventState* event = find(granted.ticket)) event->granted = std::move(granted.cores);
  settle(granted.ticket);
}

void Session::on(Address /*from*/, Status& status) {
  if (EventState* event = find(status.ticket)) event->status = std::make_unique<PodStatus>(std::move(status.pod));
  settle(status.ticket);
}

void Session::on(Address /*from*/, Piece& piece) {
  const Ticket ticket = piece.ticket;
  if (EventState* event = find(ticket)) event->pieces.push_back(std::move(piece));
  count_link_message(ticket);
}

void Session::on(Address /*from*/, Timeline& timeline) {
  if (EventState* event = find(timeline.ticket)) std::ranges::move(timeline.spans, std::back_inserter(event->spans));
  count_link_message(timeline.ticket);
}

void Session::on(Address /*from*/, Warning& warning) {
  if (options_.on_warning) {
    callbacks_.post([self = shared_from_this(), text = std::move(warning.text)] { self->options_.on_warning(text); });
  } else {
    std::fprintf(stderr, "podsim: warning: %s\n", warning.text.c_str());
  }
}

void Session::on(Address /*from*/, Notice& notice) {
  if (!options_.on_preemption) return;
  callbacks_.post([self = shared_from_this(), host = notice.host] { self->options_.on_preemption(host); });
}

bool Event::ready() const { return !state_ || state_->ready; }

void Event::wait() const {
  if (state_) state_->session->wait(*state_);
}

bool Event::wait_for(milliseconds timeout) const { return ready() || state_->session->wait_for(*state_, timeout); }

void Event::on_ready(std::function<void(const std::optional<Error>&)> callback) const {
  state_ ? state_->session->on_ready(*state_, std::move(callback)) : callback(std::nullopt);
}

}  // namespace podsim
