// Loading graphs. tests/tools/command_test.py compares loaded graphs' results with TensorFlow's.
#include "runnel/io/model.h"

#include "runnel/io/checkpoint.h"
#include "runnel/io/files.h"
#include "runnel/io/proto/graph.pb.h"
#include "runnel/io/save_model.h"
#include "runnel/io/saver.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/runnel.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using absl::StatusCode;

// Pieces of a GraphDef as text.

std::string attr(const std::string& name, const std::string& value) {
  return to_string("attr { key: '", name, "' value { ", value, " } } ");
}

std::string fields(const std::string& name, const std::string& op, const Texts& inputs,
                   const std::string& attrs) {
  std::string text = to_string("{ name: '", name, "' op: '", op, "' ");
  for (const std::string& input : inputs) text += "input: '" + input + "' ";
  return text + attrs + "}\n";
}

const std::string kFloat = attr("T", "type: DT_FLOAT");

std::string node(const std::string& name, const std::string& op, const Texts& inputs = {},
                 const std::string& attrs = "") {
  return "node " + fields(name, op, inputs, attrs);
}

std::string input(const std::string& name, const std::string& dtype = "DT_FLOAT",
                  const std::string& attrs = "") {
  return node(name, "Placeholder", {}, attr("dtype", "type: " + dtype) + attrs);
}

std::string constant(const std::string& name, const std::string& content, const Texts& after = {}) {
  return node(name, "Const", after, attr("value", "tensor { dtype: DT_FLOAT " + content + " }"));
}

std::string integers(const std::string& name, const std::string& content,
                     const std::string& dtype = "DT_INT32") {
  return node(name, "Const", {},
              attr("value", to_string("tensor { dtype: ", dtype, content, " }")));
}

std::string variable(const std::string& name) {
  return node(name, "VariableV2", {}, attr("dtype", "type: DT_FLOAT") + attr("shape", "shape {}"));
}

// A function from a float x to a float, whose nodes are given as `fields`.
std::string function(const std::string& name, const Texts& nodes, const std::string& result) {
  std::string text = to_string("function { signature { name: '", name, "' input_arg { name: 'x' ",
                               "type: DT_FLOAT } output_arg { name: 'y' type: DT_FLOAT } } ");
  for (const std::string& one : nodes) text += "node_def " + one;
  return text + "ret { key: 'y' value: '" + result + "' } }\n";
}

std::string library(const std::string& functions) { return "library { " + functions + "}"; }

// A TensorFlow 1 loop on x, while it is below 10. The body reads "step:1" and ends at `next`.
std::string loop(const std::string& body, const std::string& next) {
  return input("x") + node("enter", "Enter", {"x"}, attr("frame_name", "s: 'loop'")) +
         node("merge", "Merge", {"enter", "next"}, attr("N", "i: 2")) +
         constant("ten", "float_val: 10", {"^merge"}) + node("less", "Less", {"merge", "ten"}) +
         node("cond", "LoopCond", {"less"}) + node("step", "Switch", {"merge", "cond"}) + body +
         node("next", "NextIteration", {next}) + node("y", "Exit", {"step"});
}

class Loading : public WithScratch {
 protected:
  absl::StatusOr<Model> load(const std::string& text, const LoadOptions& options = {}) const {
    return Model::load(write("graph.pbtxt", text), options);
  }

  AssertionResult is_refused(const std::string& text, const Texts& parts,
                             StatusCode code = StatusCode::kInvalidArgument) const {
    return is_error(load(text).status(), code, parts);
  }

  static Value at(const Model& model, const std::string& name) {
    return model.tensor(name).value();
  }

  // The graph's y for this x.
  static Tensor y_of(const Model& model, const Tensor& x) {
    return run(at(model, "y"), {{at(model, "x"), x}});
  }
};

