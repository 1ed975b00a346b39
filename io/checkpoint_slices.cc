#include "runnel/io/checkpoint_slices.h"

#include <algorithm>
#include <bit>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runnel/core/device.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/kernels/dense/strided.h"

namespace runnel::internal {
namespace {

using namespace std::string_literals;

constexpr int64_t kWholeAxis = -1;

struct Part {
  explicit Part(const Shape& whole) : whole(whole), layout(kernels::Layout::of(whole)) {}

  void add_axis(int64_t start, int64_t length) {
    const int axis = shape.rank();
    if (axis < whole.rank() && length == kWholeAxis) length = whole[axis];
    if (axis == whole.rank() || start < 0 || length < 0 || start > whole[axis] - length) {
      fail_with(absl::StatusCode::kDataLoss, "A slice lies outside the shape ", whole, ".");
    }
    layout.offset += start * layout.strides[axis];
    starts.push_back(start);
    shape.push_back(length);
  }

  bool overlaps(const Part& other) const {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (std::max(starts[axis], other.starts[axis]) >=
          std::min(starts[axis] + shape[axis], other.starts[axis] + other.shape[axis])) {
        return false;
      }
    }
    return true;
  }

  Shape whole, starts, shape;
  kernels::Layout layout;
};

// Keys are in TensorFlow's "ordered code". A signed number takes n bytes, big-endian, with its
// first n bits flipped, where n is the fewest that leave 7n - 1 bits for its size.
void append_signed(std::string& key, int64_t number) {
  const int bits = std::bit_width(static_cast<uint64_t>(number < 0 ? ~number : number));
  const int length = bits / 7 + 1;
  for (int i = 0; i < length; ++i) {
    const int flipped = std::clamp(length - 8 * i, 0, 8);
    key += static_cast<char>((number >> std::min(8 * (length - 1 - i), 63)) ^ (0xff00 >> flipped));
  }
}

std::string start_of_key(const std::string& name, int rank) {
  const std::string escaped = absl::StrReplaceAll(name, {{"\0"s, "\0\xff"s}, {"\xff"s, "\xff\0"s}});
  return "\0"s + escaped + "\0\1"s + (rank == 0 ? "\0"s : std::string{1, static_cast<char>(rank)});
}

}  // namespace

Tensor join_slices(const std::string& key, const proto::BundleEntryProto& entry,
                   absl::FunctionRef<Tensor(const std::string&)> read) {
  const DType dtype = from_proto(entry.dtype());
  const Shape shape = from_proto(entry.shape());
  if (!shape.is_known()) fail_with(absl::StatusCode::kDataLoss, "Its shape is ", shape, ".");
  std::vector<std::pair<Part, Tensor>> parts;
  int64_t missing = shape.num_elements();
  for (const auto& slice : entry.slices()) {
    Part part(shape);
    std::string its_key = start_of_key(key, shape.rank());
    for (const auto& extent : slice.extent()) {
      const int64_t length = extent.has_length() ? extent.length() : kWholeAxis;
      part.add_axis(extent.start(), length);
      append_signed(its_key, extent.start());
      append_signed(its_key, length);
    }
    const auto overlaps = [&](const auto& other) { return part.overlaps(other.first); };
    Tensor values = read(its_key);
    if (values.dtype() != dtype || values.shape() != part.shape ||
        part.shape.rank() != shape.rank() || std::any_of(parts.begin(), parts.end(), overlaps)) {
      fail_with(absl::StatusCode::kDataLoss, "A slice does not fit its place.");
    }
    missing -= values.size();
    parts.emplace_back(part, std::move(values));
  }
  if (missing != 0)
    fail_with(absl::StatusCode::kDataLoss, "Its slices lack ", missing, " elements.");
  Tensor whole = Device().allocate(dtype, shape);
  for (const auto& [part, values] : parts) {
    if (values.size() == 0) continue;
    kernels::copy_strided({}, part.shape, values, kernels::Layout::of(part.shape), whole,
                          part.layout);
  }
  return whole;
}

Tensor slice_named(const std::string& text, const Tensor& whole) {
  if (text.empty()) return whole;
  const auto number = [&](const std::string& word) {
    int64_t value = 0;
    if (!absl::SimpleAtoi(word, &value)) fail("The saver's slice '", text, "' is malformed.");
    return value;
  };
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  Shape sizes;
  for (size_t i = 0; i + 1 < words.size(); ++i) sizes.push_back(number(words[i]));
  Part part(whole.shape());
  for (const auto axis : absl::StrSplit(words.back(), ':')) {
    const std::pair<std::string, std::string> bounds = absl::StrSplit(axis, ',');
    part.add_axis(axis == "-" ? 0 : number(bounds.first),
                  axis == "-" ? kWholeAxis : number(bounds.second));
  }
  if (sizes != whole.shape() || part.shape.rank() != whole.rank()) {
    fail("The saver asks for the slice '", text, "' of a tensor of shape ", whole.shape(), ".");
  }
  return kernels::read_strided({}, whole, part.layout, part.shape);
}

}  // namespace runnel::internal
