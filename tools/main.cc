// The runnel command: its command line.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <iostream>

#include "runnel/tools/commands.h"
#include "runnel/tools/decode.h"
#include "runnel/tools/exit_status.h"
#include "runnel/tools/validators.h"

namespace runnel::tools {
namespace {

constexpr const char* kShowExamples = R"(  runnel show my_model
  runnel show model.ckpt.meta
  runnel show my_model --dot | dot -Tsvg > model.svg
)";
constexpr const char* kRunExamples = R"(  echo '{"x": [[1], [2]]}' | runnel run my_model --inputs -
  runnel run frozen.pb --feed x:0=batch.npy --fetch probabilities:0 --out results
  runnel run graph.pb --init init --inputs batch.json --target train --steps 100 --fetch loss:0
)";
constexpr const char* kGradExamples =
    R"(  runnel grad model.ckpt.meta --checkpoint model.ckpt --inputs batch.json --of loss:0 --wrt w:0
)";
constexpr const char* kAuditExamples =
    R"(  runnel audit graph.pb --init init --inputs batch.json --target train --fetch loss:0
)";

std::string examples(const std::string& lines) { return "Examples:\n" + lines; }

// Each use of the option gives one value, so that it cannot swallow MODEL.
CLI::Option* add_list(CLI::App& command, const char* name, const char* value_name,
                      std::vector<std::string>& values, const std::string& help) {
  return command.add_option(name, values, help + " May repeat.")
      ->type_name(value_name)
      ->allow_extra_args(false);
}

CLI::App& add_command(CLI::App& app, const char* name, const char* help, const char* example_lines,
                      Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help)->footer(examples(example_lines));
  command
      .add_option("MODEL", arguments.model,
                  "A SavedModel's folder, a folder of numbered versions, a GraphDef (.pb, .pbtxt) "
                  "or a MetaGraphDef (.meta).")
      ->type_name("")
      ->required();
  command.add_option("--checkpoint", arguments.checkpoint, "Restores variables from a checkpoint.")
      ->type_name("PREFIX");
  return command;
}

void add_session_options(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--signature", arguments.signature,
                  "Inputs and outputs go by this signature's names.")
      ->type_name("NAME");
  add_list(command, "--init", "OP", arguments.inits, "Runs once, first.");
  command
      .add_option("--inputs", arguments.inputs,
                  "A JSON object from input name to value; - is standard input.")
      ->type_name("FILE");
  add_list(command, "--feed", "NAME=FILE", arguments.feeds,
           "One input: a .npy file, or any other file's bytes as a string.")
      ->check([](const std::string& text) {
        const size_t equals = text.find('=');
        const bool has_both = equals != std::string::npos && equals > 0 && equals + 1 < text.size();
        return has_both ? "" : "expected NAME=FILE, but got '" + text + "'";
      });
  command.add_flag("--json", arguments.json, "Prints the outputs as JSON.");
  command.add_option("--threads", arguments.threads, "Caps the threads used.")
      ->type_name("N")
      ->check(within(1, 1024));
  command.add_flag("--no-passes", arguments.no_passes, "Runs the graph with no optimisation.");
}

void add_common_options(CLI::App& command, Arguments& arguments) {
  add_session_options(command, arguments);
  command.add_option("--out", arguments.out, "Also writes each output there, as NAME.npy.")
      ->type_name("DIR");
  command.add_flag("--stop-at-nan", arguments.stop_at_nan,
                   "Fails at the first op that makes a NaN.");
  command
      .add_option("--benchmark", arguments.benchmark,
                  "Repeats the run for this long, and reports its median time.")
      ->type_name("SECONDS")
      ->check(within(0, 1e6));
  command.add_flag("--profile", arguments.profile,
                   "Prints time and bytes by op on standard error.");
  command.add_option("--trace", arguments.trace, "Writes the profile there, as a Chrome trace.")
      ->type_name("FILE");
}