TEST_F(Loading, RefusesInconsistentGraphs) {
  const std::string x = input("x");
  EXPECT_TRUE(is_refused(node("a", "Neg", {"b"}) + node("b", "Neg", {"a"}), {"cycle", "Neg"}));
  EXPECT_TRUE(is_refused(node("a", "Neg", {"gone"}), {"'gone'", "Neg \"a\"", "graph.pbtxt"}));
  EXPECT_TRUE(is_refused(x + node("a", "Neg", {"x:1"}), {"'x:1'", "does not have"}));
  EXPECT_TRUE(is_refused(x + x, {"Two nodes", "'x'"}));
  EXPECT_TRUE(is_refused(x + node("a", "AddV2", {"x"}), {"takes 2 inputs, but has 1"}));
  EXPECT_TRUE(is_refused(x + node("a", "MatMul", {"x", "x"}, attr("transpose_a", "s: 'yes'")),
                         {"'transpose_a' must hold bool, but holds string"}));
  EXPECT_TRUE(is_refused(x + node("a", "Unpack", {"x"}), {"'num' is missing"}));
  EXPECT_TRUE(is_refused(x + node("y", "f", {"x"}) +
                             library(function("f", {fields("a", "g", {"x"}, "")}, "a:y:0") +
                                     function("g", {fields("a", "f", {"x"}, "")}, "a:y:0")),
                         {"'f' is recursive"}));
  EXPECT_TRUE(is_refused(x + node("y", "f", {"x", "x"}) + library(function("f", {}, "x")),
                         {"takes 1 arguments"}));
  EXPECT_TRUE(is_refused("node { name: 'a' ", {"line 1"}, StatusCode::kDataLoss));
  EXPECT_TRUE(is_refused("", {"no nodes"}, StatusCode::kDataLoss));
  std::string deep;
  for (int i = 0; i < 100000; ++i) deep += "unknown { ";
  EXPECT_TRUE(is_refused(deep, {"too deep"}, StatusCode::kDataLoss));
}

TEST_F(Loading, AllocatesNothingThatIsOnlyClaimed) {
  const std::string huge = "tensor_shape { dim { size: 100000000000 } } ";
  EXPECT_TRUE(is_refused(constant("c", huge + "tensor_content: 'abcd'"), {"has 4 bytes"}));
  EXPECT_TRUE(is_refused(input("x") + node("a", "Unpack", {"x"}, attr("num", "i: 100000000")),
                         {"would expand"}, StatusCode::kResourceExhausted));
  // Each function calls the one before it twice.
  std::string functions = function("f0", {}, "x");
  for (int i = 1; i <= 60; ++i) {
    const std::string inner = to_string('f', i - 1);
    functions +=
        function(to_string('f', i),
                 {fields("a", inner, {"x"}, ""), fields("b", inner, {"a:y:0"}, "")}, "b:y:0");
  }
  EXPECT_TRUE(is_refused(input("x") + node("y", "f60", {"x"}) + library(functions),
                         {"would expand"}, StatusCode::kResourceExhausted));

  // A last value that repeats is legal, and costs nothing until a run needs it.
  const Model model =
      load(constant("huge", huge + "float_val: 1") +
           constant("long", "tensor_shape { dim { size: 5000 } } float_val: [1, 2]"))
          .value();
  std::vector<float> expected(5000, 2);
  expected[0] = 1;
  EXPECT_EQ(run(at(model, "long")), Tensor(expected));
}

TEST_F(Loading, SurvivesEveryTruncationOfABinaryGraph) {
  const std::string whole = internal::read_file("tests/cases/control_flow-collatz/graph.pb");
  int refused = 0;
  for (size_t size = 0; size < whole.size(); size += 3) {
    refused += Model::load(write("graph.pb", whole.substr(0, size))).ok() ? 0 : 1;
  }
  // A file that is cut between two nodes may still be a graph.
  EXPECT_GT(refused, std::ssize(whole) / 3 - 30);
}

TEST_F(Loading, UnsupportedOpsMatterOnlyWhenNeeded) {
  const Model model =
      load(input("x") + node("parsed", "Parse", {"x"}) + node("b", "Neg", {"parsed:1"}, kFloat) +
           node("c", "Warp", {"b"}) + node("both", "Neg", {"c"}, kFloat) + input("h", "DT_HALF") +
           node("y", "Neg", {"x"}))
          .value();
  EXPECT_EQ(y_of(model, 2.f), Tensor(-2.f));
  EXPECT_TRUE(run_fails(at(model, "both"), {}, {"Parse (\"parsed\")", "Warp (\"c\")"},
                        StatusCode::kUnimplemented));
  EXPECT_TRUE(run_fails(at(model, "h"), {}, {"DT_HALF"}, StatusCode::kUnimplemented));
  EXPECT_EQ(run(at(model, "b"), {{at(model, "parsed:1"), 3.f}}), Tensor(-3.f));
  EXPECT_TRUE(throws([&] { gradients(at(model, "both"), at(model, "x")); }, {"Parse", "Warp"}));
  EXPECT_EQ(model.summary().unsupported_ops.size(), 3);
}

