// The AllReduce op. Dense values are summed in a fused buffer for each dtype. All the IndexedSlices
// of a rank travel as one message: for each, the number of rows, the indices and the rows.
#include "runnel/mpi/all_reduce.h"

#include <algorithm>
#include <cmath>

#include "runnel/core/data.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/core/resources.h"
#include "runnel/kernels/dense/random.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::mpi {
namespace {

using kernels::derive_key;

struct Entry {
  std::string name;
  Value::Kind kind;
  int first;  // The number of its first part, among the node's inputs and among its outputs.
};

// Attached to the node, whose inputs are the parts of the entries, and then the weight.
struct Settings : internal::Attachment {
  std::shared_ptr<Channel> channel;
  bool is_mean = false;
  bool needs_broadcast = false;
  std::vector<Entry> entries = {};
};

const Settings& settings_of(const Node& node) { return internal::attachment_of<Settings>(node); }

size_t buffer_of(DType dtype) {
  return std::find(kSummedTypes.begin(), kSummedTypes.end(), dtype) - kSummedTypes.begin();
}

std::vector<int64_t> slice_bytes_of(const std::vector<Header>& headers) {
  std::vector<int64_t> sizes(headers.size());
  for (size_t rank = 0; rank < sizes.size(); ++rank) sizes[rank] = headers[rank].slice_bytes;
  return sizes;
}

// Both copy bytes that need not be aligned, and advance the cursor past them.
void put(std::byte*& cursor, const void* from, size_t bytes) {
  cursor = std::copy_n(static_cast<const std::byte*>(from), bytes, cursor);
}

void take(const std::byte*& cursor, void* to, size_t bytes) {
  std::copy_n(cursor, bytes, static_cast<std::byte*>(to));
  cursor += bytes;
}

void scale(Tensor& tensor, int64_t first, int64_t count, double factor) {
  if (factor == 1) return;
  dispatch_float(tensor.dtype(), [&]<class T>() {
    for (T& x : std::span(tensor.mutable_data<T>() + first, count)) x *= static_cast<T>(factor);
  });
}

class AllReduceKernel {
 public:
  AllReduceKernel(const Node& node, Resources& resources)
      : node_(node),
        settings_(settings_of(node)),
        broadcast_(resources.get<BroadcastRecord>("")),
        label_(label_of(node)),
        fingerprint_(std::hash<std::string>()(describe(nullptr))) {}

  void operator()(KernelContext& context) const {
    if (settings_.needs_broadcast && !broadcast_.has_run) {
      fail_with(absl::StatusCode::kFailedPrecondition, "The ranks' variables may differ, as this ",
                "session has not run mpi::broadcast_variables. Run that on every rank before the ",
                "first step, once rank 0 has initialised or restored the variables.");
    }
    const Header mine = header_of(context);
    Rendezvous rendezvous(*settings_.channel, context.device(), label_);
    if (rendezvous.channel().size() == 1 && mine.weight > 0) {
      for (int i = 0; i < node_.output_count(); ++i) context.output(i) = context.take(i);
      return;
    }
    const std::vector<Header> headers = rendezvous.open(mine, [&] { return describe(&context); });
    const std::vector<double> factors = factors_of(headers);
    sum_dense(context, rendezvous, mine, factors[rendezvous.channel().rank()]);
    const std::vector<Tensor> messages = rendezvous.channel().all_gather(
        rendezvous.waiter(), pack_slices(context, mine.slice_bytes), slice_bytes_of(headers));
    rendezvous.finish();
    unpack_slices(context, messages, factors);
  }

 private:
  // Without a context, it leaves out the shapes.
  std::string describe(const KernelContext* context) const {
    std::string text = to_string(settings_.is_mean ? "the mean " : "the sum ", node_.label());
    for (const auto& [name, kind, first] : settings_.entries) {
      text += '\n' + name + " as ";
      if (kind == Value::Kind::none) {
        text += "None";
      } else if (kind == Value::Kind::dense) {
        text += to_string("dense ", node_.input(first).dtype);
      } else {
        text += to_string("IndexedSlices with ", node_.input(first).dtype, " indices into ",
                          node_.input(first + 1).dtype);
      }
      if (context != nullptr && kind != Value::Kind::none) {
        text += to_string(" of shape ", shape_of(*context, kind, first));
      }
    }
    return text;
  }

  static Shape shape_of(const KernelContext& context, Value::Kind kind, int first) {
    if (kind == Value::Kind::dense) return context.input(first).shape();
    const IndexedSlices checked(context.input(first), context.input(first + 1),
                                context.input(first + 2));
    return to_shape(checked.dense_shape());
  }