void add_drawing_options(CLI::App& command, const char* help, Arguments& arguments) {
  CLI::Option* dot = command.add_flag("--dot", arguments.dot, help);
  command
      .add_option("--scope-depth", arguments.scope_depth,
                  "How many levels of name scopes the drawing opens. The default is 0.")
      ->type_name("N")
      ->check(within(0, 1000))
      ->needs(dot);
  // A drawing runs nothing, and is all that is printed.
  for (const char* name : {"--json", "--out", "--benchmark", "--profile", "--trace", "--explain"}) {
    if (CLI::Option* other = command.get_option_no_throw(name)) dot->excludes(other);
  }
}

// Becomes the program runnel-serve, which stands beside this one. `argv[0]` is "serve".
[[noreturn]] void hand_over_to_server(char** argv) {
  std::error_code error;
  std::string server =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("runnel-serve");
  argv[0] = server.data();
  execv(server.c_str(), argv);
  const char* reason = std::strerror(errno);
  fail_with(
      absl::StatusCode::kUnimplemented, "Cannot start ", server, ": ", reason,
      ". It is built only where gRPC and cpp-httplib are found: run scripts/install-packages ",
      "serve, and build again.");
}

int execute(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "serve") hand_over_to_server(argv + 1);
  Arguments arguments;
  CLI::App app("Runs, differentiates and serves TensorFlow's graphs.", "runnel");
  app.set_version_flag("--version", "runnel " RUNNEL_VERSION);
  app.footer(examples(std::string(kShowExamples) + kRunExamples + kGradExamples + kAuditExamples) +
             "\nrunnel SUBCOMMAND --help lists the options.");
  app.require_subcommand(0, 1);

  CLI::App& running = add_command(app, "run", "Runs a model.", kRunExamples, arguments);
  add_list(running, "--fetch", "TENSOR", arguments.fetches, "An output to compute.");
  add_list(running, "--target", "OP", arguments.targets,
           "Runs before the fetches, for its effect.");
  running.add_option("--steps", arguments.steps, "How often the targets run. The default is 1.")
      ->type_name("N")
      ->check(within(0, 1e15));
  add_common_options(running, arguments);

  CLI::App& differentiating =
      add_command(app, "grad", "Computes a model's gradients.", kGradExamples, arguments);
  differentiating.add_option("--of", arguments.of, "The tensor whose sum is differentiated.")
      ->type_name("TENSOR")
      ->required();
  add_list(differentiating, "--wrt", "TENSOR", arguments.wrt, "What to differentiate by.")
      ->allow_extra_args()
      ->required();
  differentiating.add_flag("--keep-sparse", arguments.keep_sparse,
                           "Carries IndexedSlices through ops that work row by row.");
  add_common_options(differentiating, arguments);
  differentiating
      .add_flag("--explain", arguments.explain,
                "Reports where and why gradients become dense; given inputs, with the cost.")
      ->excludes("--out", "--benchmark", "--profile", "--trace");

  add_drawing_options(differentiating,
                      "Draws for Graphviz where the gradients are sparse, and runs nothing.",
                      arguments);

  CLI::App& auditing =
      add_command(app, "audit", "Finds the work in a step that follows a table's size.",
                  kAuditExamples, arguments);
  add_list(auditing, "--target", "OP", arguments.targets, "An op that the step runs.");
  add_list(auditing, "--fetch", "TENSOR", arguments.fetches, "An output that the step computes.");
  add_session_options(auditing, arguments);

  CLI::App& showing = add_command(app, "show", "Lists a model's signatures, variables and ops.",
                                  kShowExamples, arguments);
  add_drawing_options(showing, "Draws the graph for Graphviz instead.", arguments);
  const auto decode = add_decode_command(app);
  // Only for the help.
  const CLI::App& serving =
      *app.add_subcommand("serve", "Serves models to TensorFlow Serving's clients.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (app.get_subcommands().empty() || serving) {
    std::cerr << app.help();
    return kWrongUsage;
  }
  const auto command = running ? run : differentiating ? grad : auditing ? audit : show;
  std::cout << (app.got_subcommand("decode") ? decode() : command(arguments)) << std::flush;
  if (!std::cout) fail_with(absl::StatusCode::kUnavailable, "Cannot write to standard output.");
  return 0;
}

}  // namespace
}  // namespace runnel::tools

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  return runnel::tools::exit_status_of([&] { return runnel::tools::execute(argc, argv); });
}
