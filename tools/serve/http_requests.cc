// cpp-httplib reads and writes the HTTP, but on our own connections. Its own have no limit on
// headers or on a request's total time, and hide from a handler that the client has gone.
#include "runnel/tools/serve/http_requests.h"

#include <httplib.h>

#include <charconv>

#include "absl/strings/ascii.h"
#include "runnel/core/error.h"

namespace runnel::tools {
namespace {

constexpr int64_t kMostHeaderBytes = 1 << 16;
constexpr int kLongestHeader = 8000;
// How soon a prediction's timeout, or its client's leaving, is noticed.
constexpr std::chrono::milliseconds kWatchInterval(10);
// A client may close its sending side and still want its reply, so only a long run is given up.
constexpr std::chrono::milliseconds kTimeBeforeCancelling(200);

// For the failures that are HTTP's own, and have no status code of TensorFlow's.
template <class... Pieces>
RestReply http_error(int status, const Pieces&... pieces) {
  return {status, rest_error(absl::UnknownError(to_string(pieces...))).body};
}

// Releases of the library differ in which of these they ask for. A connection does its own waiting.
class AlwaysReadyStream : public httplib::Stream {
 public:
  // NOLINTBEGIN(modernize-use-override)
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override)
};

// The bytes of one request and its reply.
class ConnectionStream final : public AlwaysReadyStream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  ssize_t read(char* data, size_t size) override {
    const bool is_in_headers = connection_.waiting_since() != Connection::kNever;
    return static_cast<ssize_t>(is_in_headers ? read_header_byte(*data)
                                              : connection_.read(data, size));
  }
  ssize_t write(const char* data, size_t size) override {
    return connection_.write({data, size}) ? static_cast<ssize_t>(size) : -1;
  }
  socket_t socket() const override { return connection_.socket(); }
  // Nothing here uses the addresses.
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}

 private:
  // The library refuses a long header, such as a token or a cookie. None of those matters here, so
  // it gets only the start, and then a mark that no header which does matter could have.
  size_t read_header_byte(char& byte) {
    while (connection_.read(&byte, 1) == 1) {
      const bool is_first_line = std::exchange(is_first_line_, is_first_line_ && byte != '\n');
      column_ = byte == '\n' ? 0 : column_ + 1;
      if (is_first_line || column_ < kLongestHeader || byte == '\r') return 1;
      byte = '~';
      if (column_ == kLongestHeader) return 1;
    }
    return 0;
  }

  Connection& connection_;
  bool is_first_line_ = true;
  int column_ = 0;
};

// A request that the workers answer while its connection's thread keeps watch.
class Prediction final : public Workers::Job {
 public:
  Prediction(const Service& service, const RestRequest& request)
      : service_(service), request_(request) {}

  /// `should_stop` is asked now and then. Once it gives an error, that is the reply.
  RestReply run(Workers& workers, const std::function<absl::Status()>& should_stop) {
    if (const absl::Status status = workers.submit(*this); !status.ok()) return rest_error(status);
    const auto is_done = [this] { return is_done_; };
    std::unique_lock guard(mutex_);
    while (!done_.wait_for(guard, kWatchInterval, is_done)) {
      const absl::Status status = should_stop();
      if (status.ok()) continue;
      is_cancelled_ = true;
      if (!workers.withdraw(*this, status.code())) done_.wait(guard, is_done);
      return rest_error(status);
    }
    return std::move(reply_);
  }

  void compute() override {
    reply_ =
        answer_rest(service_, request_, {.is_cancelled = [this] { return is_cancelled_.load(); }});
  }

  void reply() override {
    const std::lock_guard guard(mutex_);
    is_done_ = true;
    done_.notify_one();
  }

 private:
  const Service& service_;
  const RestRequest& request_;
  RestReply reply_;
  std::atomic<bool> is_cancelled_ = false;
  std::mutex mutex_;
  std::condition_variable done_;
  bool is_done_ = false;
};

