// runnel run, runnel grad and runnel audit.
#include <algorithm>
#include <array>
#include <iostream>
#include <set>

#include "runnel/inspect/dot.h"
#include "runnel/inspect/profiler.h"
#include "runnel/io/files.h"
#include "runnel/io/model.h"
#include "runnel/io/npy.h"
#include "runnel/io/suggestions.h"
#include "runnel/ops/autodiff/gradients.h"
#include "runnel/ops/state/variables.h"
#include "runnel/tools/commands.h"
#include "runnel/tools/exit_status.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/report.h"
#include "runnel/tools/support.h"
#include "runnel/tools/text.h"

namespace runnel::tools {
namespace {

using internal::or_throw;
using Names = std::vector<std::string>;

std::string read_standard_input() {
  std::string text;
  for (std::array<char, 65536> part; std::cin.read(part.data(), part.size()).gcount() > 0;) {
    text.append(part.data(), std::cin.gcount());
    if (text.size() <= internal::kMostFileBytes) continue;
    fail_with(absl::StatusCode::kResourceExhausted,
              "The standard input is too large: the limit is ", internal::kMostFileBytes,
              " bytes.");
  }
  return text;
}

Names without_repeats(Names names) {
  std::set<std::string> seen;
  std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
  return names;
}

// A MetaGraphDef goes with the checkpoint beside it, unless an --init is to set its variables.
std::string checkpoint_of(const Arguments& arguments) {
  constexpr std::string_view kEnding = ".meta";
  const std::string& model = arguments.model;
  if (!arguments.checkpoint.empty() || !arguments.inits.empty() || !model.ends_with(kEnding)) {
    return arguments.checkpoint;
  }
  const std::string prefix = model.substr(0, model.size() - kEnding.size());
  return internal::exists(prefix + ".index") ? prefix : "";
}

// An .npy file is an array. For a string input, any other file is one string of its bytes.
Tensor read_feed(const std::string& path, const Value& input) {
  if (input.dtype() != string || path.ends_with(".npy")) return or_throw(read_npy(path));
  const std::vector<int64_t> ones(std::max(input.shape().rank(), 0), 1);
  return Tensor(internal::read_file(path)).reshaped(Shape(ones));
}

// A loaded model, with the names that the command line has for its values.
class Job {
 public:
  explicit Job(const Arguments& arguments)
      : arguments_(arguments),
        model_(or_throw(Model::load(arguments.model, {.checkpoint = checkpoint_of(arguments)}))),
        session_(model_.graph(),
                 {.threads = arguments.threads,
                  .passes = arguments.no_passes ? Passes::none() : Passes(),
                  .profiler = arguments.profile || !arguments.trace.empty() ? &profiler_ : nullptr,
                  .stop_at_nan = arguments.stop_at_nan}) {
    if (!arguments.signature.empty()) {
      signature_ = or_throw(model_.signature(arguments.signature));
    } else if (arguments.fetches.empty() && arguments.targets.empty() && arguments.of.empty()) {
      if (model_.signatures().empty()) {
        throw UsageError(
            "This model has no signatures, so say what to run with --fetch or "
            "--target. runnel show lists what it has.");
      }
      signature_ = or_throw(model_.signature());
    }
  }

  Names fetched_names() const {
    if (!arguments_.fetches.empty()) return without_repeats(arguments_.fetches);
    return signature_ ? internal::keys_of(signature_->outputs) : Names();
  }

  Values fetches() const {
    Values values;
    for (const std::string& name : fetched_names()) values.push_back(output(name));
    return values;
  }

  Value output(const std::string& name) const { return find(name, &Signature::outputs); }
  Value input(const std::string& name) const { return find(name, &Signature::inputs); }

  // Runs all that the command line asks for, and returns what to print.
  std::string execute(const Names& names, const Values& fetches) {
    const Values targets = operations(arguments_.targets);
    feeds_ = read_feeds();
    initialize();
    profiler_.clear();
    double seconds = 0;
    if (arguments_.benchmark) {
      const Values& timed = targets.empty() ? fetches : targets;
      run(timed);
      profiler_.clear();
      seconds =
          median_seconds(*arguments_.benchmark, [&] { peak_bytes_ = run(timed).peak_bytes(); });
    } else {
      for (int64_t i = 0; i < arguments_.steps && !targets.empty(); ++i) run(targets);
    }
    std::vector<Fetched> outputs;
    if (!arguments_.benchmark || !arguments_.out.empty()) {
      const Results results = run(fetches);
      for (size_t i = 0; i < names.size(); ++i)
        outputs.emplace_back(names[i], fetches[i], results[i]);
    }
    if (!arguments_.out.empty()) write_files(outputs, arguments_.out);
    if (arguments_.profile) std::cerr << profiler_;
    if (!arguments_.trace.empty()) {
      internal::File::create(arguments_.trace).append(profiler_.chrome_trace());
    }

    if (arguments_.benchmark) {
      return arguments_.json ? to_string("{\"seconds\": ", seconds, "}\n")
                             : to_string(seconds * 1000, " ms for one run (the median), and ",
                                         peak_bytes_, " bytes at its peak\n");
    }
    if (arguments_.json) return outputs_to_json(outputs);
    std::string text;
    for (const Fetched& output : outputs)
      text += (text.empty() ? "" : "\n") + format_output(output);
    return text;
  }

