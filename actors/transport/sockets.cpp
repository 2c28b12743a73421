#include "transport/sockets.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <mutex>
#include <optional>
#include <tuple>
#include <variant>

#include "base/descriptor.h"
#include "base/fail.h"
#include "machine/log.h"
#include "protocol/stream.h"
#include "transport/shared_memory.h"
#include "transport/threads.h"

namespace podsim {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Local = asio::local::stream_protocol;
using Problem = boost::system::error_code;

constexpr std::chrono::seconds handshake_timeout{10};
constexpr std::chrono::seconds handshake_timeout_in_a_crowd{1};
constexpr rlim_t max_handshakes = 1024;
constexpr int silence_timeout_ms = 15'000;
constexpr int socket_buffer_bytes = 4 << 20;
constexpr std::size_t max_runs_a_write = 64;

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof(value));
}

// A user's child process must not keep a connection open.
void keep_from_children(int socket) { ::fcntl(socket, F_SETFD, FD_CLOEXEC); }

// A socket's path has room for about 100 bytes, so a longer one goes by way of its open folder.
struct SocketPath {
  explicit SocketPath(const std::filesystem::path& path) {
    if (path.native().size() < sizeof(sockaddr_un::sun_path) - 1) {
      endpoint.path(path);
    } else {
      folder = Descriptor(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
      endpoint.path(fmt::format("/proc/self/fd/{}/{}", folder.get(), path.filename().string()));
    }
  }

  Descriptor folder;
  Local::endpoint endpoint;
};

// All that does not depend on the kind of socket. Only the thread of the io_context touches the Asio objects.
class Stream : public Connection, public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(asio::io_context& io) : io_(io) {}

  void send(protocol::Frame frame) override {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    protocol::append_to_stream(std::move(frame), unsent_, lend_);
    if (writing_) return;
    drop_sent(write_at_once());
    if (unsent_.empty()) return;
    writing_ = true;
    asio::post(io_, [self = shared_from_this()] { self->write(); });
  }

  void close() override {
    if (mark_closed()) asio::post(io_, [self = shared_from_this()] { self->close_socket(); });
  }

  Events events;

 protected:
  using Runs = std::vector<asio::const_buffer>;
  using Then = std::function<void(const Problem&, std::size_t)>;

  virtual void read_some(std::span<std::byte> space, Then then) = 0;
  virtual void write_some(const Runs& runs, Then then) = 0;
  virtual std::size_t write_at_once() { return 0; }  // From any thread, which saves waking another.
  virtual void close_socket() = 0;

  void begin(const Problem& problem) {
    if (problem) return end(problem.message());
    write();
    read();
  }

  void end(const std::string& cause) {
    if (!mark_closed()) return;
    close_socket();
    if (events.on_end) events.on_end(cause);
  }

  Runs next_runs() const {
    Runs runs;
    for (auto run = unsent_.begin(); run != unsent_.end() && runs.size() < max_runs_a_write; ++run) {
      runs.emplace_back(run->data(), run->size());
    }
    return runs;
  }

  protocol::StreamReader reader_;
  protocol::Lend lend_;

 private:
  bool mark_closed() {
    const std::lock_guard lock(mutex_);
    return !std::exchange(closed_, true);
  }

  void read() {
    read_some(reader_.space(), [this, self = shared_from_this()](const Problem& problem, std::size_t count) {
      if (problem) return end(problem.message());
      try {
        std::vector<protocol::Frame> frames;
        reader_.filled(count, frames);
        for (protocol::Frame& frame : frames) events.on_frame(std::move(frame));
      } catch (...) {
        return end(current_error().what());
      }
      read();
    });
  }

  void write(std::size_t sent = 0) {
    std::unique_lock lock(mutex_);
    drop_sent(sent);
    writing_ = !unsent_.empty();
    if (!writing_) return;
    const Runs runs = next_runs();
    lock.unlock();
    write_some(runs, [this, self = shared_from_this()](const Problem& problem, std::size_t count) {
      problem ? end(problem.message()) : write(count);
    });
  }