// The library's server, for one connection.
class Responder final : public httplib::Server {
 public:
  Responder(Connection& connection, const Service& service, Workers& workers,
            std::chrono::milliseconds timeout)
      : connection_(connection), service_(service), workers_(workers), timeout_(timeout) {
    using httplib::Request;
    using httplib::Response;
    set_pre_routing_handler([this](const Request& /*request*/, Response& response) {
      if (!refusal_ && request_.method == "POST") return HandlerResponse::Unhandled;
      is_all_read_ = !refusal_ && !has_body_;
      send(refusal_ ? *refusal_ : answer_rest(service_, request_), response);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const Request& /*request*/, Response& response,
                     const httplib::ContentReader& read) { send(answer_post(read), response); });
    set_error_handler(HandlerWithResponse([this](const Request& /*request*/, Response& response) {
      if (!response.body.empty()) return HandlerResponse::Unhandled;
      const bool is_long_path = response.status == 414;
      send(
          is_long_path ? http_error(414, "The request's path is too long.") : unreadable("headers"),
          response);
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([this](const Request& /*request*/, Response& response) {
      will_close_ = will_close_ || !is_all_read_ || connection_.cutoff() != Connection::kNever;
      response.headers.erase("Keep-Alive");
      response.headers.erase("Connection");
      response.set_header("Connection", will_close_ ? "close" : "keep-alive");
    });
    set_payload_max_length(SIZE_MAX);  // `answer_post` has the limit.
  }

  void answer_all() {
    while (!will_close_ && connection_.fault() == Connection::Fault::none) {
      if (!connection_.await_request()) return;
      is_all_read_ = false;
      deadline_ = Clock::now() + timeout_;
      connection_.allow(deadline_, kMostHeaderBytes);
      ConnectionStream stream(connection_);
      if (!answer_one(*this, stream)) return;
    }
    if (!is_all_read_) connection_.linger();
  }

 private:
  // False if the connection is broken. Later releases of the library also take its addresses.
  template <class Self>
  static bool answer_one(Self& self, httplib::Stream& stream) {
    const std::function<void(httplib::Request&)> on_headers =
        std::bind_front(&Responder::take_headers, &self);
    if constexpr (requires { self.process_request(stream, false, self.will_close_, on_headers); }) {
      return self.process_request(stream, false, self.will_close_, on_headers);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, self.will_close_, on_headers);
    }
  }

  // Keeps what matters of a request, and leaves the library only the body's framing to act on.
  void take_headers(httplib::Request& request) {
    connection_.stop_waiting();
    // Chunks take more room than the body that they carry.
    connection_.allow(deadline_, 8 * service_.limits.max_request_bytes + kMostHeaderBytes);
    request_ = {
        .method = request.method, .path = std::exchange(request.path, "/"), .deadline = deadline_};
    refusal_ = check_body(request);
    request.ranges.clear();
    for (const char* name : {"Content-Type", "Content-Encoding", "Accept-Encoding"}) {
      request.headers.erase(name);
    }
    // Without this, the library would take all that follows on the connection for the body.
    if (!has_body_) request.set_header("Content-Length", "0");
  }

  std::optional<RestReply> check_body(const httplib::Request& request) {
    const auto header = [&](const char* name) {
      return absl::AsciiStrToLower(request.get_header_value(name));
    };
    const std::string encoding = header("Content-Encoding");
    request_.is_compressed = encoding == "gzip" || encoding == "deflate";
    if (!request_.is_compressed && !encoding.empty() && encoding != "identity") {
      return http_error(415, "The Content-Encoding must be gzip or deflate, but is '", encoding,
                        "'.");
    }

    const bool is_chunked = header("Transfer-Encoding") == "chunked";
    const std::string digits = header("Content-Length");
    const char* end = digits.data() + digits.size();
    uint64_t length = UINT64_MAX;  // As it stays if there are too many digits.
    const bool has_length =
        !digits.empty() && std::from_chars(digits.data(), end, length).ptr == end;
    const size_t framings = request.get_header_value_count("Content-Length") +
                            request.get_header_value_count("Transfer-Encoding");
    if (framings != (is_chunked || has_length ? 1 : 0)) {
      return http_error(400,
                        "A body needs either one Content-Length, or Transfer-Encoding: chunked.");
    }
    has_body_ = is_chunked || (has_length && length > 0);
    if (has_length && std::cmp_greater(length, service_.limits.max_request_bytes))
      return too_large();
    return std::nullopt;
  }

  RestReply answer_post(const httplib::ContentReader& read) {
    bool fits = true;
    const bool is_read = read([&](const char* data, size_t size) {
      fits = std::cmp_less_equal(request_.body.size() + size, service_.limits.max_request_bytes);
      if (fits) request_.body.append(data, size);
      return fits;
    });
    if (!fits) return too_large();
    if (!is_read || connection_.fault() != Connection::Fault::none) return unreadable("body");
    is_all_read_ = true;
    const Clock::time_point start = Clock::now();
    return Prediction(service_, request_).run(workers_, [&] { return should_stop(start); });
  }

  absl::Status should_stop(Clock::time_point start) const {
    const Clock::time_point now = Clock::now();
    if (now > connection_.cutoff()) return absl::UnavailableError("The server is stopping.");
    if (now > deadline_) {
      return absl::DeadlineExceededError(
          to_string("The request was not answered within ", timeout()));
    }
    if (now > start + kTimeBeforeCancelling && connection_.has_hung_up()) {
      return absl::CancelledError("The client closed the connection.");
    }
    return absl::OkStatus();
  }

  std::string timeout() const {
    return to_string(timeout_.count(), " ms (--rest_api_timeout_in_ms).");
  }

  RestReply too_large() const {
    return http_error(413, "The request has more than ", service_.limits.max_request_bytes,
                      " bytes (--max_request_bytes).");
  }

  RestReply unreadable(std::string_view part) const {
    if (connection_.fault() == Connection::Fault::too_slow) {
      if (connection_.cutoff() < deadline_) {
        return http_error(503, "The request's ", part,
                          " had not arrived when the server was stopping, or needed room for "
                          "another client (--rest_api_max_connections).");
      }
      return http_error(408, "The request's ", part, " did not arrive within ", timeout());
    }
    if (connection_.fault() == Connection::Fault::none) {
      return http_error(400, "Cannot read the request's ", part, " as HTTP/1.1.");
    }
    if (part == "body") return too_large();
    return http_error(431, "The request's headers have more than ", kMostHeaderBytes, " bytes.");
  }

  void send(RestReply reply, httplib::Response& response) {
    std::string().swap(request_.body);  // An idle connection must not hold on to it.
    connection_.allow(Clock::now() + timeout_, 0);
    response.status = reply.status;
    response.body = std::move(reply.body);
    response.set_header("Content-Type", reply.content_type);
    response.set_header("X-Content-Type-Options", "nosniff");
  }

  Connection& connection_;
  const Service& service_;
  Workers& workers_;
  const std::chrono::milliseconds timeout_;
  bool will_close_ = false;

  // Of the current request.
  Clock::time_point deadline_;
  RestRequest request_;
  std::optional<RestReply> refusal_;  // Set if its headers are enough to refuse it.
  bool has_body_ = false;
  bool is_all_read_ = false;  // If not, nobody knows where the next request starts.
};

}  // namespace

void answer_requests(Connection& connection, const Service& service, Workers& workers,
                     std::chrono::milliseconds timeout) {
  Responder(connection, service, workers, timeout).answer_all();
}

}  // namespace runnel::tools