  // Measures only if there are inputs.
  GradientReport explain(const Value& y, const Values& sources, GradientOptions options) {
    if (arguments_.inputs.empty() && arguments_.feeds.empty()) {
      return explain_gradients(y, sources, options);
    }
    feeds_ = read_feeds();
    initialize();
    return or_throw(explain_gradients(session_, y, sources, feeds_, options));
  }

  SparsityAudit audit() {
    Values step = fetches();
    for (const Value& target : operations(arguments_.targets)) step.push_back(target);
    feeds_ = read_feeds();
    initialize();
    return or_throw(audit_sparsity(session_, step, feeds_));
  }

 private:
  using Ends = std::map<std::string, Value> Signature::*;

  // The signature's names come before the graph's.
  Value find(const std::string& name, Ends ends) const {
    if (!signature_) return or_throw(model_.tensor(name));
    for (const Ends side : {ends, &Signature::inputs, &Signature::outputs}) {
      if (((*signature_).*side).contains(name)) return ((*signature_).*side).at(name);
    }
    absl::StatusOr<Value> tensor = model_.tensor(name);
    if (!absl::IsNotFound(tensor.status()) || name.find(':') != std::string::npos) {
      return or_throw(std::move(tensor));
    }
    fail_with(absl::StatusCode::kNotFound, "The signature has no '", name, "'.",
              internal::suggest(name, internal::keys_of((*signature_).*ends)));
  }

  Values operations(const Names& names) const {
    Values values;
    for (const std::string& name : names) values.push_back(or_throw(model_.operation(name)));
    return values;
  }

  DType dtype_of_input(const std::string& name) const {
    // The signature words the refusal of a name that it lacks.
    if (signature_ && !signature_->inputs.contains(name)) or_throw(signature_->feeds({{name, {}}}));
    return input(name).dtype();
  }

  std::vector<Feed> read_feeds() const {
    std::map<std::string, Data> inputs;
    if (const std::string& path = arguments_.inputs; !path.empty()) {
      inputs = parse_inputs(path == "-" ? read_standard_input() : internal::read_file(path),
                            [this](const std::string& name) { return dtype_of_input(name); });
    }
    for (const std::string& feed : arguments_.feeds) {
      const std::string name = feed.substr(0, feed.find('='));
      if (inputs.contains(name)) fail("The input '", name, "' is given twice.");
      const DType wanted = dtype_of_input(name);
      const Tensor tensor = read_feed(feed.substr(name.size() + 1), input(name));
      inputs[name] = internal::concerning(to_string("The input '", name, "'"),
                                          [&] { return narrowed(tensor, wanted); });
    }
    if (signature_) return or_throw(signature_->feeds(inputs));
    std::vector<Feed> feeds;
    feeds.reserve(inputs.size());
    for (const auto& [name, data] : inputs) feeds.emplace_back(input(name), data);
    return feeds;
  }

  void initialize() {
    const Values inits = operations(arguments_.inits);
    or_throw(model_.initialize(session_));
    // A fed variable could not be assigned to.
    std::vector<Feed> inputs = feeds_;
    std::erase_if(inputs, [](const Feed& feed) { return is_variable(feed.value); });
    for (const Value& init : inits) or_throw(session_.run(init, inputs));
    // An --init that sets every variable must not undo an explicit checkpoint.
    if (!inits.empty() && !arguments_.checkpoint.empty()) or_throw(model_.initialize(session_));
  }

  Results run(const Values& fetches) { return or_throw(session_.run(fetches, feeds_)); }

  const Arguments& arguments_;
  Model model_;
  Profiler profiler_;
  Session session_;
  std::optional<Signature> signature_;
  std::vector<Feed> feeds_;
  int64_t peak_bytes_ = 0;  // Of the last timed run.
};

}  // namespace

std::string run(const Arguments& arguments) {
  Job job(arguments);
  return job.execute(job.fetched_names(), job.fetches());
}

std::string audit(const Arguments& arguments) {
  Job job(arguments);
  const SparsityAudit found = job.audit();
  return arguments.json ? audit_to_json(found) : to_string(found);
}

std::string grad(const Arguments& arguments) {
  Job job(arguments);
  const Names names = without_repeats(arguments.wrt);
  Values sources;
  for (const std::string& name : names) sources.push_back(job.input(name));
  const Value y = job.output(arguments.of);
  const GradientOptions options = {.keep_sparse = arguments.keep_sparse};
  if (arguments.dot) {
    return to_dot(y, explain_gradients(y, sources, options),
                  {.scope_depth = arguments.scope_depth});
  }
  if (arguments.explain) {
    const GradientReport report = job.explain(y, sources, options);
    return arguments.json ? report_to_json(report, names) : to_string(report);
  }
  return job.execute(names, gradients(y, sources, {}, options));
}

}  // namespace runnel::tools
