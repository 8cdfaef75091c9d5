#include "constraint/constraint.h"

#include "base/ascii.h"
#include "base/error.h"
#include "chat/dialect.h"
#include "constraint/grammar_mask.h"
#include "constraint/schema_rules.h"

namespace lockstep {
namespace {

constexpr std::string_view kNoArgumentsSchema = R"({"additionalProperties": false})";
constexpr size_t kMostToolSchemaBytes = 1 << 20;

// Free reasoning, where the reply has any, then up to `line_feeds`, then `answer`.
Rule reply_rule(TextRules& rules, ReplyStart start, int32_t line_feeds, Rule answer) {
  const bool can_reason = rules.tokenizer().find(kThinkBegin).has_value();
  if (start == ReplyStart::Content || (start == ReplyStart::Undecided && !can_reason)) return answer;

  const Rule end = rules.choice({rules.markup(kThinkEnd), rules.text(kThinkEnd)});
  const Rule reasoned =
      rules.sequence({rules.any_text({}), end, rules.repeat(rules.text("\n"), {0, line_feeds}), answer});
  if (start == ReplyStart::Reasoning) return reasoned;
  return rules.choice({answer, rules.sequence({rules.markup(kThinkBegin), reasoned})});
}

Rule named_call_rule(TextRules& rules, SchemaRules& values, Rule before_arguments, const ForcedTool& tool) {
  try {
    if (tool.name.empty() || tool.name.find_first_of(" \t\r\n\"\\`<{") != std::string::npos ||
        has_reserved_text(tool.name)) {
      fail("a call cannot spell that name; use letters, digits, '_' and '-'");
    }
    const std::string_view schema = tool.parameters.empty() ? kNoArgumentsSchema : tool.parameters;
    return rules.sequence({rules.text(tool.name), before_arguments, values.arguments(schema, tool.strict)});
  } catch (const Error& error) {
    fail("tool '{}': {}", tool.name, error.what());
  }
}

Rule json_reply_rule(TextRules& rules, std::string_view schema, ReplyStart start) {
  const Rule value = SchemaRules(rules).value(schema);
  rules.require_satisfiable(value);
  // SentencePiece puts a space before a text.
  return reply_rule(rules, start, 2, rules.sequence({rules.optional(rules.text(" ")), value}));
}

Rule call_reply_rule(TextRules& rules, const CallSyntax& syntax, std::span<const ForcedTool> tools, bool parallel,
                     ReplyStart start, Calls need) {
  if (tools.empty()) fail("a tool call is required, but there are no tools");
  size_t bytes = 0;
  for (const ForcedTool& tool : tools) bytes += tool.parameters.size();
  if (bytes > kMostToolSchemaBytes)
    fail("the tools' schemas have {} bytes; the limit is {}", bytes, kMostToolSchemaBytes);

  SchemaRules values(rules, syntax.parameter);
  const Rule before_arguments = rules.markup(syntax.before_arguments);
  const Rule any_tool = rules.choice({});
  for (const ForcedTool& tool : tools)
    rules.add_alternative(any_tool, named_call_rule(rules, values, before_arguments, tool));
  rules.require_satisfiable(any_tool);

  const Rule call = rules.sequence({rules.markup(syntax.call_begin), any_tool, rules.markup(syntax.call_end)});
  const Rule more =
      parallel ? rules.repeat(rules.sequence({rules.markup(syntax.between_calls), call}), {}) : Grammar::kEmpty;
  const auto calls_after = [&](std::string_view opening) {
    return rules.sequence({rules.markup(opening), call, more, rules.markup(syntax.calls_end)});
  };
  if (need == Calls::Forced) {
    return reply_rule(rules, start, syntax.calls_begin.starts_with('\n') ? 0 : 2, calls_after(syntax.calls_begin));
  }
  // The line feeds count as free text, so that a model which writes too few is not kept from its call.
  const Rule calls = calls_after(without_leading(syntax.calls_begin));
  return reply_rule(rules, start, 0, rules.sequence({rules.any_text({}), rules.optional(calls)}));
}

}  // namespace

MaskVocabulary::MaskVocabulary(const Tokenizer& tokenizer) : index_(std::make_shared<TokenIndex>(tokenizer)) {}

std::unique_ptr<TokenMask> json_mask(const MaskVocabulary& vocabulary, std::string_view schema, ReplyStart start) {
  TextRules rules(vocabulary.index()->tokenizer);
  const Rule reply = json_reply_rule(rules, schema, start);
  return grammar_mask(vocabulary.index(), std::move(rules), reply);
}

std::unique_ptr<TokenMask> no_call_mask(const MaskVocabulary& vocabulary, ReplyStart start) {
  TextRules rules(vocabulary.index()->tokenizer);
  const Rule reply = reply_rule(rules, start, 0, rules.any_text({}));
  return grammar_mask(vocabulary.index(), std::move(rules), reply);
}

std::unique_ptr<TokenMask> tool_call_mask(const MaskVocabulary& vocabulary, const CallSyntax& syntax,
                                          std::span<const ForcedTool> tools, bool parallel, ReplyStart start,
                                          Calls need) {
  TextRules rules(vocabulary.index()->tokenizer);
  const Rule reply = call_reply_rule(rules, syntax, tools, parallel, start, need);
  return grammar_mask(vocabulary.index(), std::move(rules), reply);
}

std::unique_ptr<TokenMask> json_or_call_mask(const MaskVocabulary& vocabulary, std::string_view schema,
                                             const CallSyntax& syntax, std::span<const ForcedTool> tools, bool parallel,
                                             ReplyStart start) {
  TextRules rules(vocabulary.index()->tokenizer);
  const Rule reply = rules.choice(
      {json_reply_rule(rules, schema, start), call_reply_rule(rules, syntax, tools, parallel, start, Calls::Forced)});
  return grammar_mask(vocabulary.index(), std::move(rules), reply);
}

}  // namespace lockstep