  Header header_of(const KernelContext& context) const {
    const Tensor& weight = context.input(context.input_count() - 1);
    weight.shape().with_rank(0, "the weight, or batch size,");
    Header header = {Header::Purpose::all_reduce, fingerprint_, weight.scalar<double>()};
    if (!std::isfinite(header.weight) || header.weight < 0) {
      fail("The weight, or batch size, must be finite and not negative, but is ", header.weight,
           ".");
    }
    for (const auto& [name, kind, first] : settings_.entries) {
      if (kind == Value::Kind::none) continue;
      const Shape shape = shape_of(context, kind, first);
      header.fingerprint = derive_key(header.fingerprint, shape.rank());
      for (const int64_t size : shape) header.fingerprint = derive_key(header.fingerprint, size);
      const Tensor& part = context.input(first);
      if (kind == Value::Kind::dense) {
        header.elements[buffer_of(part.dtype())] += part.size();
      } else if (header.weight > 0) {
        header.slice_bytes +=
            sizeof(int64_t) + part.byte_size() + context.input(first + 1).byte_size();
      }
    }
    return header;
  }

  // What each rank's values are multiplied by.
  std::vector<double> factors_of(const std::vector<Header>& headers) const {
    double total = 0;
    for (const Header& header : headers) total += header.weight;
    std::vector<double> factors(headers.size(), 1);
    for (size_t rank = 0; settings_.is_mean && rank < headers.size(); ++rank) {
      factors[rank] = total > 0 ? headers[rank].weight / total : 0;
    }
    return factors;
  }

  void sum_dense(KernelContext& context, const Rendezvous& rendezvous, const Header& mine,
                 double factor) const {
    for (const DType dtype : kSummedTypes) {
      std::vector<int> members;
      for (const auto& [name, kind, first] : settings_.entries) {
        if (kind == Value::Kind::dense && node_.input(first).dtype == dtype) {
          members.push_back(first);
        }
      }
      if (members.empty()) continue;
      const Shape shape = {mine.elements[buffer_of(dtype)]};
      Tensor buffer;
      if (factor == 0) {
        buffer = context.device().zeros(dtype, shape);
      } else {
        buffer = context.device().allocate(dtype, shape);
        std::byte* cursor = buffer.mutable_data();
        for (const int i : members)
          put(cursor, context.input(i).data(), context.input(i).byte_size());
        scale(buffer, 0, buffer.size(), factor);
      }
      buffer = rendezvous.channel().sum(rendezvous.waiter(), std::move(buffer));
      int64_t offset = 0;
      for (const int i : members) {
        const Tensor& input = context.input(i);
        context.output(i) = buffer.rows(offset, offset + input.size()).reshaped(input.shape());
        offset += input.size();
      }
    }
  }

  // A rank of no weight sends nothing, since even rows of zeros move with momentum.
  Tensor pack_slices(const KernelContext& context, int64_t bytes) const {
    Tensor message = context.device().allocate(uint8, {bytes});
    std::byte* cursor = message.mutable_data();
    for (const auto& [name, kind, first] : settings_.entries) {
      if (kind != Value::Kind::slices || bytes == 0) continue;
      const Tensor &indices = context.input(first), &rows = context.input(first + 1);
      const int64_t count = indices.size();
      put(cursor, &count, sizeof(count));
      put(cursor, indices.data(), indices.byte_size());
      put(cursor, rows.data(), rows.byte_size());
    }
    return message;
  }

  void unpack_slices(KernelContext& context, const std::vector<Tensor>& messages,
                     const std::vector<double>& factors) const {
    std::vector<const std::byte*> cursors(messages.size());
    for (size_t rank = 0; rank < cursors.size(); ++rank) cursors[rank] = messages[rank].data();
    for (const auto& [name, kind, first] : settings_.entries) {
      if (kind != Value::Kind::slices) continue;
      std::vector<int64_t> counts(messages.size());
      Shape shape = context.input(first + 1).shape();
      shape[0] = 0;
      for (size_t rank = 0; rank < counts.size(); ++rank) {
        if (messages[rank].size() > 0) take(cursors[rank], &counts[rank], sizeof(int64_t));
        shape[0] += counts[rank];
      }
      Tensor indices = context.device().allocate(node_.input(first).dtype, {shape[0]});
      Tensor rows = context.device().allocate(node_.input(first + 1).dtype, shape);
      const int64_t width = shape.slice(1).num_elements();
      const size_t index_bytes = size_of(indices.dtype());
      const size_t row_bytes = width * size_of(rows.dtype());
      int64_t done = 0;
      for (size_t rank = 0; rank < counts.size(); done += counts[rank++]) {
        take(cursors[rank], indices.mutable_data() + done * index_bytes,
             counts[rank] * index_bytes);
        take(cursors[rank], rows.mutable_data() + done * row_bytes, counts[rank] * row_bytes);
        scale(rows, done * width, counts[rank] * width, factors[rank]);
      }
      context.output(first) = std::move(indices);
      context.output(first + 1) = std::move(rows);
      context.output(first + 2) = context.input(first + 2);
    }
  }