  void drop_sent(std::size_t count) {
    for (; count > 0 && count >= unsent_.front().size(); unsent_.pop_front()) count -= unsent_.front().size();
    if (count > 0) unsent_.front() = unsent_.front().slice(count, unsent_.front().size() - count);
  }

  asio::io_context& io_;
  std::mutex mutex_;
  std::deque<Bytes> unsent_;
  bool writing_ = true;  // Nothing is written before `begin`.
  bool closed_ = false;
};

// The dialler's first byte may carry its shared memory.
class LocalStream : public Stream {
 public:
  LocalStream(asio::io_context& io, Local::socket socket, std::shared_ptr<SharedHeap> heap = nullptr)
      : Stream(io), socket_(std::move(socket)), heap_(std::move(heap)) {
    if (heap_) lend_ = [this](const Bytes& bytes) { return heap_->lend(bytes, this); };
  }

  void dial(const std::string& path) {
    const auto target = std::make_shared<SocketPath>(path);
    socket_.async_connect(target->endpoint, [this, target, self = shared_from_this()](const Problem& problem) {
      if (!problem) send_descriptor(prepare(), heap_ ? heap_->descriptor() : -1);
      begin(problem);
    });
  }

  void accept() {
    prepare();
    socket_.async_wait(Local::socket::wait_read, [this, self = shared_from_this()](const Problem& problem) {
      const Descriptor memory = problem ? Descriptor() : receive_descriptor(descriptor_);
      if (const auto region = memory ? SharedRegion::map(memory.get()) : nullptr) {
        reader_.accept_loans([region](const protocol::Loan& loan) { return region->borrow(loan); });
      }
      begin(problem);
    });
  }

  void close() override {
    Stream::close();
    if (heap_) heap_->write_off(this);
  }

 private:
  int prepare() {
    descriptor_ = socket_.native_handle();
    keep_from_children(descriptor_);
    set_option(descriptor_, SOL_SOCKET, SO_SNDBUF, socket_buffer_bytes);
    return descriptor_;
  }

  void read_some(std::span<std::byte> space, Then then) override {
    socket_.async_read_some(asio::buffer(space.data(), space.size()), std::move(then));
  }
  void write_some(const Runs& runs, Then then) override { socket_.async_write_some(runs, std::move(then)); }

  std::size_t write_at_once() override {
    std::vector<iovec> runs;
    for (const asio::const_buffer& run : next_runs()) runs.push_back({const_cast<void*>(run.data()), run.size()});
    const msghdr message{.msg_iov = runs.data(), .msg_iovlen = runs.size()};
    return std::max<ssize_t>(::sendmsg(descriptor_, &message, MSG_DONTWAIT | MSG_NOSIGNAL), 0);
  }

  void close_socket() override {
    Problem ignored;
    std::ignore = socket_.close(ignored);
  }

  Local::socket socket_;
  std::shared_ptr<SharedHeap> heap_;
  int descriptor_ = -1;
};

// Calls `attempt` until it need not wait for the socket, and then `then` with how it ended.
template <typename Attempt, typename Then>
void persist(tcp::socket& socket, Attempt attempt, Then then) {
  TlsStep step = attempt();
  if (!step.must_wait()) {
    return asio::post(socket.get_executor(), [then = std::move(then), step = std::move(step)] { then(step); });
  }
  socket.async_wait(step.state == TlsStep::State::needs_input ? tcp::socket::wait_read : tcp::socket::wait_write,
                    [&socket, attempt, then = std::move(then)](const Problem& problem) {
                      if (!problem && socket.is_open()) return persist(socket, attempt, then);
                      then(TlsStep{TlsStep::State::closed, 0, "the connection was closed"});
                    });
}

// A TCP connection, until its peer has shown the pod's key.
class Handshake : public std::enable_shared_from_this<Handshake> {
 public:
  using Outcome = std::variant<SecureSocket, TlsStep>;

  Handshake(tcp::socket socket, const TlsContext& tls, std::function<void(Outcome)> then)
      : socket_(std::move(socket)), deadline_(socket_.get_executor()), tls_(tls), then_(std::move(then)) {}

