// A signature's output may be sparse or ragged.
//
// A CTC decode is three tensors, so its entry in a signature has no tensor's name. TensorFlow
// Serving fetches every output by name, and answers "Tensor :0, specified in either feed_devices or
// fetch_devices was not found in the Graph". `runnel serve` sends each part under a name of its
// own. The two usual workarounds, which change the model, work with it too.
//
// usage: sparse_signature BASE_PATH
#include <iostream>

#include "runnel/io/save_model.h"
#include "runnel/runnel.h"

namespace rn = runnel;

namespace {

absl::Status save(const std::string& folder) {
  rn::Graph graph;
  const rn::Value logits = graph.placeholder("logits", rn::float32, {rn::unknown, rn::unknown, 3});
  const rn::Value lengths = graph.placeholder("lengths", rn::int32, {rn::unknown});
  const rn::Value decoded = rn::ctc_greedy_decoder(logits, lengths).decoded;
  const rn::Value counts =
      rn::reduce_sum(rn::cast(rn::sparse_to_dense(decoded, -1) >= 0, rn::int64), 1);
  const rn::Value rows = rn::ragged_from_row_lengths(decoded.values(), counts);

  const std::map<std::string, rn::Value> inputs = {{"logits", logits}, {"lengths", lengths}};
  const rn::Signature whole = {inputs, {{"decoded", decoded}, {"rows", rows}}};
  const rn::Signature components = {inputs,
                                    {{"indices", decoded.indices()},
                                     {"values", decoded.values()},
                                     {"dense_shape", decoded.dense_shape()}}};
  const rn::Signature padded = {inputs, {{"padded", rn::ragged_to_tensor(rows, -1)}}};
  rn::Session session(graph);
  return rn::save_model(
      session, folder,
      {{"serving_default", whole}, {"components", components}, {"padded", padded}});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: sparse_signature BASE_PATH\n";
    return 2;
  }
  const std::string base_path = argv[1];
  const absl::Status saved = save(base_path + "/1");
  const absl::StatusOr<rn::Model> model = saved.ok() ? rn::Model::load(base_path) : saved;
  if (!model.ok()) {
    std::cerr << model.status() << '\n';
    return 1;
  }

  std::cout << "The trap: the output 'decoded' is\n  " << model->signature()->outputs.at("decoded")
            << "\nwhich has no name to fetch it by:\n  " << model->tensor(":0").status().message()
            << "\n\nThe fix: serve this folder with\n"
            << "  runnel serve --model_base_path=BASE_PATH --rest_api_port=8501\n"
            << "and get decoded/indices, decoded/values and decoded/dense_shape from\n"
            << R"(  curl -d '{"inputs": {"logits": [[[9, 0, 0]], [[0, 9, 0]]], "lengths": [2]}}' )"
            << "http://127.0.0.1:8501/v1/models/default:predict\n";
}
