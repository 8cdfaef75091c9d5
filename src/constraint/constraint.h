#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "chat/call_syntax.h"
#include "chat/chat_format.h"
#include "sampling/token_mask.h"
#include "text/tokenizer.h"

namespace lockstep {

struct TokenIndex;

// A vocabulary arranged for computing masks. That takes tens of milliseconds, so make one per model. Copies share their
// tables, any number of threads may use one at once, and masks keep the tables alive.
class MaskVocabulary {
 public:
  explicit MaskVocabulary(const Tokenizer& tokenizer);
  const std::shared_ptr<const TokenIndex>& index() const { return index_; }

 private:
  std::shared_ptr<const TokenIndex> index_;
};

inline constexpr std::string_view kAnyObjectSchema = R"({"type": "object"})";

// The reply, after any reasoning, is one JSON value that satisfies `schema`, which is JSON text. A schema that is
// malformed, too large, unsatisfiable or outside the subset of docs/constrained-output.md is an Error that says why.
std::unique_ptr<TokenMask> json_mask(const MaskVocabulary& vocabulary, std::string_view schema, ReplyStart start);

// The reply, after any reasoning, is any text without the markup of a call.
std::unique_ptr<TokenMask> no_call_mask(const MaskVocabulary& vocabulary, ReplyStart start);

struct ForcedTool {
  std::string name;
  std::string parameters;  // a JSON schema as text; empty for none
  bool strict = false;     // a keyword that cannot be enforced is an Error, where otherwise it is passed over
};

// Optional calls may also come after free text, or not at all.
enum class Calls { Forced, Optional };

// The reply, after any reasoning, is a call of one of `tools`, or with `parallel` one or more calls. To force a named
// tool, give only that one. The mask makes the model write all the markup, so add nothing to the prompt.
std::unique_ptr<TokenMask> tool_call_mask(const MaskVocabulary& vocabulary, const CallSyntax& syntax,
                                          std::span<const ForcedTool> tools, bool parallel, ReplyStart start,
                                          Calls need = Calls::Forced);

// The reply is one that json_mask allows, or one that tool_call_mask forces.
std::unique_ptr<TokenMask> json_or_call_mask(const MaskVocabulary& vocabulary, std::string_view schema,
                                             const CallSyntax& syntax, std::span<const ForcedTool> tools, bool parallel,
                                             ReplyStart start);

}  // namespace lockstep
