// `csv_source`: a `Reader` whose records are a table's rows, as tensors.
#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/dispatch.h"
#include "runnel/input/readers.h"
#include "runnel/io/csv.h"
#include "runnel/io/csv/table.h"
#include "runnel/io/suggestions.h"
#include "runnel/io/text.h"

namespace runnel {
namespace {

using internal::CsvTable;
using internal::in_quotes;

// What one run reads at most, though always a whole row.
constexpr int64_t kMostRows = 256;
constexpr int64_t kMostFields = 1 << 18;
constexpr size_t kMostTextBytes = 8 << 20;

// A `CsvColumn`, checked and made ready for use.
struct Target {
  explicit Target(const CsvColumn& column)
      : names(column.names),
        dtype(column.classes.empty() ? column.dtype : int32),
        default_value(column.default_value.has_value() ? column.default_value.clone() : Tensor()) {
    if (column.name.empty() == column.names.empty()) {
      fail("Each CsvColumn needs either a name or names.");
    }
    if (names.empty()) {
      names = {column.name};
    } else {
      shape = {std::ssize(names)};
    }
    if (default_value.has_value() && (default_value.dtype() != dtype || default_value.rank() > 0)) {
      fail("The default of ", in_quotes(names[0]), " must be a scalar of type ", dtype, ", but is ",
           default_value, ".");
    }
    for (const std::string& name : column.classes) {
      if (classes.try_emplace(name, classes.size()).second) continue;
      fail("The classes of ", in_quotes(names[0]), " list ", in_quotes(name), " twice.");
    }
  }

  std::vector<std::string> names;
  DType dtype;
  Shape shape;  // Of one row.
  Tensor default_value;
  absl::flat_hash_map<std::string, int32_t> classes;
};

// What the open files of a source share.
struct Source {
  std::vector<Target> targets;
  std::vector<std::string> names;  // Of all the targets.
  CsvReadOptions options;
};

// One field of the current row.
struct Field {
  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... expected) const {
    fail(table.place(column), ": Expected ", expected..., ", but found ", in_quotes(text), ".");
  }

  template <class Number>
  Number value_of(const absl::StatusOr<Number>& parsed) const {
    if (parsed.ok()) return *parsed;
    fail_with(parsed.status().code(), table.place(column), ": ", parsed.status().message());
  }

  const CsvTable& table;
  int column;
  const std::string& text;
};

int32_t class_in(const Field& field, const Target& target) {
  const auto found = target.classes.find(field.text);
  if (found != target.classes.end()) return found->second;
  if (target.default_value.has_value()) return target.default_value.scalar<int32_t>();
  std::vector<std::string> known = internal::keys_of(target.classes);
  for (std::string& name : known) name = printable(name);
  fail(field.table.place(field.column), ": Found ", in_quotes(field.text),
       ", which is not one of the classes.", internal::suggest(field.text, known));
}

bool truth_in(const Field& field) {
  const std::string word = folded(field.text);
  if (word == "true" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "no" || word == "0") return false;
  field.refuse("true, false, yes, no, 1 or 0");
}

template <class T>
T number_in(const Field& field) {
  const internal::NumberStyle& style = field.table.style(field.column);
  if constexpr (std::is_floating_point_v<T>) {
    const double number = field.value_of(internal::parse_real(field.text, style));
    if (std::isinf(static_cast<T>(number)) && !std::isinf(number)) {
      field.refuse("a number that fits ", dtype_of<T>);
    }
    return static_cast<T>(number);
  } else {
    const int64_t number = field.value_of(internal::parse_integer(field.text, style));
    if (!std::in_range<T>(number)) field.refuse("a number that fits ", dtype_of<T>);
    return static_cast<T>(number);
  }
}

template <class T>
T element_in(const Field& field, const Target& target) {
  if constexpr (std::same_as<T, std::string>) {
    const bool takes_default = field.text.empty() && target.default_value.has_value();
    return takes_default ? target.default_value.scalar<T>() : field.text;
  } else {
    if constexpr (std::same_as<T, int32_t>) {
      if (!target.classes.empty()) return class_in(field, target);
    }
    if (internal::is_missing(field.text)) {
      if (target.default_value.has_value()) return target.default_value.scalar<T>();
      fail(field.table.place(field.column), ": The value is missing: found ", in_quotes(field.text),
           ". To allow that, set CsvColumn::default_value.");
    }
    if constexpr (std::same_as<T, bool>) {
      return truth_in(field);
    } else {
      return number_in<T>(field);
    }
  }
}

class CsvFile : public RecordFile {
 public:
  CsvFile(const std::string& path, std::shared_ptr<const Source> source)
      : source_(std::move(source)), table_(path, internal::bytes_of_file(path), source_->options) {}

