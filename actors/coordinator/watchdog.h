#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/launches.h"
#include "coordinator/stalls.h"

namespace podsim {

// Asks the workers where their cores stand, and tells from that alone which launches can never end.
class Watchdog {
 public:
  Watchdog(CoordinatorContext& context, Roster& roster, Launches& launches)
      : context_(context), roster_(roster), launches_(launches), counters_(context.settings.workers) {}

  void tick();            // Probes, if some launch has been open since the last tick: less often while all is well.
  std::uint64_t probe();  // Returns the wave.
  void take(int worker, protocol::ProbeReply& reply);
  void lose_worker(int worker);
  void count_submit(int client) { ++submits_[client]; }
  void forget_client(int client) { submits_.erase(client); }

  std::uint64_t last_whole_wave() const { return last_whole_wave_; }
  void describe(PodStatus& status) const;

 private:
  using Standings = std::map<int, const protocol::Standing*>;  // By worker.
  enum class Verdict : std::uint8_t { moving, queued, stalled, stuck };

  static Verdict judge(const OpenLaunch& launch, const Standings& standings);
  void conclude_wave();
  std::optional<protocol::Failure> review_stall(const OpenLaunch& launch, const Standings& standings);
  std::optional<protocol::Failure> review_starved(const OpenLaunch& launch, const Standings& standings);

  CoordinatorContext& context_;
  Roster& roster_;
  Launches& launches_;
  Stalls stalls_{context_};
  std::map<int, std::uint64_t> submits_;  // By client.
  std::vector<protocol::Counters> counters_;

  protocol::LaunchId last_at_tick_ = 0;
  std::uint64_t wave_ = 0;
  std::uint64_t last_whole_wave_ = 0;
  int calm_waves_ = 0;  // In a row, in which no launch was held up.
  int ticks_since_wave_ = 0;
  std::set<int> unanswered_;
  std::map<int, protocol::ProbeReply> replies_;
};

}  // namespace podsim
