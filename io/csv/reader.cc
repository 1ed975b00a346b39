// `CsvReader`: a `CsvTable` whose failures are statuses.
#include <cmath>
#include <istream>

#include "runnel/io/csv.h"
#include "runnel/io/csv/table.h"
#include "runnel/io/files.h"
#include "runnel/io/text.h"

namespace runnel {
namespace {

using internal::catching;
using internal::CsvTable;

std::unique_ptr<CsvTable> started(const std::string& name, internal::ByteSource source,
                                  const CsvReadOptions& options,
                                  const std::vector<std::string>& expected) {
  auto table = std::make_unique<CsvTable>(name, std::move(source), options);
  table->start(Device(), expected);
  return table;
}

void require_field(const CsvTable& table, int column) {
  if (!table.has_row()) fail("The CsvReader is not on a row. Call next() first.");
  if (column < 0 || column >= std::ssize(table.names())) {
    fail("There is no column of index ", column, " among ", table.names().size(), ".");
  }
}

}  // namespace

CsvReader::CsvReader(std::unique_ptr<CsvTable> table) : table_(std::move(table)) {}
CsvReader::CsvReader(CsvReader&&) noexcept = default;
CsvReader& CsvReader::operator=(CsvReader&&) noexcept = default;
CsvReader::~CsvReader() = default;

absl::StatusOr<CsvReader> CsvReader::open(const std::string& path, const CsvReadOptions& options,
                                          const std::vector<std::string>& expected) {
  return catching<absl::StatusOr<CsvReader>>(
      [&] { return CsvReader(started(path, internal::bytes_of_file(path), options, expected)); });
}

absl::StatusOr<CsvReader> CsvReader::open(std::istream& stream, const std::string& name,
                                          const CsvReadOptions& options,
                                          const std::vector<std::string>& expected) {
  const auto source = [&stream, name](const Device&, std::span<char> buffer) -> size_t {
    stream.read(buffer.data(), std::ssize(buffer));
    if (stream.bad() || (stream.fail() && !stream.eof())) {
      fail_with(absl::StatusCode::kDataLoss, "Cannot read ", printable(name, name.size()), ".");
    }
    return stream.gcount();
  };
  return catching<absl::StatusOr<CsvReader>>(
      [&] { return CsvReader(started(name, source, options, expected)); });
}

const std::vector<std::string>& CsvReader::names() const { return table_->names(); }

absl::StatusOr<int> CsvReader::find(const std::string& name) const {
  return catching<absl::StatusOr<int>>([&] { return table_->find(name); });
}

absl::StatusOr<bool> CsvReader::next() {
  return catching<absl::StatusOr<bool>>([&] { return table_->next(Device()); });
}

const std::string& CsvReader::text(int column) const {
  require_field(*table_, column);
  return table_->text(column);
}

absl::StatusOr<double> CsvReader::number(int column) const {
  const std::string& field = text(column);
  if (internal::is_missing(field)) return std::nan("");
  absl::StatusOr<double> number = internal::parse_real(field, table_->style(column));
  if (number.ok()) return number;
  return absl::Status(number.status().code(),
                      to_string(place(column), ": ", number.status().message()));
}

std::string CsvReader::place(int column) const {
  require_field(*table_, column);
  return table_->place(column);
}

}  // namespace runnel