  void dial(const Endpoint& endpoint) {
    Problem problem;
    const auto found =
        tcp::resolver(socket_.get_executor()).resolve(endpoint.host, std::to_string(endpoint.port), problem);
    if (problem) return give_up(problem.message());
    set_deadline();
    asio::async_connect(socket_, found, [this, self = shared_from_this()](const Problem& failure, const auto&) {
      failure || !then_ ? give_up(failure.message()) : shake(TlsSide::dialling);
    });
  }

  void accept() {
    set_deadline();
    shake(TlsSide::accepting);
  }

  void give_up(const std::string& cause) { end(TlsStep{TlsStep::State::closed, 0, cause}); }
  auto age() const { return asio::steady_timer::clock_type::now() + handshake_timeout - deadline_.expiry(); }

 private:
  void set_deadline() {
    deadline_.expires_after(handshake_timeout);
    deadline_.async_wait([this, self = shared_from_this()](const Problem& cancelled) {
      if (!cancelled) give_up("the peer did not answer in time");
    });
  }

  void shake(TlsSide side) {
    keep_from_children(socket_.native_handle());
    set_option(socket_.native_handle(), IPPROTO_TCP, TCP_NODELAY, 1);
    ::fcntl(socket_.native_handle(), F_SETFL, O_NONBLOCK);
    session_.emplace(tls_, socket_.native_handle(), side);
    persist(
        socket_, [this] { return session_->shake_hands(); },
        [this, self = shared_from_this()](const TlsStep& step) {
          if (step.state != TlsStep::State::done || !then_) return end(step);
          end(SecureSocket{Descriptor(socket_.release()), std::move(*session_)});
        });
  }

  void end(Outcome outcome) {
    Problem ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    if (then_) std::exchange(then_, nullptr)(std::move(outcome));
  }

  tcp::socket socket_;
  asio::steady_timer deadline_;
  const TlsContext& tls_;
  std::optional<TlsSession> session_;
  std::function<void(Outcome)> then_;  // Null once it has ended.
};

// The handshakes of those who have called. Anybody can begin one, so they get only a share of the descriptors.
class Lobby {
 public:
  void enter(const std::shared_ptr<Handshake>& handshake) { waiting_.push_back(handshake); }

  // In a crowd the oldest gives way, so that a newcomer with the key still gets in.
  bool make_room() {
    std::erase_if(waiting_, [](const std::weak_ptr<Handshake>& handshake) { return handshake.expired(); });
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    if (waiting_.size() < std::clamp<rlim_t>(descriptors.rlim_cur / 4, 1, max_handshakes)) return true;
    const std::shared_ptr<Handshake> oldest = waiting_.front().lock();
    if (oldest->age() < handshake_timeout_in_a_crowd) return false;
    oldest->give_up("it kept others waiting");
    waiting_.pop_front();
    return true;
  }

 private:
  std::list<std::weak_ptr<Handshake>> waiting_;
};

class SecureStream : public Stream {
 public:
  explicit SecureStream(asio::io_context& io) : Stream(io), socket_(io) {}

  // A link that is cut makes no sound, so the kernel is asked to notice.
  void open(Handshake::Outcome outcome) {
    if (const auto* failure = std::get_if<TlsStep>(&outcome)) return end(failure->cause);
    if (is_closed_) return;
    auto& [socket, session] = std::get<SecureSocket>(outcome);
    set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, 5);
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, 2);
    set_option(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, silence_timeout_ms);
    session_ = std::move(session);
    Problem problem;
    std::ignore = socket_.assign(tcp::v4(), socket.get(), problem);  // Asio only waits on it, so any family will do.
    if (!problem) socket.release();
    begin(problem);
  }

 private:
  void read_some(std::span<std::byte> space, Then then) override {
    transfer([this, space] { return session_->read(space); }, std::move(then));
  }

  void write_some(const Runs& runs, Then then) override {
    const std::span bytes(static_cast<const std::byte*>(runs.front().data()), runs.front().size());
    transfer([this, bytes] { return session_->write(bytes); }, std::move(then));
  }

  void transfer(auto attempt, Then then) {
    if (is_closed_) return;  // The session must not touch a descriptor that is now another's.
    persist(socket_, attempt, [this, then = std::move(then)](const TlsStep& step) {
      step.state == TlsStep::State::done ? then({}, step.bytes) : end(step.cause);
    });
  }

  void close_socket() override {
    is_closed_ = true;
    Problem ignored;
    std::ignore = socket_.close(ignored);
  }

  tcp::socket socket_;
  std::optional<TlsSession> session_;
  bool is_closed_ = false;
};