TEST_F(Loading, AnInvalidNodeFailsOnlyTheRunsThatNeedIt) {
  const Model model = load(input("x") + input("i", "DT_INT32") + node("sum", "AddV2", {"x", "i"}) +
                           node("after", "Neg", {"sum"}, kFloat) + node("y", "Neg", {"x"}))
                          .value();
  EXPECT_EQ(y_of(model, 2.f), Tensor(-2.f));
  EXPECT_TRUE(run_fails(at(model, "after"), {{at(model, "x"), 1.f}, {at(model, "i"), 1}},
                        {"AddV2 \"sum\"", "int32"}));
  EXPECT_EQ(model.summary().invalid_nodes.size(), 1);
}

TEST_F(Loading, RaisesALoopAndDifferentiatesIt) {
  const Model model = load(loop(node("squared", "Square", {"step:1"}), "squared")).value();
  EXPECT_EQ(y_of(model, 2.f), Tensor(16.f));
  EXPECT_EQ(run(gradients(at(model, "y"), at(model, "x"))[0], {{at(model, "x"), 2.f}}),
            Tensor(32.f));
  EXPECT_TRUE(is_error(model.tensor("squared").status(), StatusCode::kInvalidArgument, {"inside"}));
  EXPECT_TRUE(is_error(model.tensor("sqared:0").status(), StatusCode::kNotFound, {"'squared'"}));
}

TEST_F(Loading, AConstantInALoopMayWaitForANode) {
  const Model model =
      load(loop(node("unused", "Exp", {"step:1"}) + constant("three", "float_val: 3", {"^unused"}) +
                    node("sum", "AddV2", {"step:1", "three"}),
                "sum"))
          .value();
  EXPECT_EQ(y_of(model, 2.f), Tensor(11.f));
}

// As the gradient of a cond in TensorFlow 1 does.
TEST_F(Loading, ALaterCondUsesAnEarlierBranchWithoutRepeatingIt) {
  const std::string two = attr("N", "i: 2");
  const Model model =
      load(input("x") + input("p", "DT_BOOL") + variable("count") +
           constant("zero", "float_val: 0") + node("count/Assign", "Assign", {"count", "zero"}) +
           node("s", "Switch", {"x", "p"}) + node("ref", "RefSwitch", {"count", "p"}) +
           node("added", "AssignAdd", {"ref:1", "s:1"}) + node("inner", "Square", {"added"}) +
           node("first", "Merge", {"s", "inner"}, two) + node("t", "Switch", {"first", "p"}) +
           node("later", "AddV2", {"t:1", "inner"}) + node("y", "Merge", {"later", "t"}, two))
          .value();
  for (const bool taken : {true, false}) {
    const Results results = run_all({at(model, "y"), at(model, "y:1"), at(model, "count")},
                                    {{at(model, "x"), 3.f}, {at(model, "p"), taken}});
    EXPECT_EQ(results[0].scalar<float>(), taken ? 18 : 3);
    EXPECT_EQ(results[1].scalar<int32_t>(), taken ? 0 : 1);
    EXPECT_EQ(results[2].scalar<float>(), taken ? 3 : 0);
  }
}

TEST_F(Loading, ReadsComeBeforeWritesUnlessAnEdgeSaysOtherwise) {
  const Model model =
      load(variable("v") + constant("one", "float_val: 1") +
           node("v/Assign", "Assign", {"v", "one"}) + node("add", "AssignAdd", {"v", "one"}) +
           node("read", "Identity", {"v"}) + node("before", "Neg", {"read"}) +
           node("after", "Neg", {"read", "^add"}))
          .value();
  const Results results = run_all({at(model, "after"), at(model, "before")});
  EXPECT_EQ(results[0].scalar<float>(), -2);
  EXPECT_EQ(results[1].scalar<float>(), -1);
}

