#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace podsim {

// Runs a user's functions, and destroys them, one at a time on a thread that the pod does not need.
class Errands {
 public:
  using Errand = std::function<void()>;

  explicit Errands(const char* thread_name) : thread_name_(thread_name) {}
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;
  ~Errands() { finish(); }

  void post(Errand errand);
  void post_all(std::vector<Errand> errands);  // Wakes the thread once.
  bool idle() const;
  void finish();  // Waits for those that were posted, unless one of them is the caller. Post no more.

 private:
  // The thread shares it, since an errand may destroy its Errands.
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Errand> waiting;
    bool busy = false;
    bool finished = false;

    void serve();
  };

  const char* thread_name_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

}  // namespace podsim
