#include "runnel/input/readers.h"

#include <chrono>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/graph_state.h"
#include "runnel/input/queue_state.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using internal::QueueSpec;
using internal::QueueState;

// A reader's position in one session.
class ReaderState {
 public:
  // Sets `fields` to at least one record and at most `most`.
  void read(const Device& device, const RecordFormat& format, QueueState& filenames, int64_t most,
            std::span<Tensor> fields) {
    // The holder may be waiting for a name. ThreadSanitizer knows only this clock's timed lock.
    std::unique_lock lock(mutex_, std::try_to_lock);
    while (!lock && !lock.try_lock_until(std::chrono::system_clock::now() + kPollTime)) {
      device.stop_if_interrupted();
    }
    while (true) {
      if (file_ == nullptr) open_next(device, format, filenames);
      if (file_->read(device, most, fields) > 0) break;
      file_.reset();
      if (!file_has_records_) note_empty_file();
      device.stop_if_interrupted();
    }
    if (std::exchange(file_has_records_, true)) return;
    has_read_records_ = true;
    empty_files_.clear();
    repeats_ = 0;
  }

 private:
  static constexpr std::chrono::milliseconds kPollTime{4};

  void open_next(const Device& device, const RecordFormat& format, QueueState& filenames) {
    Tensor name;
    try {
      name = filenames.dequeue(device, 1, false).table.take_only(0);
    } catch (const Error& error) {
      if (!absl::IsOutOfRange(error.status()) || has_read_records_ || empty_files_.empty()) throw;
      fail_with(absl::StatusCode::kOutOfRange, no_rows());
    }
    if (name.rank() != 0) fail("The name of a file must be a scalar, but is ", name, ".");
    path_ = name.scalar<std::string>();
    file_has_records_ = false;
    file_ = format.open(path_);
    if (file_ == nullptr) fail("The format ", format.name, " did not open ", path_, ".");
  }

  // Between two turns of a file with records, shuffled epochs can repeat each empty file once. The
  // margin is for lists that name a file many times, and for readers that share a list.
  void note_empty_file() {
    constexpr int64_t kMargin = 1000;
    if (empty_files_.insert(path_).second || ++repeats_ <= std::ssize(empty_files_) + kMargin) {
      return;
    }
    fail_with(absl::StatusCode::kFailedPrecondition, no_rows(),
              " The same names keep coming, so this read would never end.");
  }

  std::string no_rows() const {
    const size_t others = empty_files_.size() - 1;
    return to_string("There are no rows in ", path_,
                     others > 0 ? to_string(", nor in the ", others, " other files") : "",
                     ". Lines skipped as a header do not count.");
  }

  std::timed_mutex mutex_;
  std::string path_;
  std::unique_ptr<RecordFile> file_;
  bool file_has_records_ = false;
  bool has_read_records_ = false;
  // Since the last record: the files that had none, and how often they came again.
  absl::flat_hash_set<std::string> empty_files_;
  int64_t repeats_ = 0;
};

struct AttachedFormat : internal::Attachment {
  RecordFormat format;
};

const RecordFormat& format_of(const Node& read) {
  return internal::attachment_of<AttachedFormat>(*read.inputs[0].node).format;
}

template <bool kMany>
Types infer_read(const Node& node) {
  const QueueSpec& queue = *QueueSpec::of(*node.inputs[1].node);
  if (queue.dtypes != std::vector{string} || !queue.shapes[0].compatible_with({})) {
    fail("A reader needs a queue of file names, such as string_input_producer makes, but the ",
         "elements of ", queue.title(), " are not single strings.");
  }
  if (kMany) internal::requested_count(node.input(2), 1);
  const RecordFormat& format = format_of(node);
  Types types;
  for (size_t i = 0; i < format.dtypes.size(); ++i) {
    types.emplace_back(format.dtypes[i], (kMany ? Shape{unknown} : Shape()) + format.shapes[i]);
  }
  return types;
}

template <bool kMany>
Kernel bind_read(const Node& node, Resources& resources) {
  return [&state = resources.get<ReaderState>(node.inputs[0].node->name), &format = format_of(node),
          &filenames =
              QueueState::of(*QueueSpec::of(*node.inputs[1].node), resources)](KernelContext& c) {
    const std::span fields(&c.output(), format.dtypes.size());
    const int64_t most = kMany ? internal::requested_count(c.input(2), 1) : 1;
    state.read(c.device(), format, filenames, most, fields);
    if (kMany) return;
    for (Tensor& field : fields) {
      const Shape shape = field.shape().slice(1);
      field = std::move(field).reshaped(shape);
    }
  };
}

template <bool kMany>
constexpr OpDef read_op(std::string_view name) {
  return {.name = name,
          .effect = Effect::writes,
          .infer = infer_read<kMany>,
          .bind = bind_read<kMany>,
          .gradient = no_gradient};
}

const OpDef kReader = {.name = "Reader", .infer = internal::infer_state_handle};
const OpDef kRead = read_op<false>("ReaderReadV2");
const OpDef kReadUpTo = read_op<true>("ReaderReadUpToV2");

}  // namespace

Reader::Reader(Graph& graph, RecordFormat format, SourceLine line) {
  internal::GraphState& state = Access::state(graph);
  state.set_line(line);
  if (format.shapes.empty()) format.shapes.resize(format.dtypes.size());
  if (!format.open || format.dtypes.empty() || format.shapes.size() != format.dtypes.size()) {
    refuse(graph, "Reader",
           "A RecordFormat needs `open`, at least one dtype, and a shape for each or for none.");
  }
  const auto attached = std::make_shared<AttachedFormat>();
  attached->format = std::move(format);
  const internal::BlockScope top(state, state.root);
  handle_ = state.add_node(kReader, {}, {}, attached->format.name, attached)->output();
}

std::vector<Value> Reader::read(const Queue& filenames, SourceLine line) const {
  Access::state(*handle_.node->graph).set_line(line);
  return add_op_with_outputs(kRead, {handle_, filenames.handle()});
}

std::vector<Value> Reader::read_up_to(const Queue& filenames, const Operand& num_records,
                                      SourceLine line) const {
  Access::state(*handle_.node->graph).set_line(line);
  return add_op_with_outputs(kReadUpTo, {handle_, filenames.handle(), num_records});
}

}  // namespace runnel
