// Hash buckets and feature crosses. A model's weights depend on every bit of these functions.
#ifdef RUNNEL_HAS_HASHES
#include <farmhash.h>
#include <highwayhash/sip_hash.h>
#endif

#include <cstring>

#include "runnel/core/elements.h"
#include "runnel/io/features.h"
#include "runnel/io/op_signature.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/kernels/sparse/sparse.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using namespace internal;
using Key = std::vector<int64_t>;

#ifdef RUNNEL_HAS_HASHES
uint64_t fingerprint(const std::string& text) {
  return util::Fingerprint64(text.data(), text.size());
}

uint64_t sip_hash(const std::string& text, const Key& key) {
  const highwayhash::HH_U64 words[2] = {static_cast<uint64_t>(key[0]),
                                        static_cast<uint64_t>(key[1])};
  return highwayhash::SipHash(words, text.data(), text.size());
}
#else
uint64_t fingerprint(const std::string& /*text*/) {
  fail_with(absl::StatusCode::kUnimplemented, "Runnel was built without FarmHash and HighwayHash");
}

uint64_t sip_hash(const std::string& text, const Key& /*key*/) { return fingerprint(text); }
#endif

// TensorFlow's own two functions are made of MurmurHash's steps.

constexpr uint64_t kMultiplier = 0xc6a4a7935bd1e995;

uint64_t fold(uint64_t x) { return x ^ (x >> 47); }
uint64_t absorb(uint64_t hash, uint64_t word) {
  return (hash ^ (fold(word * kMultiplier) * kMultiplier)) * kMultiplier;
}
uint64_t finish(uint64_t hash) { return fold(fold(hash) * kMultiplier); }

uint64_t combine_fingerprints(uint64_t a, uint64_t b) { return finish(absorb(a ^ kMultiplier, b)); }

uint64_t legacy_hash(const std::string& text) {
  uint64_t hash = 0xdecafcaffe ^ (text.size() * kMultiplier);
  for (size_t at = 0; at < text.size(); at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, text.data() + at, std::min<size_t>(8, text.size() - at));
    hash = at + 8 <= text.size() ? absorb(hash, word) : (hash ^ word) * kMultiplier;
  }
  return finish(hash);
}

template <uint64_t (*kHash)(const std::string&)>
uint64_t unkeyed(const std::string& text, const Key& /*key*/) {
  return kHash(text);
}

Key key_of(const Node& node) {
  const Key* key = node.find_attr<Key>("key");
  if (key != nullptr && key->size() != 2) fail("The key must have two elements.");
  return key != nullptr ? *key : Key();
}

template <uint64_t (*kHash)(const std::string&, const Key&)>
constexpr OpDef bucket_op(std::string_view name) {
  return {.name = name,
          .infer =
              [](const Node& node) {
                if (node.attr<int64_t>("num_buckets") < 1) fail("num_buckets must be positive.");
                kHash("", key_of(node));  // It may be missing.
                return infer_for_each_string<int64>(node);
              },
          .bind = [](const Node& node, Resources&) -> Kernel {
            return [key = key_of(node),
                    buckets = node.attr<int64_t>("num_buckets")](KernelContext& c) {
              c.output() = c.device().allocate(int64, c.input(0).shape());
              auto* bucket = c.output().mutable_data<int64_t>();
              kernels::Pacer pacer(c.device());
              for (const std::string& text : c.input(0).values<std::string>()) {
                *bucket++ = static_cast<int64_t>(kHash(text, key) % buckets);
                pacer.advance(1 + std::ssize(text));
              }
            };
          }};
}

// A cross takes the indices of its sparse columns, their values, their shapes, the dense columns,
// and in version 2 a separator.
class Cross {
 public:
  explicit Cross(const Node& node) {
    const proto::NodeDef definition = definition_of(node);
    const auto attr = [&](const char* name) {
      const proto::AttrValue* value = find_attr(definition, name);
      return value != nullptr ? *value : proto::AttrValue();
    };
    sparse_count_ = attr("sparse_types").list().type_size();
    dense_count_ = attr("dense_types").list().type_size();
    is_hashed_ = attr("hashed_output").b();
    hash_key_ = attr("hash_key").i();
    buckets_ = attr("num_buckets").i() > 0 ? attr("num_buckets").i() : INT64_MAX;
    if (attr("N").i() != sparse_count_)
      fail("Each sparse column needs indices, values and a shape.");
    if (is_hashed_) fingerprint("");
  }

  DType dtype() const { return is_hashed_ ? int64 : string; }