// Callers wait in the kernel's backlog while there is no room for them, or no descriptor.
template <typename Acceptor, typename OnSocket>
void accept_for_ever(std::shared_ptr<Acceptor> acceptor, Lobby* lobby, OnSocket on_socket) {
  const auto try_later = [=] {
    const auto pause = std::make_shared<asio::steady_timer>(acceptor->get_executor(), std::chrono::milliseconds(50));
    pause->async_wait(
        [pause, acceptor, lobby, on_socket](const Problem&) { accept_for_ever(acceptor, lobby, on_socket); });
  };
  if (lobby != nullptr && !lobby->make_room()) return try_later();
  acceptor->async_accept([=](const Problem& problem, typename Acceptor::protocol_type::socket socket) {
    if (problem) return try_later();
    on_socket(std::move(socket));
    accept_for_ever(acceptor, lobby, on_socket);
  });
}

[[noreturn]] void fail_to_listen(const std::string& address, const boost::system::system_error& error) {
  const bool is_wrong_place = error.code() == asio::error::address_in_use || error.code().value() == EADDRNOTAVAIL;
  fail(ErrorCode::failed_precondition, "cannot listen on {}: {}{}", address, error.code().message(),
       is_wrong_place ? "; check that the address is this machine's, and the port free" : "");
}

}  // namespace

struct Sockets::State {
  const TlsContext& tls() {
    std::call_once(tls_made, [this] { made_tls.emplace(credentials); });
    return *made_tls;
  }

  std::string listen_locally(const std::string& path, const OnAccept& on_accept) {
    ::unlink(path.c_str());  // That of the worker which this one replaces.
    const auto acceptor = std::make_shared<Local::acceptor>(io, SocketPath(path).endpoint);
    keep_from_children(acceptor->native_handle());
    accept_for_ever(acceptor, nullptr, [this, on_accept](Local::socket socket) {
      const auto stream = std::make_shared<LocalStream>(io, std::move(socket));
      stream->events = on_accept(stream);
      stream->accept();
    });
    return path;
  }

  Endpoint admit(const Endpoint& endpoint, const std::function<void(SecureSocket)>& on_admitted) {
    const tcp::endpoint place = *tcp::resolver(io).resolve(endpoint.host, std::to_string(endpoint.port)).begin();
    const auto acceptor = std::make_shared<tcp::acceptor>(io, place);
    const tcp::endpoint bound = acceptor->local_endpoint();
    keep_from_children(acceptor->native_handle());
    const auto on_outcome = [on_admitted](Handshake::Outcome outcome) {
      if (auto* secured = std::get_if<SecureSocket>(&outcome)) return on_admitted(std::move(*secured));
      log(LogLevel::info, "a stranger's connection was closed: {}", std::get<TlsStep>(outcome).cause);
    };
    const auto on_socket = [this, on_outcome, &tls = tls()](tcp::socket socket) {
      const auto handshake = std::make_shared<Handshake>(std::move(socket), tls, on_outcome);
      lobby.enter(handshake);
      handshake->accept();
    };
    asio::post(io, [this, acceptor, on_socket] { accept_for_ever(acceptor, &lobby, on_socket); });
    return {bound.address().to_string(), bound.port()};
  }

  void dial(const Endpoint& endpoint, std::function<void(Handshake::Outcome)> then) {
    const auto handshake = std::make_shared<Handshake>(tcp::socket(io), tls(), std::move(then));
    asio::post(io, [handshake, endpoint] { handshake->dial(endpoint); });
  }

