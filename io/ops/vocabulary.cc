// Filling a table from a text file, each line of which is an entry.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runnel/core/dispatch.h"
#include "runnel/io/files.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/tables.h"
#include "runnel/io/ops/texts.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

// What a key's or a value's index may be, besides the number of a field.
constexpr int64_t kLineNumber = -1;
constexpr int64_t kWholeLine = -2;

template <class T>
T parsed(const std::string& text) {
  T value = {};
  bool is_valid = true;
  if constexpr (std::is_same_v<T, std::string>) {
    value = text;
  } else if constexpr (std::is_same_v<T, float>) {
    is_valid = absl::SimpleAtof(text, &value);
  } else if constexpr (std::is_same_v<T, double>) {
    is_valid = absl::SimpleAtod(text, &value);
  } else if constexpr (sizeof(T) >= 4) {
    is_valid = absl::SimpleAtoi(text, &value);
  } else {
    is_valid = false;
  }
  if (!is_valid) fail("\"", runnel::printable(text), "\" is not a valid ", dtype_of<T>, ".");
  return value;
}

// The lines up to the "vocab_size". Empty ones at the end do not count.
Tensor read_entries(const Node& node, const Device& device, const std::string& path) {
  const int64_t wanted = node.attr<int64_t>("vocab_size");
  Texts lines(device);
  bool follows_empty_line = false;
  or_throw(read_lines(path, [&](std::string_view line) {
    if (lines.size() == wanted) return;
    if (!line.empty() && follows_empty_line) {
      fail("An empty line comes before this one, so its number is in doubt.");
    }
    follows_empty_line = line.empty();
    if (!line.empty()) lines.add(std::string(line));
  }));
  if (wanted != -1 && lines.size() != wanted) {
    fail("Invalid vocab_size in ", path, ": expected ", wanted, " but got ", lines.size(), ".");
  }
  Tensor entries = lines.take();
  if (entries.size() == 0) fail(path, " has no entries.");
  // A space may be part of a token, but hardly of every token.
  const auto is_padded = [](const std::string& line) { return line.ends_with(' '); };
  if (entries.size() > 1 && node.attr<int64_t>("key_index") == kWholeLine &&
      std::ranges::all_of(entries.values<std::string>(), is_padded)) {
    fail("Every line of ", path, " ends in a space, which would be part of its key. Remove them.");
  }
  return entries;
}

Tensor column_of(const Node& node, const Tensor& lines, int64_t index, DType dtype) {
  const auto& delimiter = node.attr<std::string>("delimiter");
  const uint64_t offset = node.attr<int64_t>("offset");
  Tensor column = Tensor::zeros(dtype, lines.shape());
  dispatch(dtype, [&]<class T>() {
    for (int64_t i = 0; i < lines.size(); ++i) {
      std::string text = lines.data<std::string>()[i];
      if (index == kLineNumber) text = std::to_string(static_cast<int64_t>(offset + i));
      try {
        if (index >= 0) {
          const std::vector<std::string> fields = absl::StrSplit(text, delimiter[0]);
          if (index >= std::ssize(fields)) fail("It has ", fields.size(), " fields, too few.");
          text = fields[index];
        }
        column.mutable_data<T>()[i] = parsed<T>(text);
      } catch (const Error& error) {
        fail("Line ", i + 1, ": ", error.what());
      }
    }
  });
  return column;
}

const OpDef kFromTextFile = {
    .name = "InitializeTableFromTextFileV2",
    .effect = Effect::writes,
    .infer = [](const Node& node) -> Types {
      table_of(node);
      require_same(node.input(1).dtype, string);
      if (node.attr<std::string>("delimiter").size() != 1) fail("The delimiter must be one byte.");
      if (std::min(node.attr<int64_t>("key_index"), node.attr<int64_t>("value_index")) <
          kWholeLine) {
        fail("An index is that of a field, -1 for the line's number, or -2 for the whole line.");
      }
      return {};
    },
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      return [&node, &table = Table::of(table_of(node), resources)](KernelContext& context) {
        const auto path = context.input(1).scalar<std::string>();
        const Tensor lines = read_entries(node, context.device(), path);
        const auto column = [&](const char* index, const char* dtype) {
          return column_of(node, lines, node.attr<int64_t>(index),
                           table_of(node).attr<DType>(dtype));
        };
        concerning(path, [&] {
          table.replace(context.device(), column("key_index", "key_dtype"),
                        column("value_index", "value_dtype"));
        });
      };
    },
};

}  // namespace

OpList vocabulary_ops() {
  static constexpr std::array kOps = {&kFromTextFile};
  return kOps;
}

}  // namespace runnel::internal
