// Accepts HTTP connections. Each has a thread, so a slow client delays nobody else.
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <list>

#include "runnel/tools/serve/http_requests.h"
#include "runnel/tools/serve/messages.h"

namespace runnel::tools {
namespace {

// When there are too many connections, one that has kept the server waiting this long makes room.
constexpr std::chrono::seconds kPatience(1);
// If none has, this many more are told so at a time, and any others are just closed.
constexpr size_t kMostBeingRefused = 64;
constexpr int kPollMilliseconds = 100;

int listen_on(const Address& address) {
  const auto refuse = [&](const char* reason) {
    fail_with(absl::StatusCode::kUnavailable, "Cannot listen for REST on ", address.text(), ": ",
              reason, ". Check --host and --rest_api_port.");
  };
  addrinfo wanted = {};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  const int code = getaddrinfo(address.host.c_str(), port.c_str(), &wanted, &found);
  if (code != 0) refuse(gai_strerror(code));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // Of a name's addresses, more clients can reach the IPv4 one.
  for (addrinfo* other = found; other != nullptr; other = other->ai_next) {
    if (found->ai_family != AF_INET && other->ai_family == AF_INET) found = other;
  }

  const int listener = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const int yes = 1;
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      bind(listener, found->ai_addr, found->ai_addrlen) != 0 || listen(listener, SOMAXCONN) != 0) {
    const int error = errno;
    if (listener >= 0) close(listener);
    refuse(std::strerror(error));
  }
  return listener;
}

void turn_away(Connection& connection, size_t max_connections) {
  const RestReply reply = rest_error(absl::UnavailableError(
      to_string("The server is busy: it has ", max_connections,
                " connections (--rest_api_max_connections). Try again later.")));
  connection.write(to_string("HTTP/1.1 ", reply.status, " Service Unavailable\r\n",
                             "Connection: close\r\nContent-Type: application/json\r\n",
                             "Content-Length: ", reply.body.size(), "\r\n\r\n", reply.body));
  connection.linger();
}

class HttpServer final : public Transport {
 public:
  HttpServer(const Address& address, const Service& service, Workers& workers,
             const HttpOptions& options)
      : service_(service),
        workers_(workers),
        options_(options),
        listener_(listen_on(address)),
        thread_([this] { accept_until_stopped(); }) {}

  ~HttpServer() override {
    if (cutoff_.load() == Connection::kNever) cutoff_ = Clock::now();
    thread_.join();
  }

  void finish_by(Clock::time_point deadline) override { cutoff_ = deadline; }

 private:
  struct Client {
    explicit Client(int socket) : connection(socket) {}

    Connection connection;
    bool has_place = false;  // Whether it counts against the limit.
    std::atomic<bool> is_done = false;
    std::jthread thread;
  };

  void accept_until_stopped() {
    while (cutoff_.load() == Connection::kNever) {
      pollfd wanted = {.fd = listener_, .events = POLLIN, .revents = 0};
      poll(&wanted, 1, kPollMilliseconds);
      clients_.remove_if([](const Client& client) { return client.is_done.load(); });
      accept_one();
    }
    // Those that have connected may have sent their requests already.
    for (size_t i = 0; i < options_.max_connections && accept_one();) ++i;
    close(listener_);
    for (Client& client : clients_) client.connection.finish_by(cutoff_);
    clients_.clear();
  }

  bool accept_one() {
    const int socket = accept(listener_, nullptr, nullptr);
    if (socket < 0) {
      // Out of descriptors, the listener stays ready, and polling it would spin.
      if (errno != EAGAIN) poll(nullptr, 0, kPollMilliseconds);
      return false;
    }
    const bool has_place = find_place();
    if (!has_place && clients_.size() >= options_.max_connections + kMostBeingRefused) {
      close(socket);
      return true;
    }
    Client& client = clients_.emplace_back(socket);
    client.has_place = has_place;
    try {
      client.thread = std::jthread([this, &client, has_place] { serve(client, has_place); });
    } catch (const std::system_error& error) {
      log_line(to_string("Cannot start a connection's thread: ", error.what()));
      clients_.pop_back();
    }
    return true;
  }

  bool find_place() {
    size_t taken = 0;
    Client* idlest = nullptr;
    Clock::time_point earliest = Clock::now() - kPatience;
    for (Client& client : clients_) {
      if (!client.has_place) continue;
      ++taken;
      if (const auto since = client.connection.waiting_since(); since < earliest) {
        earliest = since;
        idlest = &client;
      }
    }
    if (taken < options_.max_connections) return true;
    if (idlest == nullptr) return false;
    idlest->has_place = false;
    idlest->connection.finish_by(Clock::now());
    return true;
  }

  void serve(Client& client, bool has_place) const {
    try {
      if (has_place) {
        answer_requests(client.connection, service_, workers_, options_.timeout);
      } else {
        turn_away(client.connection, options_.max_connections);
      }
    } catch (const std::exception& error) {
      log_line(to_string("A connection failed: ", error.what()));
    }
    client.is_done = true;
    // The socket is closed later, by the accepting thread.
    shutdown(client.connection.socket(), SHUT_RDWR);
  }

  const Service& service_;
  Workers& workers_;
  const HttpOptions options_;
  const int listener_;
  std::atomic<Clock::time_point> cutoff_ = Connection::kNever;
  std::list<Client> clients_;  // Only the accepting thread uses the list.
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Transport> serve_http(const Address& address, const Service& service,
                                      Workers& workers, const HttpOptions& options) {
  return std::make_unique<HttpServer>(address, service, workers, options);
}

}  // namespace runnel::tools