TEST_F(Loading, ACondOnAVariableReadsItMoreThanOnce) {
  const std::string is_bool = attr("dtype", "type: DT_BOOL");
  const Model model =
      load(input("x") + input("p", "DT_BOOL") +
           node("v", "VarHandleOp", {}, is_bool + attr("shape", "shape {}")) +
           node("set", "AssignVariableOp", {"v", "p"}) +
           node("a", "ReadVariableOp", {"v", "^set"}) + node("b", "ReadVariableOp", {"v", "^set"}) +
           node("c", "ReadVariableOp", {"v", "^set"}) + node("pivot", "Switch", {"a", "b"}) +
           node("taken", "Identity", {"pivot:1"}) + constant("two", "float_val: 2", {"^taken"}) +
           node("s", "Switch", {"x", "c"}) + node("twice", "Mul", {"s:1", "two"}) +
           node("y", "Merge", {"s", "twice"}, attr("N", "i: 2")))
          .value();
  for (const bool p : {true, false}) {
    EXPECT_EQ(run(at(model, "y"), {{at(model, "x"), 3.f}, {at(model, "p"), p}}),
              Tensor(p ? 6.f : 3.f));
  }
}

TEST_F(Loading, AValidGraphThatCannotRunIsUnimplementedWhereItIsNeeded) {
  const std::string eight_axes =
      "shape { dim {} dim {} dim {} dim {} dim {} dim {} dim {} dim {} }";
  const std::string floats = "list { type: DT_FLOAT }";
  const std::string branches = attr("Tin", floats) + attr("Tout", floats) +
                               attr("then_branch", "func { name: 'f' }") +
                               attr("else_branch", "func { name: 'same' }");
  const auto pool = [](const std::string& x, const std::string& dtype, const std::string& sizes) {
    const std::string window = "list { i: " + sizes + " }";
    return node("z", "MaxPool", {x},
                attr("T", "type: " + dtype) + attr("ksize", window) + attr("strides", window) +
                    attr("padding", "s: 'VALID'"));
  };
  const std::map<std::string, std::string> graphs = {
      {"DT_INT32", input("i", "DT_INT32") + pool("i", "DT_INT32", "[1, 1, 1, 1]")},
      {"across channels", pool("x", "DT_FLOAT", "[1, 1, 1, 2]")},
      {"rank above 8", input("t", "DT_FLOAT", attr("shape", eight_axes)) +
                           integers("axis", " int_val: 0") +
                           node("z", "ExpandDims", {"t", "axis"})},
      {"recursion",
       node("z", "f", {"x"}) +
           library(function("f", {fields("a", "If", {"x", "x"}, branches)}, "a:output:0") +
                   function("same", {}, "x"))},
      {"the caller sets",
       node("z", "f", {"x"}) +
           library(
               function("f", {fields("a", "Neg", {"x"}, attr("T", "placeholder: 'T'"))}, "a:y:0"))},
      {"unstructured", node("z", "Merge", {"x", "x", "next"}, attr("N", "i: 3")) +
                           node("next", "NextIteration", {"z"})},
      {"flow", integers("n", " int_val: 1") +
                   node("a", "TensorArrayV3", {"n"}, attr("dtype", "type: DT_FLOAT")) +
                   node("z", "TensorArraySizeV3", {"a", "x"})}};
  for (const auto& [lack, graph] : graphs) {
    const Model model = load(input("x") + node("y", "Neg", {"x"}) + graph).value();
    EXPECT_EQ(y_of(model, 2.f), Tensor(-2.f));
    EXPECT_TRUE(
        run_fails(at(model, "z"), {{at(model, "x"), 2.f}}, {lack}, StatusCode::kUnimplemented));
  }
}

TEST_F(Loading, AGradientThatTheFileLacksWarnsAndIsStillNamedWhenSavedAgain) {
  const auto gradient_of = [](const Model& model, const Value& x, const Value& y, size_t warnings) {
    const WarningCapture capture(model.graph());
    const Tensor grad = run(gradients(y, x)[0], {{x, 3.f}});
    EXPECT_EQ(capture.warnings().size(), warnings);
    for (const Warning& warning : capture.warnings()) {
      EXPECT_TRUE(mentions(warning.message, {"custom gradient"}));
    }
    return grad.scalar<float>();
  };
  for (const std::string name : {"Guided", "Neg"}) {
    const Model model = load(input("x") + node("y", "Square", {"x"},
                                               attr("_gradient_op_type", "s: '" + name + "'")))
                            .value();
    const Value x = at(model, "x"), y = at(model, "y");
    EXPECT_EQ(gradient_of(model, x, y, name == "Neg" ? 0 : 1), name == "Neg" ? -1 : 6);

    ASSERT_TRUE(save_graph_def(path("again.pb"), {{"out", y}}).ok());
    const Model again = Model::load(path("again.pb")).value();
    EXPECT_EQ(gradient_of(again, at(again, "x"), at(again, "out"), 1), 6);
  }
}

