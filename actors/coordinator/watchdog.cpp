#include "coordinator/watchdog.h"

#include <algorithm>

#include "base/text.h"
#include "coordinator/deadlock_diagnosis.h"

namespace podsim {

using namespace protocol;

namespace {

constexpr milliseconds patience_with_stalled_host{1'000};
constexpr milliseconds patience_with_feeds{10'000};
constexpr int most_ticks_skipped = 4;  // Each wave takes the workers' CPUs for a moment.

std::uint64_t count_for(const std::vector<Tally>& tallies, int worker) {
  const auto found = std::ranges::find(tallies, static_cast<std::uint64_t>(worker), &Tally::key);
  return found == tallies.end() ? 0 : found->count;
}

bool has_wait(const std::map<int, const Standing*>& standings, WaitKind kind) {
  return std::ranges::any_of(
      standings, [kind](const auto& entry) { return std::ranges::count(entry.second->waits, kind, &Wait::kind) > 0; });
}

}  // namespace

void Watchdog::tick() {
  const LaunchId earlier = std::exchange(last_at_tick_, launches_.last());
  if (!unanswered_.empty()) return;
  if (!launches_.open().empty() && launches_.open().begin()->first <= earlier) {
    if (++ticks_since_wave_ > calm_waves_) probe();
  } else {
    stalls_.begin_round();
  }
}

std::uint64_t Watchdog::probe() {
  ++wave_;
  ticks_since_wave_ = 0;
  replies_.clear();
  unanswered_.clear();
  for (int worker = 0; worker < context_.settings.workers; ++worker) {
    if (!roster_.is_up(worker)) continue;
    unanswered_.insert(worker);
    roster_.tell_worker(worker, Probe{wave_});
  }
  if (unanswered_.empty()) conclude_wave();
  return wave_;
}

void Watchdog::take(int worker, ProbeReply& reply) {
  counters_[worker] = reply.counters;
  if (reply.wave != wave_ || unanswered_.erase(worker) == 0) return;
  replies_[worker] = std::move(reply);
  if (unanswered_.empty()) conclude_wave();
}

void Watchdog::lose_worker(int worker) {
  counters_[worker] = {};
  replies_.erase(worker);
  if (unanswered_.erase(worker) > 0 && unanswered_.empty()) conclude_wave();
}

// The workers answer at different moments, yet one wave is enough. A quiet worker moves again only on a segment that
// it had not counted. If the counts agree, that one was sent after its sender's answer, so the sender moved again
// first.
Watchdog::Verdict Watchdog::judge(const OpenLaunch& launch, const Standings& standings) {
  if (launch.done.size() + standings.size() < launch.workers.size()) return Verdict::moving;
  const auto any_is = [&](Progress progress) {
    return std::ranges::any_of(standings, [&](const auto& entry) { return entry.second->progress == progress; });
  };
  if (any_is(Progress::stalled)) return Verdict::stalled;
  if (any_is(Progress::busy)) return Verdict::moving;
  if (any_is(Progress::queued) || standings.empty()) return Verdict::queued;
  for (const int sender : launch.workers) {
    const auto done = launch.done.find(sender);
    const std::vector<Tally>& sent = done != launch.done.end() ? done->second : standings.at(sender)->segments_sent;
    for (const auto& [receiver, standing] : standings) {
      if (count_for(sent, receiver) != count_for(standing->segments_received, sender)) return Verdict::moving;
    }
  }
  return Verdict::stuck;
}

void Watchdog::conclude_wave() {
  last_whole_wave_ = wave_;
  std::map<LaunchId, Standings> all;
  for (const auto& [worker, reply] : replies_) {
    for (const Standing& standing : reply.launches) {
      const auto open = launches_.open().find(standing.launch);
      if (open != launches_.open().end() && !open->second.done.contains(worker))
        all[standing.launch][worker] = &standing;
    }
  }

  stalls_.begin_round();
  std::map<LaunchId, std::optional<Failure>> failures;
  std::set<int> clients_with_work;
  std::vector<LaunchId> starved;
  calm_waves_ = std::min(calm_waves_ + 1, most_ticks_skipped);
  for (const auto& [id, launch] : launches_.open()) {
    const Standings& standings = all[id];
    const Verdict verdict = judge(launch, standings);
    if (verdict == Verdict::queued) continue;
    if (verdict != Verdict::moving) calm_waves_ = 0;
    if (verdict == Verdict::stuck &&
        (has_wait(standings, WaitKind::infeed) || has_wait(standings, WaitKind::outfeed))) {
      starved.push_back(id);
      continue;
    }
    for (const OpenLaunch::Part& part : launch.parts) clients_with_work.insert(client_of(part.ticket));
    if (verdict == Verdict::stalled) failures[id] = review_stall(launch, standings);
    if (verdict == Verdict::stuck) {
      failures[id] = context_.new_failure(ErrorCode::deadlock, explain_deadlock(launch, standings));
    }
  }
  for (const LaunchId id : starved) {
    const OpenLaunch& launch = launches_.open().at(id);
    if (!clients_with_work.contains(client_of(launch.parts[0].ticket))) failures[id] = review_starved(launch, all[id]);
  }
  for (const auto& [id, failure] : failures) {
    if (failure) launches_.fail(id, *failure);
  }
  replies_.clear();
}

std::optional<Failure> Watchdog::review_stall(const OpenLaunch& launch, const Standings& standings) {
  std::set<int> hosts;
  for (const auto& [worker, standing] : standings)
    hosts.insert(standing->stalled_hosts.begin(), standing->stalled_hosts.end());
  const std::string text = fmt::format("{} waits for {}, alive but not launching", launch.name(),
                                       name_numbers("host", {hosts.begin(), hosts.end()}));
  return stalls_.observe(launch.parts[0].ticket, text, patience_with_stalled_host);
}

std::optional<Failure> Watchdog::review_starved(const OpenLaunch& launch, const Standings& standings) {
  const OpenLaunch::Part& part = launch.parts[0];
  const int client = client_of(part.ticket);
  Starved starved{.ticket = part.ticket,
                  .lease = part.lease,
                  .submits = submits_[client],
                  .wants_infeed = has_wait(standings, WaitKind::infeed),
                  .diagnosis = explain_starvation(launch, standings)};
  for (const auto& [worker, reply] : replies_) {
    std::ranges::copy_if(reply.feeds, std::back_inserter(starved.feeds),
                         [client](const FeedTraffic& feed) { return client_of(feed.lease) == client; });
  }
  const std::optional<Failure> failure = stalls_.observe(part.ticket, starved.diagnosis, patience_with_feeds);
  context_.outbox.send(guest_address(client), std::move(starved));
  return failure;
}

void Watchdog::describe(PodStatus& status) const {
  stalls_.describe(status);
  for (std::size_t index = 0; index < counters_.size(); ++index) {
    PodStatus::Worker& worker = status.workers[index];
    worker.hbm_used_bytes = counters_[index].hbm_used_bytes;
    worker.link_bytes_sent = counters_[index].link_bytes_sent;
    worker.link_bytes_received = counters_[index].link_bytes_received;
    worker.compiles = counters_[index].compiles;
  }
}

}  // namespace podsim
