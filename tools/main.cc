// The runnel command: its command line and its exit status.
#include <CLI/CLI.hpp>
#include <iostream>

#include "runnel/core/error.h"
#include "runnel/tools/commands.h"

namespace runnel::tools {
namespace {

constexpr int kRefused = 1;
constexpr int kWrongUsage = 2;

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

std::string examples(const std::string& lines) { return "Examples:\n" + lines; }

// Each use of the option gives one value, so that it cannot swallow MODEL.
CLI::Option* add_list(CLI::App& command, const char* name, const char* value_name,
                      std::vector<std::string>& values, const std::string& help) {
  return command.add_option(name, values, help + " May repeat.")
      ->type_name(value_name)
      ->allow_extra_args(false);
}

// Refuses anything but a number in [least, most].
CLI::Validator within(double least, double most) {
  const auto check = [=](const std::string& text) {
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (!text.empty() && *end == '\0' && number >= least && number <= most) return std::string();
    return to_string("expected a number from ", least, " to ", most, ", but got '", text, "'");
  };
  return {check, ""};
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

void add_common_options(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--signature", arguments.signature,
                  "Inputs and outputs go by this signature's names.")
      ->type_name("NAME");
  add_list(command, "--init", "OP", arguments.inits, "Runs once, first.");
  command
      .add_option("--inputs", arguments.inputs,
                  "A JSON object from input name to value; - is standard input.")
      ->type_name("FILE");
  add_list(command, "--feed", "NAME=FILE", arguments.feeds, "One input, from a .npy file.")
      ->check([](const std::string& text) {
        const size_t equals = text.find('=');
        const bool has_both = equals != std::string::npos && equals > 0 && equals + 1 < text.size();
        return has_both ? "" : "expected NAME=FILE.npy, but got '" + text + "'";
      });
  command.add_flag("--json", arguments.json, "Prints the outputs as JSON.");
  command.add_option("--out", arguments.out, "Also writes each output there, as NAME.npy.")
      ->type_name("DIR");
  command.add_option("--threads", arguments.threads, "Caps the threads used.")
      ->type_name("N")
      ->check(within(1, 1024));
  command.add_flag("--no-passes", arguments.no_passes, "Runs the graph with no optimisation.");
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

int execute(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Runs and differentiates TensorFlow's graphs.", "runnel");
  app.set_version_flag("--version", "runnel " RUNNEL_VERSION);
  app.footer(examples(std::string(kShowExamples) + kRunExamples + kGradExamples) +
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

  CLI::App& showing = add_command(app, "show", "Lists a model's signatures, variables and ops.",
                                  kShowExamples, arguments);
  add_drawing_options(showing, "Draws the graph for Graphviz instead.", arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kWrongUsage;
  }
  std::cout << (running ? run : differentiating ? grad : show)(arguments) << std::flush;
  if (!std::cout) fail_with(absl::StatusCode::kUnavailable, "Cannot write to standard output.");
  return 0;
}

int refuse(const absl::Status& status) {
  std::cerr << "runnel: " << absl::StatusCodeToString(status.code()) << ": " << status.message()
            << '\n';
  return kRefused;
}

}  // namespace
}  // namespace runnel::tools

int main(int argc, char** argv) {
  namespace tools = runnel::tools;
  std::ios::sync_with_stdio(false);
  try {
    return tools::execute(argc, argv);
  } catch (const tools::UsageError& error) {
    std::cerr << error.what() << "\nRun with --help for more information.\n";
    return tools::kWrongUsage;
  } catch (const runnel::Error& error) {
    return tools::refuse(error.status());
  } catch (const std::bad_alloc&) {
    return tools::refuse(absl::ResourceExhaustedError("Out of memory."));
  }
}
