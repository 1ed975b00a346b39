// Regular expressions. RE2 takes time in proportion to the text for each match that it looks for.
#ifdef RUNNEL_HAS_RE2
#include <re2/re2.h>
#endif

#include "runnel/io/features.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using namespace internal;

#ifdef RUNNEL_HAS_RE2

// The pattern or the rewrite, from an attribute or else an input.
std::string setting(const Node& node, const KernelContext& context, const char* attr, int input) {
  return node.input_count() == 1 ? node.attr<std::string>(attr)
                                 : context.input(input).scalar<std::string>();
}

std::shared_ptr<const RE2> compiled(const std::string& pattern) {
  auto expression = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (!expression->ok()) fail("Invalid pattern: ", pattern, ", error: ", expression->error());
  return expression;
}

template <DType kResult>
Types infer_matching(const Node& node) {
  require_strings(node, node.input_count());
  if (node.input_count() == 1) compiled(node.attr<std::string>("pattern"));
  return {{kResult, node.input(0).shape}};
}

void replace(const Node& node, KernelContext& context, const RE2& pattern) {
  const std::string rewrite = setting(node, context, "rewrite", 2);
  if (std::string problem; !pattern.CheckRewriteString(rewrite, &problem)) {
    fail("Invalid rewrite: ", rewrite, ", error: ", problem);
  }
  const bool replaces_all = node.attr<bool>("replace_global");
  Texts results(context.device());
  for (std::string text : context.input(0).values<std::string>()) {
    results.expect(static_cast<double>(text.size() + 1) * static_cast<double>(rewrite.size()));
    if (replaces_all) {
      RE2::GlobalReplace(&text, pattern, rewrite);
    } else {
      RE2::Replace(&text, pattern, rewrite);
    }
    results.add(std::move(text));
  }
  context.output() = results.take(context.input(0).shape());
}

void match(const Node& /*node*/, KernelContext& context, const RE2& pattern) {
  context.output() = context.device().allocate(boolean, context.input(0).shape());
  bool* matches = context.output().mutable_data<bool>();
  kernels::Pacer pacer(context.device());
  for (const std::string& text : context.input(0).values<std::string>()) {
    *matches++ = RE2::FullMatch(text, pattern);
    pacer.advance(1 + std::ssize(text));
  }
}

template <DType kResult>
constexpr OpDef matching_op(std::string_view name) {
  return {.name = name,
          .infer = infer_matching<kResult>,
          .bind = [](const Node& node, Resources&) -> Kernel {
            const auto fixed =
                node.input_count() == 1 ? compiled(node.attr<std::string>("pattern")) : nullptr;
            return [&node, fixed](KernelContext& context) {
              const auto pattern = fixed ? fixed : compiled(setting(node, context, "pattern", 1));
              (kResult == string ? replace : match)(node, context, *pattern);
            };
          }};
}

#else

template <DType>
constexpr OpDef matching_op(std::string_view name) {
  return {.name = name, .infer = [](const Node&) -> Types {
            fail_with(absl::StatusCode::kUnimplemented, "Runnel was built without RE2");
          }};
}

#endif

const OpDef kStaticReplace = matching_op<string>("StaticRegexReplace");
const OpDef kReplace = matching_op<string>("RegexReplace");
const OpDef kStaticMatch = matching_op<boolean>("StaticRegexFullMatch");
const OpDef kMatch = matching_op<boolean>("RegexFullMatch");

}  // namespace

Value regex_replace(const Operand& strings, const std::string& pattern,
                    const std::string& rewrite) {
  return add_op(kStaticReplace, {strings},
                {{"pattern", pattern}, {"rewrite", rewrite}, {"replace_global", true}});
}

OpList internal::pattern_ops() {
  static constexpr std::array kOps = {&kStaticReplace, &kReplace, &kStaticMatch, &kMatch};
  return kOps;
}

}  // namespace runnel