  int64_t read(const Device& device, int64_t most, std::span<Tensor> fields) override {
    if (columns_.empty()) find_columns(device);
    most = std::clamp<int64_t>(kMostFields / std::ssize(source_->names), 1, most);
    for (size_t i = 0; i < fields.size(); ++i) {
      const Target& target = source_->targets[i];
      fields[i] = device.allocate(target.dtype, Shape{most} + target.shape);
    }
    int64_t rows = 0;
    for (size_t bytes = 0; rows < most && bytes < kMostTextBytes && table_.next(device); ++rows) {
      for (size_t i = 0; i < fields.size(); ++i) bytes += fill_row(i, fields[i], rows);
    }
    for (Tensor& field : fields) field = field.rows(0, rows);
    return rows;
  }

 private:
  void find_columns(const Device& device) {
    if (table_.names().empty()) table_.start(device, source_->names);
    std::vector<std::vector<int>> columns;
    for (const Target& target : source_->targets) {
      std::vector<int>& found = columns.emplace_back();
      for (const std::string& name : target.names) found.push_back(table_.find(name));
    }
    columns_ = std::move(columns);
  }

  // Returns the bytes of text that it kept.
  size_t fill_row(size_t target, Tensor& tensor, int64_t row) const {
    size_t bytes = 0;
    dispatch(tensor.dtype(), [&]<class T>() {
      T* element = tensor.mutable_data<T>() + row * columns_[target].size();
      for (const int column : columns_[target]) {
        const Field field = {table_, column, table_.text(column)};
        *element++ = element_in<T>(field, source_->targets[target]);
        if constexpr (std::same_as<T, std::string>) bytes += field.text.size();
      }
    });
    return bytes;
  }

  std::shared_ptr<const Source> source_;
  CsvTable table_;
  std::vector<std::vector<int>> columns_;  // For each target.
};

// A file is opened again in every epoch, and would repeat its notes.
std::function<void(const std::string&)> each_note_once(const CsvReadOptions& options) {
  struct Seen {
    std::mutex mutex;
    absl::flat_hash_set<std::string> notes;
  };
  return [options, seen = std::make_shared<Seen>()](const std::string& note) {
    const std::lock_guard guard(seen->mutex);
    if (seen->notes.insert(note).second) internal::report_note(options, note);
  };
}

}  // namespace

std::vector<Value> csv_source(const Queue& filenames, const std::vector<CsvColumn>& columns,
                              const CsvReadOptions& options, SourceLine line) {
  const auto source = std::make_shared<Source>();
  try {
    internal::check_options(options);
    if (columns.empty()) fail("There are no columns to read.");
    for (const CsvColumn& column : columns) source->targets.emplace_back(column);
  } catch (const Error& error) {
    throw error.at("csv_source", line);
  }
  source->options = options;
  source->options.on_note = each_note_once(options);

  RecordFormat format = {
      .name = "CsvSource", .dtypes = {}, .open = [source](const std::string& path) {
        return std::make_unique<CsvFile>(path, source);
      }};
  for (const Target& target : source->targets) {
    source->names.insert(source->names.end(), target.names.begin(), target.names.end());
    format.dtypes.push_back(target.dtype);
    format.shapes.push_back(target.shape);
  }
  const Reader reader(filenames.graph(), std::move(format), line);
  return reader.read_up_to(filenames, kMostRows, line);
}

}  // namespace runnel