TEST_F(Loading, ALibrarysGradientWorksInALoopAndHasAGradientItself) {
  const std::string gradient =
      "function { signature { name: 'g' input_arg { name: 'x' type: DT_FLOAT } input_arg { name: "
      "'dy' type: DT_FLOAT } output_arg { name: 'dx' type: DT_FLOAT } } node_def " +
      fields("a", "Mul", {"x", "dy"}, "") +
      "ret { key: 'dx' value: 'a:z:0' } } gradient { function_name: 'f' gradient_func: 'g' }";
  const Model model =
      load(loop(node("call", "f", {"step:1"}), "call") + node("once", "f", {"x"}) +
           library(function("f", {fields("a", "Square", {"x"}, "")}, "a:y:0") + gradient))
          .value();
  const Value x = at(model, "x");
  EXPECT_EQ(run(gradients(at(model, "y"), x)[0], {{x, 2.f}}), Tensor(8.f));
  EXPECT_EQ(run(gradients(gradients(at(model, "once"), x), x)[0], {{x, 2.f}}), Tensor(1.f));
}

TEST_F(Loading, TruncationKeepsTheExtremes) {
  const Model model =
      load(input("x", "DT_DOUBLE") +
           node("y", "Cast", {"x"}, attr("DstT", "type: DT_FLOAT") + attr("Truncate", "b: true")))
          .value();
  EXPECT_EQ(y_of(model, Tensor({0.0, 2 - 0x1p-40, -1.5, 0x1.fffffffp127, 1e300})),
            Tensor({0.f, 0x1.fffffep0f, -1.5f, 0x1.fffffep127f, INFINITY}));
}

TEST_F(Loading, AComparisonThatMayNotBroadcastStillDoesWhereItCan) {
  const Model model =
      load(input("x") + constant("c", "tensor_shape { dim { size: 2 } } float_val: [1, 2]") +
           node("y", "Equal", {"x", "c"}, attr("incompatible_shape_error", "b: false")))
          .value();
  EXPECT_EQ(y_of(model, 2.f), Tensor(std::vector{false, true}));
  EXPECT_EQ(y_of(model, Tensor::zeros(float32, {3, 1})).shape(), Shape({3, 2}));
  EXPECT_EQ(y_of(model, Tensor::zeros(float32, {2, 3})), Tensor(false));
}

TEST_F(Loading, AProductIsComputedInItsOutputsType) {
  const Model model = load(input("x", "DT_UINT8") +
                           node("y", "BatchMatMulV3", {"x", "x"}, attr("Tout", "type: DT_INT32")))
                          .value();
  EXPECT_EQ(y_of(model, Tensor(std::vector<uint8_t>{200}).reshaped({1, 1})),
            Tensor(40000).reshaped({1, 1}));
}

TEST_F(Loading, ValidateShapeDecidesWhetherAVariableMayChangeItsShape) {
  const auto assign_twice = [&](const std::string& shape, const std::string& validates) {
    const Model model =
        load(input("x") + constant("one", "float_val: 1") +
             node("v", "VarHandleOp", {}, attr("dtype", "type: DT_FLOAT") + attr("shape", shape)) +
             node("first", "AssignVariableOp", {"v", "one"}) +
             node("second", "AssignVariableOp", {"v", "x", "^first"},
                  attr("validate_shape", validates)))
            .value();
    return Session(model.graph())
        .run(model.operation("second").value(), {{at(model, "x"), Tensor({1.f, 2.f})}})
        .status()
        .code();
  };
  EXPECT_EQ(assign_twice("shape { unknown_rank: true }", "b: false"), StatusCode::kOk);
  EXPECT_EQ(assign_twice("shape { unknown_rank: true }", "b: true"), StatusCode::kInvalidArgument);
  EXPECT_EQ(assign_twice("shape {}", "b: false"), StatusCode::kUnimplemented);
}

