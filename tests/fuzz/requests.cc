// The command's JSON values, and the server's answers to requests. No socket is opened.
#include <algorithm>
#include <filesystem>

#include "runnel/io/tensor_proto.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/serve/catalog.h"
#include "runnel/tools/serve/service.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

// A request is a line with its method and its path, and then its body.
constexpr std::string_view kGrpc = "GRPC";
constexpr std::string_view kGzip = "\x1f\x8b";

DType dtype_of_input(const std::string& name) { return static_cast<DType>(name.size() % 7); }

tools::Fetched fetched(const std::string& name, const Data& data) {
  Graph graph;
  if (data.is<SparseTensor>()) return {name, graph.sparse_placeholder("x", float32), data};
  if (data.is<IndexedSlices>()) return {name, graph.slices_placeholder("x", float32), data};
  if (data.is<Tensor>()) return {name, graph.placeholder("x", float32), data};
  const int levels = static_cast<int>(data.ragged().row_splits().size());
  return {name, graph.ragged_placeholder("x", float32, levels), data};
}

std::string rewritten(const std::map<std::string, Data>& values) {
  std::vector<tools::Fetched> outputs;
  outputs.reserve(values.size());
  for (const auto& [name, data] : values) outputs.push_back(fetched(name, data));
  // The values are the one member of an outer object.
  const std::string json = tools::outputs_to_json(outputs);
  const size_t start = json.find('{', 1);
  return json.substr(start, json.rfind('}') - start);
}

// Serves some of the recorded cases, each under its own name.
struct Models {
  Models() {
    std::vector<tools::ModelConfig> configs;
    for (const std::string name :
         {"keras3_simple_rnn", "loop_and_cond", "ragged_function", "sparse_input", "strings"}) {
      const std::string folder = scratch_path(name);
      std::filesystem::create_directory(folder);
      std::filesystem::create_directory_symlink(case_path("models-" + name + "/model"),
                                                folder + "/1");
      configs.push_back({.name = name, .base_path = folder, .labels = {{"stable", 1}}});
    }
    catalog.configure(configs);
    catalog.require_available(false);
  }

  tools::Catalog catalog{{.session = {.threads = 1}}};
};

// Replaces or repeats one value of some JSON, and leaves the text well formed.
std::string mutate_json(std::string json, Random& random) {
  std::vector<std::pair<size_t, size_t>> values;  // The start and the length of each.
  std::vector<size_t> open;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '[' || json[i] == '{') {
      open.push_back(i);
    } else if ((json[i] == ']' || json[i] == '}') && !open.empty()) {
      values.emplace_back(open.back(), i + 1 - open.back());
      open.pop_back();
    } else if (!open.empty() && std::string_view(",: \n").find(json[i]) == std::string_view::npos) {
      const size_t end = json[i] == '"' ? json.find('"', i + 1) + 1 : json.find_first_of(",]}", i);
      if (end <= i || end > json.size()) break;
      values.emplace_back(i, end - i);
      i = end - 1;
    }
  }
  if (values.empty()) return mutate_bytes(json);
  const auto [start, length] = random.pick(values);
  const auto [other_start, other_length] = random.pick(values);
  const std::string old = json.substr(start, length);
  constexpr const char* kOdd[] = {"null",
                                  "true",
                                  "[]",
                                  "{}",
                                  "NaN",
                                  "-Infinity",
                                  "1e999",
                                  "18446744073709551616",
                                  R"({"b64":"AP4="})",
                                  R"("\ud800")"};
  const std::string choices[] = {to_string(random.integer()),
                                 to_string(random.integer()),
                                 random.pick(kOdd),
                                 json.substr(other_start, other_length),
                                 "[" + old + "]",
                                 old + "," + old};
  return json.replace(start, length, random.pick(choices));
}

}  // namespace

void check_json(const std::string& input) {
  std::map<std::string, Data> values;
  try {
    values = tools::parse_inputs(input, dtype_of_input);
  } catch (const Error& error) {
    return require_explained(error.status());
  }
  const std::string once = rewritten(values);
  const std::string twice = rewritten(tools::parse_inputs(once, dtype_of_input));
  require(once == twice, once, " came back as ", twice);
}

void check_request(const std::string& input) {
  static const Models models;
  constexpr int64_t kMostBytes = 1 << 20;
  const tools::Service service = {models.catalog, {kMostBytes, kMostBytes, kMostBytes}};
  const size_t space = input.find(' '), end = input.find('\n');
  if (end == std::string::npos || space > end) return;
  const std::string body = input.substr(end + 1);
  const tools::RestRequest request = {.method = input.substr(0, space),
                                      .path = input.substr(space + 1, end - space - 1),
                                      .body = body,
                                      .is_compressed = body.starts_with(kGzip)};
  if (request.method == kGrpc) {
    return require_explained(tools::answer_grpc(service, request.path, body, small_run()).status());
  }
  const tools::RestReply reply = tools::answer_rest(service, request, small_run());
  require(reply.status != 500, "The server blames itself: ", reply.body);
  require(tools::as_utf8(reply.body) == reply.body, "The reply is not UTF-8: ", reply.body);
}

std::string mutate_request(const std::string& input, Random& random) {
  if (random.one_in(3)) return mutate_bytes(input);
  if (!input.starts_with(kGrpc)) return mutate_json(input, random);
  const size_t body = input.find('\n') + 1;
  proto::PredictRequest request;
  if (!internal::parse(input.substr(body), request)) return mutate_bytes(input);
  mutate_message(request, random);
  return input.substr(0, body) + request.SerializeAsString();
}

}  // namespace runnel::fuzz