  const Node& node_;
  const Settings& settings_;
  const BroadcastRecord& broadcast_;
  std::string label_;
  uint64_t fingerprint_;
};

Types infer_all_reduce(const Node& node) {
  const Settings& settings = settings_of(node);
  node.input(node.input_count() - 1).shape.with_rank(0, "the weight, or batch size,");
  Types types;
  for (const auto& [name, kind, first] : settings.entries) {
    if (kind == Value::Kind::none) continue;
    const Type& elements = node.input(kind == Value::Kind::dense ? first : first + 1);
    if (!is_float(elements.dtype) && (settings.is_mean || !is_index(elements.dtype))) {
      fail(settings.is_mean ? "A mean takes floats" : "A sum takes floats, int32 or int64",
           ", but ", name, " is ", elements.dtype, ". Use cast to convert it.");
    }
    if (kind == Value::Kind::dense) {
      types.emplace_back(elements.dtype, elements.shape);
    } else {
      types.emplace_back(node.input(first).dtype, Shape{unknown});
      types.emplace_back(elements.dtype, Shape{unknown} + elements.shape.slice(1));
      types.push_back(node.input(first + 2));
    }
  }
  return types;
}

// As a write, it is never merged, hoisted or reordered, nor run beside another.
const OpDef kAllReduce = {.name = "AllReduce",
                          .effect = Effect::writes,
                          .infer = infer_all_reduce,
                          .bind = [](const Node& node, Resources& resources) -> Kernel {
                            return AllReduceKernel(node, resources);
                          }};

}  // namespace

std::vector<Value> add_all_reduce(const World& world, const std::vector<Value>& values,
                                  const Reduction& reduction, SourceLine line) {
  const auto some = std::find_if(values.begin(), values.end(), std::mem_fn(&Value::has_value));
  if (some == values.end()) return values;
  Graph& graph = some->graph();
  Access::state(graph).set_line(line);

  const auto settings = std::make_shared<Settings>();
  settings->channel = world.channel();
  settings->is_mean = reduction.weight.has_value();
  settings->needs_broadcast = !reduction.variables.empty();
  Operands inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Value& value = values[i];
    settings->entries.push_back({settings->needs_broadcast
                                     ? "the gradient of " + reduction.variables[i].name()
                                     : to_string("value ", i),
                                 value.kind(), static_cast<int>(inputs.size())});
    if (value.is_slices()) {
      inputs.insert(inputs.end(), value.parts().begin(), value.parts().end());
    } else if (value) {
      inputs.emplace_back(dense_input(kAllReduce.name, value));
    }
  }
  const Operand weight = reduction.weight.value_or(1);
  const Value count = weight.graph() != nullptr ? dense_input(kAllReduce.name, weight)
                                                : graph.constant(Access::as(weight, float64));
  inputs.emplace_back(cast(count, float64));
  std::vector<Output> parts;
  for (const Value& input : dense_inputs(kAllReduce.name, inputs)) parts.push_back(input.output());
  Node& node = *Access::state(graph).add_node(kAllReduce, parts, {}, "", settings);

  std::vector<Value> results(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const int first = settings->entries[i].first;
    if (values[i].is_slices()) {
      // The shape stays the original, which may be a constant.
      results[i] = Value(Value::Kind::slices,
                         {node.output(first), node.output(first + 1), values[i].parts()[2]})
                       .with_origin(values[i].origin());
    } else if (values[i]) {
      results[i] = Value(node.output(first));
    }
  }
  return results;
}

void sit_out_all_reduce(const Rendezvous& rendezvous, const std::vector<Header>& headers) {
  const Waiter& waiter = rendezvous.waiter();
  for (size_t buffer = 0; buffer < kSummedTypes.size(); ++buffer) {
    int64_t elements = 0;
    for (const Header& header : headers) elements = std::max(elements, header.elements[buffer]);
    rendezvous.channel().sum(waiter, waiter.device.zeros(kSummedTypes[buffer], {elements}));
  }
  rendezvous.channel().all_gather(waiter, waiter.device.allocate(uint8, {0}),
                                  slice_bytes_of(headers));
}

std::vector<Value> all_reduce(const World& world, const Values& values, SourceLine line) {
  return add_all_reduce(world, values, {}, line);
}

std::vector<Value> average(const World& world, const Values& values, const Operand& weight,
                           SourceLine line) {
  return add_all_reduce(world, values, {.weight = weight}, line);
}

}  // namespace runnel::mpi
