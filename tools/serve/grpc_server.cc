// gRPC's generic service hands over each call as a method's name and bytes, so it needs no stubs.
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>

#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/transports.h"

namespace runnel::tools {
namespace {

// For the last replies to leave, once the server is stopping.
constexpr std::chrono::seconds kFlushTime(1);
// gRPC reads a whole message before it checks the size, but drops calls when it is over its quota.
constexpr int64_t kLeastBufferBytes = int64_t{1} << 30;
constexpr int64_t kBufferedRequests = 4;

// A number that a thread can wait to reach zero.
class Tally {
 public:
  void add(int change) {
    const std::lock_guard guard(mutex_);
    count_ += change;
    if (count_ == 0) is_zero_.notify_all();
  }

  void wait(Clock::time_point deadline = Clock::time_point::max()) {
    std::unique_lock guard(mutex_);
    is_zero_.wait_until(guard, deadline, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable is_zero_;
  int count_ = 0;
};

// What a server shares with its calls.
struct Shared {
  const Service& service;
  Workers& workers;
  grpc::AsyncGenericService generic = {};
  std::unique_ptr<grpc::ServerCompletionQueue> queue = nullptr;
  std::atomic<bool> is_stopping = false;
  Tally in_flight = {};
  Tally alive = {};  // Also counts the call that has yet to arrive.
};

// What the completion queue's thread does when an operation ends, given whether it succeeded.
using Event = std::function<void(bool)>;

// One call, from before it arrives until it deletes itself. All but a prediction's `compute` and
// `reply` happens on the completion queue's thread.
class Call final : public Workers::Job {
 public:
  static void await(Shared& shared) { new Call(shared); }

  void compute() override {
    RunOptions options = {.is_cancelled = [this] { return is_cancelled_.load(); }};
    if (context_.deadline() != std::chrono::system_clock::time_point::max()) {
      options.timeout = context_.deadline() - std::chrono::system_clock::now();
    }
    grpc::Slice bytes;
    if (!request_.DumpToSingleSlice(&bytes).ok()) {
      answer_ = absl::InternalError("Cannot read the request.");
      return;
    }
    request_.Clear();
    answer_ = answer_grpc(shared_.service, context_.method(),
                          {reinterpret_cast<const char*>(bytes.begin()), bytes.size()}, options);
  }

  void reply() override {
    if (!answer_.ok()) return refuse(answer_.status());
    const grpc::Slice bytes(*std::exchange(answer_, std::string()));
    stream_.WriteAndFinish(grpc::ByteBuffer(&bytes, 1), {}, grpc::Status::OK, &finished_);
  }

 private:
  explicit Call(Shared& shared) : shared_(shared) {
    shared.alive.add(1);
    context_.AsyncNotifyWhenDone(&ended_);
    shared.generic.RequestCall(&context_, &stream_, shared.queue.get(), shared.queue.get(),
                               &arrived_);
  }

  void on_arrival(bool has_arrived) {
    if (!has_arrived) return destroy();  // The server has shut down.
    await(shared_);
    shared_.in_flight.add(1);
    if (shared_.is_stopping) return refuse(absl::UnavailableError("The server is stopping."));
    stream_.Read(&request_, &read_);
  }

  void on_read(bool has_request) {
    if (!has_request) return refuse(absl::InvalidArgumentError("The call has no request."));
    if (!runs_a_model(context_.method())) {
      compute();
      return reply();
    }
    if (const absl::Status status = shared_.workers.submit(*this); !status.ok()) refuse(status);
  }

  // The call has its reply, or was cancelled, or its deadline has passed.
  void on_end() {
    is_cancelled_ = context_.IsCancelled();
    if (is_cancelled_ && shared_.workers.withdraw(*this, absl::StatusCode::kCancelled)) {
      refuse(absl::CancelledError());
    }
    release();
  }

  void refuse(const absl::Status& status) {
    const auto code = static_cast<grpc::StatusCode>(status.code());
    stream_.Finish(grpc::Status(code, message_for_client(status)), &finished_);
  }

  void release() {
    if (--last_events_ > 0) return;
    shared_.in_flight.add(-1);
    destroy();
  }

  void destroy() {
    Tally& alive = shared_.alive;
    delete this;
    alive.add(-1);
  }

  Shared& shared_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  absl::StatusOr<std::string> answer_;
  std::atomic<bool> is_cancelled_ = false;

  Event arrived_ = [this](bool ok) { on_arrival(ok); };
  Event read_ = [this](bool ok) { on_read(ok); };
  Event finished_ = [this](bool /*ok*/) { release(); };
  Event ended_ = [this](bool /*ok*/) { on_end(); };
  int last_events_ = 2;  // `finished_` and `ended_`, which come in either order.
};

class GrpcServer final : public Transport {
 public:
  GrpcServer(const std::string& address, const Service& service, Workers& workers)
      : shared_{service, workers} {
    const int64_t max_bytes = service.limits.max_request_bytes;
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials());
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // gRPC would decompress a message of any size before it checked the limit.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    builder.SetMaxReceiveMessageSize(static_cast<int>(max_bytes));
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(std::max(kLeastBufferBytes, kBufferedRequests * max_bytes)));
    builder.RegisterAsyncGenericService(&shared_.generic);
    shared_.queue = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) {
      fail_with(absl::StatusCode::kUnavailable, "Cannot listen for gRPC on ", address,
                address.starts_with("unix:")
                    ? ". Does its folder exist? Choose another with --grpc_socket_path."
                    : ". Is the port in use? Choose another with --port.");
    }
    for (const std::string name : {"PredictionService", "ModelService"}) {
      server_->GetHealthCheckService()->SetServingStatus(name, true);
      server_->GetHealthCheckService()->SetServingStatus("tensorflow.serving." + name, true);
    }
    Call::await(shared_);
    thread_ = std::thread([this] { handle_events(); });
  }

  ~GrpcServer() override {
    // Shutdown alone would also wait for health watchers, which never leave.
    shared_.in_flight.wait(deadline_);
    server_->Shutdown(std::chrono::system_clock::now() + kFlushTime);
    shared_.alive.wait();
    shared_.queue->Shutdown();
    thread_.join();
  }

  void finish_by(Clock::time_point deadline) override {
    deadline_ = deadline;
    shared_.is_stopping = true;
    server_->GetHealthCheckService()->Shutdown();
  }

 private:
  void handle_events() const {
    void* tag = nullptr;
    bool ok = false;
    while (shared_.queue->Next(&tag, &ok)) {
      const Event event = *static_cast<Event*>(tag);  // A copy, as it may delete its call.
      event(ok);
    }
  }

  Shared shared_;
  std::unique_ptr<grpc::Server> server_;
  Clock::time_point deadline_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Transport> serve_grpc(const std::string& address, const Service& service,
                                      Workers& workers) {
  return std::make_unique<GrpcServer>(address, service, workers);
}

}  // namespace runnel::tools