TEST_F(Loading, AReferenceVariableLosesItsShapeOnlyIfAnAssignMayChangeIt) {
  const std::string unchecked = attr("validate_shape", "b: false");
  const Model model =
      load(input("x") + constant("one", "float_val: 1") + variable("kept") + variable("first") +
           variable("second") + node("a", "Assign", {"kept", "one"}, unchecked) +
           node("b", "Assign", {"first", "x"}, unchecked) +
           node("y", "Assign", {"second", "b"}, unchecked))
          .value();
  EXPECT_EQ(at(model, "kept").shape(), Shape());
  EXPECT_EQ(y_of(model, Tensor({1.f, 2.f})), Tensor({1.f, 2.f}));
}

TEST_F(Loading, AListObeysItsLimitAndItsLeadingDims) {
  const std::string floats = attr("element_dtype", "type: DT_FLOAT");
  const Model model =
      load(input("x") + input("most", "DT_INT32") + integers("any", " int_val: -1") +
           integers("two", " int_val: 2") +
           integers("dims", " tensor_shape { dim { size: 2 } } int64_val: [1, 3]", "DT_INT64") +
           node("empty", "EmptyTensorList", {"any", "most"}, floats) +
           node("pushed", "TensorListPushBack", {"empty", "x"}) +
           node("longer", "TensorListResize", {"pushed", "two"}) +
           node("y", "TensorListConcatV2", {"longer", "any", "dims"}, floats))
          .value();
  const Feed x = {at(model, "x"), std::vector{5.f}};
  EXPECT_EQ(run(at(model, "y"), {x, {at(model, "most"), 1}}), Tensor({5.f, 0.f, 0.f, 0.f}));
  EXPECT_TRUE(run_fails(at(model, "y"), {x, {at(model, "most"), 0}}, {"full list"}));
}

TEST_F(Loading, AnOldPlaceholdersEmptyShapeIsUnknown) {
  const std::string x = input("x", "DT_FLOAT", attr("shape", "shape {}"));
  EXPECT_EQ(at(load(x + "versions { producer: 21 }").value(), "x").shape(), Shape::any());
  EXPECT_EQ(at(load(x + "versions { producer: 22 }").value(), "x").shape(), Shape());
}

TEST_F(Loading, ALongChainNeedsNoRecursion) {
  constexpr int kLength = 100000;
  proto::GraphDef graph;
  for (int i = kLength; i > 0; --i) {
    proto::NodeDef& link = *graph.add_node();
    link.set_name(i == kLength ? "y" : to_string('n', i));
    link.set_op(i % 2 == 0 ? "Neg" : "Identity");
    link.add_input(i == 1 ? "x" : to_string('n', i - 1));
  }
  proto::NodeDef& x = *graph.add_node();
  x.set_name("x");
  x.set_op("Placeholder");
  proto::AttrEntry& dtype = *x.add_attr();
  dtype.set_key("dtype");
  dtype.mutable_value()->set_type(proto::DT_FLOAT);

  const Model model = Model::load(write("chain.pb", graph.SerializeAsString())).value();
  Session session(model.graph());
  EXPECT_EQ(session.run(at(model, "y"), {{at(model, "x"), 2.f}}).value()[0].scalar<float>(), 2);
}

