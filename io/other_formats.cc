#include "runnel/io/other_formats.h"

#include "runnel/core/error.h"

namespace runnel::internal {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExportFromKeras =
    "Load it in Keras, call model.export(dir), and give Runnel that folder.";
constexpr std::string_view kTableEnding = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

bool holds(std::string_view content, std::string_view part) {
  return content.find(part) != std::string_view::npos;
}

// An ONNX model and a SavedModel both start with a number, which no GraphDef does: the format's
// version, which for a SavedModel is 1.
int leading_version(std::string_view content) {
  const bool is_followed =
      content.size() > 2 && holds("\x12\x1a\x22\x28\x3a", content.substr(2, 1));
  return is_followed && content[0] == '\x08' && content[1] < 32 ? content[1] : 0;
}

std::string describe(const std::string& path, std::string_view content) {
  if (content.starts_with("PK\x03\x04")) {
    if (holds(content, "config.json")) return to_string("a Keras 3 model. ", kExportFromKeras);
    if (holds(content, "data.pkl"))
      return "a PyTorch file. Runnel loads only TensorFlow's formats.";
    return "a zip archive. Unpack it, and give Runnel the folder that has saved_model.pb.";
  }
  if (content.starts_with("\x1f\x8b\x08")) {
    return "packed with gzip. Unpack it, and give Runnel the folder that has saved_model.pb.";
  }
  if (content.starts_with("\x89HDF")) {
    return to_string("an HDF5 file, as Keras saves in .h5. ", kExportFromKeras);
  }
  if (content.size() >= 8 && content.substr(4, 4) == "TFL3") {
    return "a TensorFlow Lite (TFLite) model. Give Runnel the SavedModel that it was converted "
           "from.";
  }
  if (content.ends_with(kTableEnding) || holds(path.substr(path.rfind('/') + 1), ".data-0")) {
    return "a checkpoint's index or data, which has weights but no graph. Give Runnel the .meta "
           "file or the SavedModel, and the checkpoint's prefix with --checkpoint.";
  }
  if (leading_version(content) > 1) {
    return "an ONNX model. Give Runnel the SavedModel that it came from, or convert it to one, as "
           "with onnx2tf.";
  }
  if (leading_version(content) == 1 && !holds(path, "saved_model.")) {
    return "a SavedModel's graph. It must be called saved_model.pb, in the model's folder.";
  }
  return "";
}

}  // namespace

void refuse_lfs_pointer(const std::string& path, std::string_view start) {
  if (!start.starts_with("version https://git-lfs"sv)) return;
  fail_with(absl::StatusCode::kDataLoss, path,
            " is a Git LFS pointer, not the file that it stands ",
            "for. Run git lfs pull in its repository.");
}

void refuse_other_formats(const std::string& path, std::string_view content) {
  refuse_lfs_pointer(path, content);
  if (const std::string kind = describe(path, content); !kind.empty()) fail(path, " is ", kind);
}

}  // namespace runnel::internal