  std::filesystem::path credentials;
  std::once_flag tls_made{};
  std::optional<TlsContext> made_tls{};
  Lobby lobby{};
  asio::io_context io{1};
  asio::executor_work_guard<asio::io_context::executor_type> keeps_running{io.get_executor()};
  std::thread thread{};
};

Sockets::Sockets(std::filesystem::path credentials) : state_(std::make_unique<State>()) {
  try {
    const tcp::socket first(state_->io);  // Makes Asio open its own descriptors now, while the caller can be told.
  } catch (const boost::system::system_error& error) {
    fail(ErrorCode::resource_exhausted, "cannot open a socket: {}", error.code().message());
  }
  state_->credentials = std::move(credentials);
}

void Sockets::run_on_own_thread() {
  state_->thread = start_thread("podsim-links", [this] { state_->io.run(); });
}

void Sockets::poll() { state_->io.poll(); }
void Sockets::wait() { state_->io.run_one(); }
void Sockets::wake() {
  asio::post(state_->io, [] {});
}

Sockets::~Sockets() { stop(); }

void Sockets::stop() {
  state_->io.stop();
  if (state_->thread.joinable()) state_->thread.join();
}

std::string Sockets::listen(const std::string& address, OnAccept on_accept) {
  try {
    if (address.starts_with('/')) return state_->listen_locally(address, on_accept);
  } catch (const boost::system::system_error& error) {
    fail_to_listen(address, error);
  }
  return to_string(admit(Endpoint::parse(address), [this, on_accept](SecureSocket secured) {
    const auto stream = std::make_shared<SecureStream>(state_->io);
    stream->events = on_accept(stream);
    stream->open(std::move(secured));
  }));
}

Endpoint Sockets::admit(const Endpoint& endpoint, std::function<void(SecureSocket)> on_admitted) {
  try {
    return state_->admit(endpoint, on_admitted);
  } catch (const boost::system::system_error& error) {
    fail_to_listen(to_string(endpoint), error);
  }
}

std::shared_ptr<Connection> Sockets::dial(const std::string& address, Connection::Events events,
                                          std::shared_ptr<SharedHeap> heap) {
  asio::io_context& io = state_->io;
  if (address.starts_with('/')) {
    const auto stream = std::make_shared<LocalStream>(io, Local::socket(io), std::move(heap));
    stream->events = std::move(events);
    asio::post(io, [stream, address] { stream->dial(address); });
    return stream;
  }
  const auto stream = std::make_shared<SecureStream>(io);
  stream->events = std::move(events);
  state_->dial(Endpoint::parse(address), [stream](Handshake::Outcome outcome) { stream->open(std::move(outcome)); });
  return stream;
}

SecureSocket call_coordinator(const Endpoint& endpoint, const std::filesystem::path& credentials) {
  const TlsContext tls(credentials);
  asio::io_context io{1};
  Handshake::Outcome outcome = TlsStep();
  std::make_shared<Handshake>(tcp::socket(io), tls, [&](Handshake::Outcome ended) {
    outcome = std::move(ended);
  })->dial(endpoint);
  start_thread("podsim-links", [&] { io.run(); }).join();  // The caller's own thread might get SIGPIPE.

  if (auto* secured = std::get_if<SecureSocket>(&outcome)) return std::move(*secured);
  const TlsStep& failure = std::get<TlsStep>(outcome);
  if (failure.state == TlsStep::State::refused) {
    fail(ErrorCode::failed_precondition,
         "what answers at {} does not have the credentials in {} ({}); give every machine a copy of the one file",
         endpoint, credentials.string(), failure.cause);
  }
  fail(ErrorCode::unavailable, "cannot reach a coordinator at {}: {}", endpoint, failure.cause);
}

std::string own_host(const SecureSocket& connection) {
  tcp::endpoint own;
  auto size = static_cast<socklen_t>(own.capacity());
  ::getsockname(connection.socket.get(), own.data(), &size);
  return own.address().to_string();
}

}  // namespace podsim