// Gives x, and x times an attribute.
const OpDef kScaled = {
    .name = "Scaled",
    .infer = [](const Node& node) -> Types {
      if (node.input_count() != 1) fail("Scaled takes one input.");
      return {{float32, {}}, {float32, {}}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [factor = node.attr<double>("factor")](KernelContext& context) {
        context.output(0) = context.input(0);
        context.output(1) = static_cast<float>(context.input(0).scalar<float>() * factor);
      };
    },
    .gradient =
        [](Backward& backward) {
          backward.add(
              0, backward.grad(0) + backward.grad(1) * backward.node().attr<double>("factor"));
        },
};

TEST_F(Loading, TakesCustomOps) {
  const std::string text =
      input("x") + node("a", "Scaled", {"x"}, attr("factor", "f: 2")) + node("y", "f", {"a:1"}) +
      library(function("f", {fields("b", "Scaled", {"x"}, attr("factor", "f: 5"))}, "b:product:0"));
  const Model model = load(text, {.ops = {{kScaled, {"same", "product"}}}}).value();
  EXPECT_EQ(y_of(model, 3.f), Tensor(30.f));
  EXPECT_EQ(run(gradients(at(model, "y"), at(model, "x"))[0], {{at(model, "x"), 3.f}}),
            Tensor(10.f));

  const Model unnamed = load(text, {.ops = {kScaled}}).value();
  EXPECT_TRUE(throws([&] { y_of(unnamed, 3.f); }, {"needs their names"}));
}

TEST_F(Loading, ChecksACheckpointAgainstTheVariables) {
  const LoadOptions options = {.checkpoint = path("weights")};
  ASSERT_TRUE(write_checkpoint(options.checkpoint, {{"v", Tensor({1.f, 2.f})}}).ok());
  EXPECT_TRUE(is_error(load(variable("v"), options).status(), StatusCode::kInvalidArgument,
                       {"'v' is float32 of shape (2,)"}));
  EXPECT_TRUE(is_error(load(variable("w"), options).status(), StatusCode::kNotFound, {"Key w"}));
}

TEST_F(Loading, ASavedModelCanBeTrainedAndResumed) {
  const std::string folder = "tests/cases/models-keras3_simple_rnn/model";
  const auto loss_of = [](const Signature& signature) {
    return reduce_mean(square(signature.outputs.begin()->second - 3));
  };
  const std::map<std::string, Data> batch = {{"x", random_tensor(float32, {3, 6, 2}, 1)}};

  const Model model = Model::load(folder).value();
  const Signature signature = model.signature().value();
  const std::vector<Feed> feeds = signature.feeds(batch).value();
  const Value loss = loss_of(signature);
  Session loaded(model.graph());
  ASSERT_TRUE(model.initialize(loaded).ok());
  const auto before = loaded.run(loss, feeds).value()[0].scalar<float>();

  const Value step = AdamOptimizer(0.05).minimize(loss);
  const Saver saver(model.graph());
  Session session(model.graph());
  ASSERT_TRUE(session.run(global_variables_initializer(model.graph())).ok());
  EXPECT_EQ(session.run(loss, feeds).value()[0].scalar<float>(), before);
  for (int i = 0; i < 50; ++i) ASSERT_TRUE(session.run(step, feeds).ok());
  const auto after = session.run(loss, feeds).value()[0].scalar<float>();
  EXPECT_LT(after, before / 10);

  ASSERT_TRUE(saver.save(session, path("trained")).ok());
  const Model again = Model::load(folder, {.checkpoint = path("trained")}).value();
  const Signature same = again.signature().value();
  EXPECT_TRUE(is_near(run(loss_of(same), same.feeds(batch).value()), after));
}

TEST_F(Loading, AMetaGraphSaysWhichVariablesAreTrainable) {
  const Model model = Model::load("tests/cases/models-meta_checkpoint/model.ckpt.meta").value();
  EXPECT_EQ(model.graph().variables().size(), 15);
  EXPECT_EQ(model.graph().trainable_variables().size(), 4);
}

class Signatures : public Loading {
 protected:
  absl::StatusOr<Model> load_saved(const std::string& nodes, const std::string& entries,
                                   const std::string& more = "") const {
    write("model/saved_model.pbtxt",
          to_string("meta_graphs { meta_info_def { tags: 'serve' } graph_def { ", nodes,
                    " } signature_def { key: 'serving_default' value { ", entries, " } } ", more,
                    "}"));
    return Model::load(path("model"));
  }

  static std::string entry(const char* side, const char* key, const char* tensor) {
    return to_string(side, " { key: '", key, "' value { name: '", tensor, "' } } ");
  }
};

TEST_F(Signatures, CheckDtypesButNotShapes) {
  const Model model =
      load_saved(
          input("x", "DT_FLOAT", attr("shape", "shape { dim { size: 1 } }")) +
              node("y", "Shape", {"x"}),
          entry("inputs", "in", "x:0") + entry("outputs", "out", "y:0") +
              "defaults { key: 'in' value { dtype: DT_FLOAT tensor_shape { dim { size: 1 } } } }")
          .value();
  const Signature signature = model.signature().value();
  const Value out = signature.outputs.at("out");
  EXPECT_EQ(run(out, signature.feeds({}).value()), Tensor(std::vector{1}));
  const std::vector<Feed> matrix =
      signature.feeds({{"in", Tensor::zeros(float32, {2, 3})}}).value();
  EXPECT_EQ(Session(model.graph()).run(out, matrix).value()[0].tensor(), Tensor({2, 3}));
  EXPECT_TRUE(run_fails(out, {{at(model, "x"), Tensor::zeros(float32, {2})}}, {"(1,)"}));
  EXPECT_TRUE(is_error(signature.feeds({{"in", Tensor(1)}}).status(), StatusCode::kInvalidArgument,
                       {"'in' must be float32"}));
  EXPECT_TRUE(is_error(signature.feeds({{"inn", Tensor(1.f)}}).status(),
                       StatusCode::kInvalidArgument, {"no input 'inn'", "'in'"}));
}

TEST_F(Signatures, AnEntryThatNamesNoTensorIsRefusedByItsKey) {
  EXPECT_TRUE(is_error(load_saved(input("x"), entry("outputs", "decoded", "")).status(),
                       StatusCode::kInvalidArgument, {"output 'decoded'", "names no tensor"}));
  EXPECT_TRUE(is_error(load_saved(input("x"), entry("outputs", "decoded", "gone:0")).status(),
                       StatusCode::kNotFound, {"output 'decoded'", "gone:0"}));
}

TEST_F(Signatures, AnInputOfAnUnknownKindIsUnimplemented) {
  const Model model =
      load_saved(input("x"),
                 "inputs { key: 'in' value { composite_tensor { components { name: 'x:0' } } } }")
          .value();
  EXPECT_TRUE(is_error(model.signature().value().feeds({}).status(), StatusCode::kUnimplemented,
                       {"CompositeTensor", "in"}));
}

TEST_F(Signatures, VariablesNeedTheirIndex) {
  EXPECT_TRUE(is_error(load_saved(variable("v"), entry("outputs", "v", "v:0")).status(),
                       StatusCode::kNotFound, {"variables/variables.index is missing"}));
}

TEST_F(Signatures, RestoringByNameInPlaceOfTheSaversKeyWarns) {
  const std::string text = "DT_STRING tensor_shape { dim { size: 1 } } string_val: ";
  write("model.meta.pbtxt", "graph_def { " + variable("v") + input("file", "DT_STRING") +
                                integers("keys", "'v/average'", text) +
                                integers("slices", "''", text) +
                                node("read", "RestoreV2", {"file", "keys", "slices"},
                                     attr("dtypes", "list { type: DT_FLOAT }")) +
                                node("restore", "Assign", {"v", "read"}) +
                                "} saver_def { restore_op_name: 'restore' }");
  const LoadOptions options = {.checkpoint = path("weights"), .on_warning = throw_warning};
  ASSERT_TRUE(write_checkpoint(options.checkpoint, {{"v", 1.f}, {"v/average", 2.f}}).ok());
  const Model model = Model::load(path("model.meta.pbtxt"), options).value();
  EXPECT_EQ(run(at(model, "v")), Tensor(2.f));
  ASSERT_TRUE(write_checkpoint(options.checkpoint, {{"v", 1.f}}).ok());
  EXPECT_TRUE(is_error(Model::load(path("model.meta.pbtxt"), options).status(),
                       StatusCode::kFailedPrecondition, {"no key 'v/average'", "from 'v'"}));
}

TEST_F(Signatures, AnEndlessInitOpObeysATimeout) {
  const Model model =
      load_saved(constant("x", "float_val: 0") + loop("", "step:1").substr(input("x").size()), "",
                 "collection_def { key: 'legacy_init_op' value { node_list { value: 'y' } } }")
          .value();
  Session session(model.graph());
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      model.initialize(session, {.timeout = std::chrono::milliseconds(20)})));
}

TEST_F(Signatures, TheInitOpRunsAsFarAsItIsSupported) {
  const Model model =
      load_saved(variable("v") + constant("five", "float_val: 5") +
                     node("table", "InitializeTable") + node("set", "Assign", {"v", "five"}) +
                     node("init", "NoOp", {"^table", "^set"}),
                 entry("outputs", "v", "v:0"),
                 "collection_def { key: 'legacy_init_op' value { node_list { value: 'init' } } }")
          .value();
  Session session(model.graph());
  ASSERT_TRUE(model.initialize(session).ok());
  EXPECT_EQ(session.run(at(model, "v")).value()[0].scalar<float>(), 5);
}

}  // namespace
}  // namespace runnel::testing