  void operator()(KernelContext& context) const {
    const std::vector<Column> columns = read_columns(context);
    std::vector<int64_t> lengths(columns.empty() ? 0 : columns[0].starts.size() - 1, 1);
    double total = 0;
    for (size_t row = 0; row < lengths.size(); ++row) {
      double count = 1;
      for (const Column& column : columns) count *= static_cast<double>(column.length(row));
      total += count;
      if (!(total <= kMostCrosses)) fail("There are over ", kMostCrosses, " crosses.");
      lengths[row] = static_cast<int64_t>(count);
    }
    set_rows(context, lengths);
    const int last = context.input_count() - 1;
    const bool has_separator = last == 3 * sparse_count_ + dense_count_;
    const std::string separator = has_separator ? context.input(last).scalar<std::string>() : "_X_";
    Tensor hashes =
        context.device().allocate(int64, {is_hashed_ ? static_cast<int64_t>(total) : 0});
    auto* hash = hashes.mutable_data<int64_t>();
    Texts texts(context.device());
    kernels::Pacer pacer(context.device());
    std::vector<int64_t> chosen(columns.size());
    for (size_t row = 0; row < lengths.size(); ++row) {
      for (int64_t cross = 0; cross < lengths[row]; ++cross) {
        int64_t rest = cross;  // The last column changes fastest.
        for (size_t i = columns.size(); i-- > 0; rest /= columns[i].length(row)) {
          chosen[i] = columns[i].starts[row] + rest % columns[i].length(row);
        }
        if (is_hashed_) {
          *hash++ = hash_of(columns, chosen);
        } else {
          texts.add(text_of(columns, chosen, separator));
        }
        pacer.advance(std::ssize(columns));
      }
    }
    context.output(1) = is_hashed_ ? hashes : texts.take();
  }

 private:
  static constexpr double kMostCrosses = 1 << 30;

  struct Column {
    int64_t length(size_t row) const { return starts[row + 1] - starts[row]; }

    Tensor values;
    std::vector<int64_t> starts;
  };

  std::vector<Column> read_columns(const KernelContext& context) const {
    std::vector<Column> columns;
    for (int i = 0; i < sparse_count_ + dense_count_; ++i) {
      const bool is_sparse = i < sparse_count_;
      const Tensor& values = context.input((is_sparse ? 1 : 2) * sparse_count_ + i);
      if (values.dtype() != string) require_same(values.dtype(), int64);
      const Shape shape =
          (is_sparse ? to_shape(context.input(2 * sparse_count_ + i)) : values.shape())
              .with_rank(2, "each column");
      if (static_cast<double>(shape[0]) > kMostCrosses ||
          (i > 0 && shape[0] + 1 != std::ssize(columns[0].starts))) {
        fail("Column ", i, " has ", shape[0], " rows, which is too many, or unlike the first.");
      }
      Access::require_room_for_text(context.device(), 16.0 * static_cast<double>(shape[0]));
      Column& column = columns.emplace_back(Column{values, std::vector<int64_t>(shape[0] + 1)});
      if (is_sparse) {
        const SparseTensor x(context.input(i), values, context.input(2 * sparse_count_ + i));
        kernels::require_in_range(context.device(), x, 1);
        for (int64_t entry = 0; entry < values.size(); ++entry) {
          const int64_t row = kernels::index_of(x, entry)[0];
          if (entry > 0 && row < kernels::index_of(x, entry - 1)[0]) {
            fail("The entries of column ", i, " must be ordered by row.");
          }
          ++column.starts[row + 1];
        }
      }
      for (int64_t row = 0; row < shape[0]; ++row) {
        column.starts[row + 1] += column.starts[row] + (is_sparse ? 0 : shape[1]);
      }
    }
    return columns;
  }

  int64_t hash_of(const std::vector<Column>& columns, const std::vector<int64_t>& chosen) const {
    uint64_t hash = hash_key_;
    for (size_t i = 0; i < columns.size(); ++i) {
      const Tensor& values = columns[i].values;
      hash = combine_fingerprints(hash, values.dtype() == string
                                            ? fingerprint(values.data<std::string>()[chosen[i]])
                                            : values.data<uint64_t>()[chosen[i]]);
    }
    return static_cast<int64_t>(hash % buckets_);
  }

  static std::string text_of(const std::vector<Column>& columns, const std::vector<int64_t>& chosen,
                             const std::string& separator) {
    std::string text;
    for (size_t i = 0; i < columns.size(); ++i) {
      const Tensor& values = columns[i].values;
      if (i > 0) text += separator;
      text += values.dtype() == string ? values.data<std::string>()[chosen[i]]
                                       : std::to_string(index_at(values, chosen[i]));
    }
    return text;
  }

  int sparse_count_, dense_count_;
  bool is_hashed_;
  uint64_t hash_key_, buckets_;
};

constexpr OpDef cross_op(std::string_view name) {
  return {.name = name,
          .infer = [](const Node& node) -> Types {
            return {{int64, {unknown, 2}}, {Cross(node).dtype(), {unknown}}, {int64, {2}}};
          },
          .bind = [](const Node& node, Resources&) -> Kernel { return Cross(node); }};
}

const OpDef kFast = bucket_op<unkeyed<fingerprint>>("StringToHashBucketFast");
const OpDef kLegacy = bucket_op<unkeyed<legacy_hash>>("StringToHashBucket");
const OpDef kStrong = bucket_op<sip_hash>("StringToHashBucketStrong");
const OpDef kCross = cross_op("SparseCross");
const OpDef kCrossV2 = cross_op("SparseCrossV2");

}  // namespace

Value string_to_hash_bucket_fast(const Operand& strings, int64_t num_buckets) {
  return add_op(kFast, {strings}, {{"num_buckets", num_buckets}});
}

OpList internal::hash_ops() {
  static constexpr std::array kOps = {&kFast, &kLegacy, &kStrong, &kCross, &kCrossV2};
  return kOps;
}

}  // namespace runnel
