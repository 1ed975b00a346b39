#include "runnel/tools/serve/warm_up.h"

#include "runnel/io/bytes.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/tools/serve/inference.h"

namespace runnel::tools {
namespace {

constexpr int kMostRequests = 1000;  // As in TensorFlow Serving.
// No other version is loaded meanwhile.
constexpr std::chrono::seconds kMostTimeEach(60);

std::string_view take_checked(internal::ByteReader& reader, uint64_t count) {
  const std::string_view bytes = reader.take(count);
  if (reader.fixed<uint32_t>() != internal::Checksum().add(bytes).masked()) {
    fail_with(absl::StatusCode::kDataLoss, "Its checksum is wrong. The file must be an ",
              "uncompressed TFRecord of PredictionLog messages.");
  }
  return bytes;
}

// A TFRecord file gives each record's length and then its content, both with a checksum.
std::string_view take_record(internal::ByteReader& reader) {
  internal::ByteReader length(take_checked(reader, sizeof(uint64_t)));
  return take_checked(reader, length.fixed<uint64_t>());
}

void replay(std::string_view record, const Inference& inference) {
  proto::PredictionLog log;
  if (!internal::parse(record, log)) fail("It is not a well-formed PredictionLog.");
  if (log.has_predict_log()) {
    inference.predict(log.predict_log().request());
  } else if (log.has_classify_log()) {
    inference.classify(log.classify_log().request());
  } else if (log.has_regress_log()) {
    inference.regress(log.regress_log().request());
  } else if (log.has_multi_inference_log()) {
    inference.run_tasks(log.multi_inference_log().request());
  } else {
    fail_with(absl::StatusCode::kUnimplemented,
              "It is not a log of Predict, Classify, Regress or MultiInference.");
  }
}

}  // namespace

void warm_up(const Servable& servable, const std::string& folder, int repeats,
             const Limits& limits) {
  const std::string path = folder + "/assets.extra/tf_serving_warmup_requests";
  if (repeats == 0 || !internal::exists(path)) return;
  const std::string content = internal::read_file(path);
  const RunOptions options = {.timeout = kMostTimeEach, .max_bytes = limits.max_run_bytes};
  internal::ByteReader reader(content);
  for (int number = 1; !reader.rest().empty(); ++number) {
    if (number > kMostRequests) fail(path, " has more than ", kMostRequests, " requests.");
    internal::concerning(to_string("Warm-up request ", number, " of ", path), [&] {
      const std::string_view record = take_record(reader);
      for (int i = 0; i < repeats; ++i) replay(record, {servable, limits, options});
    });
  }
}

}  // namespace runnel::tools
