#include <charconv>

#include "runnel/core/graph_state.h"
#include "runnel/input/input_file.h"
#include "runnel/input/readers.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

constexpr size_t kChunkBytes = size_t{64} << 10;
constexpr size_t kMostLineBytes = size_t{256} << 20;

class TextFile : public RecordFile {
 public:
  TextFile(const std::string& path, int64_t header_lines)
      : file_(path), header_lines_(header_lines) {}

  int64_t read(const Device& device, int64_t most, std::span<Tensor> fields) override {
    while (std::ssize(lines_) < most && next_line(device)) {
      if (++line_number_ > header_lines_) lines_.push_back(std::move(line_));
      line_.clear();
    }
    // Another run may have been interrupted with more lines than this one wants.
    const int64_t count = std::min<int64_t>(std::ssize(lines_), most);
    fields[0] = device.allocate(string, {count});
    fields[1] = device.allocate(string, {count});
    const int64_t first_number = line_number_ - std::ssize(lines_) + 1;
    for (int64_t i = 0; i < count; ++i) {
      write_key(first_number + i, fields[0].mutable_data<std::string>()[i]);
      fields[1].mutable_data<std::string>()[i] = std::move(lines_[i]);
    }
    lines_.erase(lines_.begin(), lines_.begin() + count);
    return count;
  }

 private:
  // Completes `line_`, or returns false at the end of the file. Like TensorFlow, it drops every
  // carriage return.
  bool next_line(const Device& device) {
    size_t end = unread_.npos;
    while (end == unread_.npos) {
      if (unread_.empty()) unread_ = {chunk_.data(), file_.read(device, chunk_)};
      if (unread_.empty()) break;
      end = unread_.find('\n');
      const std::string_view part = unread_.substr(0, end);
      if (line_.size() + part.size() > kMostLineBytes) {
        fail_with(absl::StatusCode::kResourceExhausted, "Line ", line_number_ + 1, " of ",
                  file_.path(), " is longer than ", kMostLineBytes >> 20, " MiB. Is it text?");
      }
      line_ += part;
      unread_.remove_prefix(std::min(part.size() + 1, unread_.size()));
    }
    if (line_.find('\r') != line_.npos) std::erase(line_, '\r');
    return end != unread_.npos || !line_.empty();
  }

  void write_key(int64_t number, std::string& key) const {
    std::array<char, 24> suffix = {':'};
    const char* end = std::to_chars(&suffix[1], suffix.data() + suffix.size(), number).ptr;
    const size_t length = end - suffix.data();
    key.reserve(file_.path().size() + length);
    key.append(file_.path()).append(suffix.data(), length);
  }

  internal::InputFile file_;
  int64_t header_lines_;
  std::vector<char> chunk_ = std::vector<char>(kChunkBytes);
  std::string_view unread_;  // Of the chunk.
  int64_t line_number_ = 0;
  // What has been read but not returned is kept here, so an interrupted run loses nothing.
  std::string line_;
  std::vector<std::string> lines_;
};

RecordFormat text_format(Graph& graph, int64_t header_lines, SourceLine line) {
  Access::state(graph).set_line(line);
  if (header_lines < 0) {
    refuse(graph, "TextLineReader",
           to_string("skip_header_lines must not be negative, but is ", header_lines, "."));
  }
  return {.name = "TextLineReader",
          .dtypes = {string, string},
          .open = [header_lines](const std::string& path) {
            return std::make_unique<TextFile>(path, header_lines);
          }};
}

}  // namespace

TextLineReader::TextLineReader(Graph& graph, TextLineOptions options, SourceLine line)
    : reader_(graph, text_format(graph, options.skip_header_lines, line), line) {}

TextLineReader::Lines TextLineReader::read(const Queue& filenames, SourceLine line) const {
  const std::vector<Value> fields = reader_.read(filenames, line);
  return {fields[0], fields[1]};
}

TextLineReader::Lines TextLineReader::read_up_to(const Queue& filenames, const Operand& num_records,
                                                 SourceLine line) const {
  const std::vector<Value> fields = reader_.read_up_to(filenames, num_records, line);
  return {fields[0], fields[1]};
}

}  // namespace runnel
