#include "hub/vocabulary_keys.h"

#include <fmt/format.h>

#include "base/file_io.h"
#include "format/json_text.h"
#include "hub/checkpoint.h"
#include "text/pre_tokenizers.h"
#include "text/vocabulary.h"

namespace lockstep::hub {
namespace {

using nlohmann::json;

// The steps of a normaliser, pre-tokenizer or post-processor, which is absent, one step or a sequence under `key`.
json steps_of(const json& stage, std::string_view key) {
  if (stage.is_null()) return json::array();
  return stage.at("type") == "Sequence" ? stage.at(key) : json::array({stage});
}

// GGUF holds a name in place of the splitting steps.
std::string pre_tokenizer_name(const json& tokenizer) {
  const auto pattern_of = [](std::string_view name) { return std::string(find_pre_tokenizer(name).patterns.at(0)); };
  const std::map<std::vector<std::string>, std::string> known = {
      {{"words", "bytes"}, "gpt-2"},
      {{"digits", "words", "bytes"}, "smollm"},
      {{pattern_of("qwen2"), "bytes"}, "qwen2"},
      {{pattern_of("llama-bpe"), "bytes", "whole tokens"}, "llama-bpe"}};

  std::vector<std::string> steps;
  for (const json& step : steps_of(member(tokenizer, "pre_tokenizer"), "pretokenizers")) {
    const json& type = step.at("type");
    if (type == "ByteLevel" && member(step, "add_prefix_space") != true) {
      if (member(step, "use_regex") != false) steps.emplace_back("words");
      steps.emplace_back("bytes");
    } else if (type == "Digits" && member(step, "individual_digits") == true) {
      steps.emplace_back("digits");
    } else if (type == "Split" && step.at("behavior") == "Isolated" && member(step, "invert") != true) {
      steps.push_back(step.at("pattern").value("Regex", ""));
    } else {
      steps.emplace_back("unknown");
    }
  }
  if (member(tokenizer.at("model"), "ignore_merges") == true) steps.emplace_back("whole tokens");
  if (!known.contains(steps)) {
    fail("cannot convert a tokenizer whose pre_tokenizer is {}; look for a GGUF of this model",
         member(tokenizer, "pre_tokenizer").dump());
  }
  return known.at(steps);
}

void require_byte_level_bpe(const json& tokenizer) {
  const json& model = tokenizer.at("model");
  if (member(model, "type") != "BPE" || member(model, "byte_fallback") == true) {
    fail("cannot convert a SentencePiece or other tokenizer that is not byte-level BPE; look for a GGUF of this model");
  }
  for (const json& step : steps_of(member(tokenizer, "normalizer"), "normalizers")) {
    // Qwen asks for NFC, which no GGUF records and which leaves nearly all text as it is.
    if (step.at("type") != "NFC") fail("cannot convert a tokenizer whose normalizer is {}", step.at("type").dump());
  }
}

// Some tokenizers leave the special flag off markers that user text must never produce.
bool looks_like_marker(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) || (text.starts_with("<｜") && text.ends_with("｜>")) ||
         (text.starts_with("<unused") && text.ends_with(">")) || text == "<pad>" || text == "<mask>";
}

void add_tokens(const json& tokenizer, const json& settings, int64_t size, Metadata& metadata) {
  std::vector<std::string> tokens(size);
  for (int64_t id = 0; id < size; ++id) tokens[id] = fmt::format("[PAD{}]", id);
  std::vector<int64_t> kinds(size, static_cast<int64_t>(TokenType::Unused));
  const auto place = [&](const json& id, const std::string& text, TokenType kind) {
    if (!is_integer_in(id, 0, size - 1)) {
      fail("the token {:?} has id {}, but vocab_size in config.json is {}", text, id.dump(), size);
    }
    tokens[id.get<size_t>()] = text;
    kinds[id.get<size_t>()] = static_cast<int64_t>(kind);
  };
  const auto place_added = [&](const json& id, const json& token) {
    const auto text = token.at("content").get<std::string>();
    const bool is_control = member(token, "special") == true || looks_like_marker(text);
    place(id, text, is_control ? TokenType::Control : TokenType::UserDefined);
  };
  for (const auto& [text, id] : tokenizer.at("model").at("vocab").items()) place(id, text, TokenType::Normal);
  for (const json& token : member(tokenizer, "added_tokens")) place_added(token.at("id"), token);
  for (const auto& [id, token] : member(settings, "added_tokens_decoder").items()) place_added(json::parse(id), token);
  metadata.set("tokenizer.ggml.tokens", {.type = ValueType::String, .is_array = true, .items = std::move(tokens)});
  metadata.set("tokenizer.ggml.token_type", {.type = ValueType::I32, .is_array = true, .items = std::move(kinds)});
}

void add_merges(const json& tokenizer, Metadata& metadata) {
  std::vector<std::string> merges;
  for (const json& merge : tokenizer.at("model").at("merges")) {
    merges.push_back(merge.is_string() ? merge.get<std::string>()
                                       : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
  }
  metadata.set("tokenizer.ggml.merges", {.type = ValueType::String, .is_array = true, .items = std::move(merges)});
}

// The tokenizer's settings name these by their text. Failing that, the model's configuration has ids.
void add_special_ids(const json& settings, const json& config, Metadata& metadata) {
  const std::vector<std::string>& tokens = metadata.strings("tokenizer.ggml.tokens");
  for (const auto& [role, key] :
       {std::pair<std::string, std::string>{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
    const json& named = member(settings, role + "_token");
    const json& text = named.is_object() ? named.at("content") : named;
    const json& ids = member(config, role + "_token_id");
    json id = ids.is_array() ? ids.at(0) : ids;
    if (text.is_string()) {
      const auto found = std::ranges::find(tokens, text.get<std::string>());
      if (found != tokens.end()) id = found - tokens.begin();
    }
    if (is_integer_in(id, 0, std::ssize(tokens) - 1)) metadata.set_integer("tokenizer.ggml." + key + "_token_id", id);
  }
}

void add_framing(const json& tokenizer, const json& settings, Metadata& metadata) {
  bool add_bos = false;
  bool add_eos = false;
  for (const json& step : steps_of(member(tokenizer, "post_processor"), "processors")) {
    if (step.at("type") != "TemplateProcessing") continue;
    const json& pieces = step.at("single");
    add_bos = pieces.at(0).contains("SpecialToken");
    add_eos = pieces.back().contains("SpecialToken");
  }
  for (const auto& [key, implied] : {std::pair{"add_bos_token", add_bos}, {"add_eos_token", add_eos}}) {
    const json& stated = member(settings, key);
    metadata.set_boolean(std::string("tokenizer.ggml.") + key, stated.is_null() ? implied : stated.get<bool>());
  }
}

void add_chat_template(const std::filesystem::path& checkpoint, const json& settings, Metadata& metadata) {
  const std::string key = "tokenizer.chat_template";
  const json& templates = member(settings, "chat_template");
  if (std::filesystem::exists(checkpoint / kChatTemplateFile)) {
    metadata.set_string(key, read_file(checkpoint / kChatTemplateFile));
  } else if (templates.is_string()) {
    metadata.set_string(key, templates);
  } else {
    for (const json& named : templates) {
      if (named.at("name") == "default") metadata.set_string(key, named.at("template"));
    }
  }
}

json read_json_file(const std::filesystem::path& path) {
  return with_json(read_file(path), path.string(), [](json value) { return value; });
}

}  // namespace

void add_vocabulary_keys(const std::filesystem::path& checkpoint, int64_t size, Metadata& metadata) {
  const auto path = checkpoint / kTokenizerFile;
  if (!std::filesystem::exists(path)) fail("cannot convert a model without tokenizer.json; look for a GGUF of it");
  const auto settings_path = checkpoint / kTokenizerConfigFile;
  const json settings = std::filesystem::exists(settings_path) ? read_json_file(settings_path) : json();
  with_json(read_file(path), "the tokenizer in " + checkpoint.string(), [&](const json& tokenizer) {
    require_byte_level_bpe(tokenizer);
    metadata.set_string("tokenizer.ggml.model", "gpt2");
    metadata.set_string("tokenizer.ggml.pre", pre_tokenizer_name(tokenizer));
    add_tokens(tokenizer, settings, size, metadata);
    add_merges(tokenizer, metadata);
    add_special_ids(settings, read_json_file(checkpoint / kConfigFile), metadata);
    add_framing(tokenizer, settings, metadata);
    add_chat_template(checkpoint, settings, metadata);
  });
}

}  // namespace lockstep::hub
