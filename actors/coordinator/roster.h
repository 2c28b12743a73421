#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/context.h"

namespace podsim {

// Who is in the pod: it discovers the mesh, admits clients, and finds and replaces the workers that are lost.
class Roster {
 public:
  static constexpr milliseconds tick_interval{500};
  using OnLoss = std::function<void(int worker, const protocol::Failure&)>;

  Roster(CoordinatorContext& context, OnLoss on_loss);

  void gather();  // Asks for every worker that is missing, and sets a deadline for them.
  void join(int guest, protocol::Join& join);
  void discover(int worker, protocol::Discovered& discovered);
  void admit(int guest, const protocol::Hello& hello);
  void when_whole(protocol::Ticket ticket);
  void leave(int guest);
  void suspect(int guest, const protocol::LinkDown& link);
  void tick();
  void lose(int worker, const std::string& fate);
  void dismiss_all(const protocol::Failure& failure);

  std::optional<int> hear_from(int guest);  // The worker that it is, if any.
  bool is_client(int guest) const { return was_whole_ && clients_.contains(guest); }
  int pid_of(int client) const { return clients_.at(client); }
  bool is_up(int worker) const { return workers_[worker].state == State::up; }
  const protocol::Failure& loss_of(int worker) const { return workers_[worker].loss; }
  std::vector<PodStatus::Worker> describe_workers() const;

  void tell_worker(int worker, protocol::Message message);  // Dropped if it is lost.
  void release_on(int worker, protocol::Release release);   // Likewise. It rides on a Start that has yet to leave.
  template <typename Body>
  void tell_clients(const Body& message) {
    for (const auto& [client, pid] : clients_) context_.outbox.send(guest_address(client), message);
  }

 private:
  enum class State : std::uint8_t { missing, joined, up };

  struct Worker {
    State state = State::missing;
    int guest = 0;
    int pid = 0;
    protocol::Peer peer;
    int silent_ticks = 0;
    std::string fate = "has not joined";
    protocol::Failure loss;
  };

  struct Suspicion {
    int reporter = 0;
    protocol::LinkDown link;
    int ticks = 0;
  };

  void check(int worker, const protocol::Discovered& discovered) const;
  void refuse_guest(int guest, ErrorCode code, const std::string& message);
  void announce();
  void announce_to(int guest);
  void act_on(const Suspicion& suspicion);
  void spawn_missing();
  void give_up_gathering();
  bool is_whole() const;

  CoordinatorContext& context_;
  OnLoss on_loss_;
  std::vector<Worker> workers_;
  std::map<int, int> worker_of_guest_;
  std::map<int, int> clients_;  // Their pids.
  std::vector<Suspicion> suspicions_;
  std::vector<protocol::Ticket> awaiting_mesh_;
  std::optional<Instant> gather_deadline_;
  bool was_whole_ = false;
  std::optional<protocol::Failure> ended_;
};

}  // namespace podsim
