// Templates are recognised by what they write, never run, so that the many edited copies of one count as the same.

#include "chat/detection.h"

#include "chat/dialect.h"

namespace lockstep {
namespace {

// With its escaped line feeds as real ones, since templates spell them both ways.
std::string template_of(const Metadata& metadata) {
  std::string text;
  for (const char byte : metadata.string("tokenizer.chat_template", "")) {
    if (byte == 'n' && text.ends_with('\\')) {
      text.back() = '\n';
    } else {
      text += byte;
    }
  }
  return text;
}

std::string_view deepseek_format(std::string_view source, std::string_view architecture, const Tokenizer& tokenizer) {
  const auto says = [&](std::string_view text) { return source.contains(text); };
  // The template comes last, because some V4.1 files carry V4's template.
  if (architecture == "deepseek41" || (tokenizer.find(kDsml) && tokenizer.find("<｜System｜>"))) return "deepseek-v4.1";
  if (says("function_calls") && says(kDsml)) return "deepseek-v3.2";
  if (says("Beyond maximum")) return "deepseek-v4-0731";
  if (says(kDsml) || architecture == "deepseek4") return "deepseek-v4";
  // From V3.2 on, DeepSeek publishes no template.
  if (source.empty()) return tokenizer.find(kDsml) ? "deepseek-v3.2" : "";
  if (!says("<｜Assistant｜>")) return "";
  if (says("thinking") && !says("```json")) return says("is_only_sys") ? "deepseek-v3.2-exp" : "deepseek-v3.1";
  if (says("<｜Assistant｜><think>")) return "deepseek-r1";
  if (says("is_last_user")) return says(kThinkEnd) ? "deepseek-r1-0528" : "deepseek-v3-0324";
  return says(kThinkEnd) ? "deepseek-r1-january" : "deepseek-v3";
}

}  // namespace

std::string_view detect_chat_format(const Metadata& metadata, const Tokenizer& tokenizer) {
  const std::string source = template_of(metadata);
  const auto uses = [&](std::string_view marker) { return source.contains(marker) && tokenizer.find(marker); };
  if (uses("<|im_start|>") && uses("<|im_end|>") && !uses("<|im_sep|>")) {
    if (source.contains("enable_thinking")) return "qwen3";
    return source.contains("assistant\n<think>") ? "qwen3-thinking" : "chatml";
  }
  if (uses("<|start_header_id|>")) return "llama3";
  if (!tokenizer.find("<｜Assistant｜>")) return "";
  return deepseek_format(source, metadata.string("general.architecture", ""), tokenizer);
}

std::string default_system_text(const Metadata& metadata) {
  constexpr std::string_view kOpening = "<|im_start|>system\n";
  const std::string source = template_of(metadata);
  for (size_t at = source.find(kOpening); at != std::string::npos; at = source.find(kOpening, at + 1)) {
    const size_t begin = at + kOpening.size();
    const size_t end = source.find_first_of("<{}'\"", begin);
    if (end != std::string::npos && source.compare(end, 10, "<|im_end|>") == 0)
      return source.substr(begin, end - begin);
  }
  return "";
}

}  // namespace lockstep
