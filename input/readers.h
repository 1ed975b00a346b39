// Readers take file names from a queue, and give the files' records. See docs/input.md.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runnel/core/device.h"
#include "runnel/input/queues.h"

namespace runnel {

/// One open file of some format. One thread uses it at a time.
class RecordFile {
 public:
  virtual ~RecordFile() = default;

  /// Reads from 1 to `most` records, sets each of `fields` to a tensor from `device` with a row for
  /// each, and returns their number. Returns 0 at the end of the file. Throws `Error` on bad data,
  /// with any code but OUT_OF_RANGE, which would pass for the end of the input.
  virtual int64_t read(const Device& device, int64_t most, std::span<Tensor> fields) = 0;
};

/// A file format. A record is one tensor for each of `dtypes`.
struct RecordFormat {
  /// The reader's name in errors and drawings.
  std::string name;
  std::vector<DType> dtypes;
  /// The shapes of one record's tensors. With none, they are scalars.
  std::vector<Shape> shapes = {};
  /// Opens a file, or throws `Error`. Several sessions may call it at once.
  std::function<std::unique_ptr<RecordFile>(const std::string& path)> open;
};

/// A handle to a reader: cheap to copy, and valid while the graph is. Each session keeps its own
/// position, and runs that share it get each record once.
class Reader {
 public:
  Reader(Graph& graph, RecordFormat format, SourceLine line = SourceLine::here());

  /// The next record. At the end of a file it dequeues another name from `filenames`, a queue of
  /// string scalars, and so fails with OUT_OF_RANGE after the last.
  std::vector<Value> read(const Queue& filenames, SourceLine line = SourceLine::here()) const;
  /// From 1 to `num_records` records of one file, stacked on a new first axis.
  std::vector<Value> read_up_to(const Queue& filenames, const Operand& num_records,
                                SourceLine line = SourceLine::here()) const;

 private:
  Output handle_;
};

struct TextLineOptions {
  /// How many lines to leave out at the start of each file.
  int64_t skip_header_lines = 0;
};

/// A `Reader` whose records are lines, without their line feeds and carriage returns. A line may
/// have up to 256 MiB.
class TextLineReader {
 public:
  struct Lines {
    Value key;  // Such as "data.csv:7".
    Value value;
  };

  explicit TextLineReader(Graph& graph, TextLineOptions options = {},
                          SourceLine line = SourceLine::here());

  Lines read(const Queue& filenames, SourceLine line = SourceLine::here()) const;
  Lines read_up_to(const Queue& filenames, const Operand& num_records,
                   SourceLine line = SourceLine::here()) const;

 private:
  Reader reader_;
};

}  // namespace runnel
