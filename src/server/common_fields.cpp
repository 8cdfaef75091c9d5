#include "server/common_fields.h"

#include <random>

#include "base/ascii.h"
#include "chat/prompt_json.h"
#include "server/api_error.h"
#include "server/oversized_prompt.h"

namespace lockstep::api {
namespace {

constexpr size_t kLongestToolName = 256;

SamplingOptions read_sampling(const Field& body, const RequestDefaults& defaults) {
  SamplingOptions sampling = defaults.sampling;
  sampling.temperature = body["temperature"].real(sampling.temperature);
  sampling.top_k = body["top_k"].integer(-1, INT32_MAX, sampling.top_k);
  sampling.top_p = body["top_p"].real(sampling.top_p);
  sampling.min_p = body["min_p"].real(sampling.min_p);
  sampling.repeat_penalty = (body["repeat_penalty"] | body["repetition_penalty"]).real(sampling.repeat_penalty);
  sampling.repeat_last_n = body["repeat_last_n"].integer(-1, INT32_MAX, sampling.repeat_last_n);
  sampling.frequency_penalty = body["frequency_penalty"].real(sampling.frequency_penalty);
  sampling.presence_penalty = body["presence_penalty"].real(sampling.presence_penalty);
  const int64_t seed = body["seed"].integer(INT64_MIN, INT64_MAX, defaults.seed);
  sampling.seed = seed != -1 ? seed : std::random_device()();
  return sampling;
}

// To pass over one of these would give another reply than the client asked for.
void refuse_missing_features(const Field& body) {
  for (const char* name : {"n", "best_of", "n_cmpl", "typical_p"}) body[name].refuse_unless(1);
  for (const char* name : {"mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range"}) {
    body[name].refuse_unless(0);
  }
  for (const char* name : {"logit_bias", "grammar", "lora", "suffix", "audio"}) body[name].refuse_unless();
}

// Claude Code's first system block differs in every request, and would make each of them miss the cache.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header")) return text;
  return without_leading(text.substr(std::min(text.find('\n'), text.size())), "\n");
}

Field details_of(const Field& typed) { return typed[typed["type"].text().c_str()] | typed; }

bool is_clients_tool(const Field& tool) { return tool["type"].text() == "function" || tool["type"].text() == "custom"; }

// Tools that a server runs were never offered to the model.
void read_allowed_tools(const Field& choice, Task& task) {
  const std::string mode = choice["mode"].text();
  if (mode != "auto" && mode != "required") choice["mode"].refuse_value("use auto or required");
  for (const Field& tool : choice["tools"].items()) {
    if (is_clients_tool(tool)) task.allowed_tools.insert(details_of(tool)["name"].text());
  }
  if (mode == "required" && task.allowed_tools.empty()) choice["tools"].must_be("an array with a function in it");
  if (mode == "required") task.tool_choice = ToolChoice::Required;
  if (task.allowed_tools.empty()) task.tool_choice = ToolChoice::None;
}

}  // namespace

Task read_task(const Field& body, const Service& service) {
  refuse_missing_features(body);
  const RequestDefaults& defaults = service.options.defaults;
  Task task;
  task.stream = body["stream"].flag();
  task.schema = body["json_schema"].object_text();
  GenerationRequest& generation = task.generation;
  generation.sampling = read_sampling(body, defaults);
  generation.most_tokens =
      (body["max_completion_tokens"] | body["max_output_tokens"] | body["max_tokens"] | body["n_predict"])
          .integer(-1, INT64_MAX, -1);
  if (generation.most_tokens == -1) generation.most_tokens = defaults.most_tokens;
  generation.ignore_end = body["ignore_eos"].flag(defaults.ignore_end);
  generation.reuse_prefix = body["cache_prompt"].flag(true);
  generation.slot = static_cast<int>(body["id_slot"].integer(-1, INT32_MAX, -1));
  const Field stop = body["stop"] | body["stop_sequences"];
  for (const Field& text : stop.is_text() ? std::vector{stop} : stop.items()) {
    if (!text.text().empty()) generation.stop_strings.push_back(text.text());
  }
  return task;
}

Task read_chat_task(const Field& body, const Service& service) {
  Task task = read_task(body, service);
  task.conversation = {.thinking = service.options.defaults.thinking, .effort = service.options.defaults.effort};
  return task;
}

std::vector<Token> read_prompt(const Field& prompt, const Service& service) {
  const Tokenizer& tokenizer = service.tokenizer;
  if (!prompt.is_text() && !prompt.is_list()) prompt.must_be("a string or an array of token ids");
  const std::vector<Field> items = prompt.is_text() ? std::vector{prompt} : prompt.items();
  if (items.size() == 1 && items[0].is_list()) return read_prompt(items[0], service);
  // Without a token id among them, the items are prompts of their own.
  if (items.size() > 1 &&
      std::ranges::all_of(items, [](const Field& item) { return item.is_text() || item.is_list(); })) {
    fail("{} holds {} prompts, which is not supported; send a request for each", prompt.path(), items.size());
  }
  std::vector<std::string> texts;
  for (const Field& item : items) {
    if (item.is_text()) texts.push_back(item.text());
  }
  if (const auto least = oversize_of(std::vector<std::string_view>(texts.begin(), texts.end()), service)) {
    throw ApiError::overflow(*least, service.model.context_tokens);
  }
  std::vector<Token> tokens;
  for (const Field& item : items) {
    if (item.is_text()) {
      const auto more = tokens.empty() ? tokenizer.encode_prompt(item.text()) : tokenizer.encode(item.text(), true);
      tokens.append_range(more);
    } else {
      tokens.push_back(static_cast<Token>(item.integer(0, tokenizer.size() - 1)));
    }
  }
  return tokens;
}

std::vector<Token> read_tokens(const Field& list, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const Field& item : list.items()) tokens.push_back(static_cast<Token>(item.integer(0, tokenizer.size() - 1)));
  return tokens;
}

void append_text(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

std::string read_part(const Field& part, bool is_from_tool) {
  const std::string type = part["type"].text("text");
  if (type == "text" || type.ends_with("_text")) return part["text"].text();
  if (type == "refusal") return part["refusal"].text();
  if (type == "tool_reference") return part["tool_name"].text();
  const std::string source_type = type == "document" ? part["source"]["type"].text() : "";
  if (type == "search_result" || source_type == "text" || source_type == "content") {
    const bool is_result = type == "search_result";
    std::string text = part["title"].text("");
    append_text(text, part[is_result ? "source" : "context"].text(""));
    const Field content = is_result ? part["content"] : part["source"]["data"] | part["source"]["content"];
    append_text(text, read_content(content, is_from_tool ? Role::Tool : Role::User));
    return text;
  }
  if (!is_from_tool) part["type"].refuse_value("this model reads only text");
  // The client sends this with every later request, so a refusal would end its session.
  return "[" + type + " left out: this model reads only text]";
}

std::string read_content(const Field& content, Role role) {
  std::string text;
  const auto add = [&](std::string_view part) {
    append_text(text, role == Role::System ? without_billing_header(part) : part);
  };
  if (content.is_text()) {
    add(content.text());
    return text;
  }
  if (content && !content.is_list()) content.must_be("a string or an array of parts");
  for (const Field& part : content.items()) {
    add(read_part(part, role == Role::Tool));
  }
  return text;
}

Role read_role(const Field& role) {
  const std::string& name = role.text();
  if (name == "system" || name == "developer") return Role::System;
  if (name == "user") return Role::User;
  if (name == "assistant") return Role::Assistant;
  if (name == "tool") return Role::Tool;
  role.refuse_value("use system, developer, user, assistant or tool");
}

void read_effort(const Field& effort, Conversation& conversation) {
  if (!effort) return;
  const std::string name = effort.is_text() ? effort.text() : std::to_string(effort.integer(1, 100));
  conversation.thinking = name != "none";
  conversation.effort = name != "none" ? name : "";
}

void read_response_format(const Field& format, Task& task) {
  if (!format || format["type"].text() == "text") return;
  const std::string type = format["type"].text();
  if (type != "json_object" && type != "json_schema")
    format["type"].refuse_value("use text, json_object or json_schema");
  const Field schema = details_of(format)["schema"];
  if (!schema && type == "json_schema") schema.must_be("an object");
  task.schema = schema ? schema.object_text() : kAnyObjectSchema;
}

void read_tool_choice(const Field& body, Task& task) {
  task.parallel_calls = body["parallel_tool_calls"].flag(true);
  const Field choice = body["tool_choice"];
  if (choice.is_object() && choice["type"].text() == "allowed_tools") {
    read_allowed_tools(details_of(choice), task);
  } else if (choice.is_object()) {
    if (!is_clients_tool(choice)) choice["type"].refuse_value("name a function, or use allowed_tools");
    task.tool_choice = ToolChoice::Required;
    task.required_tool = details_of(choice)["name"].text();
  } else if (choice.text("auto") == "required") {
    task.tool_choice = ToolChoice::Required;
  } else if (choice.text("auto") == "none") {
    task.tool_choice = ToolChoice::None;
  } else if (choice.text("auto") != "auto") {
    choice.refuse_value("use auto, none, required or a function");
  }
}

void add_tool(const Field& function, const Field& parameters, Task& task, const std::string& name_prefix) {
  const std::string name = name_prefix + function["name"].text();
  if (name == name_prefix || name.size() > kLongestToolName) {
    function["name"].must_be("a name of at most " + std::to_string(kLongestToolName) + " bytes, with any namespace");
  }
  task.conversation->tools.push_back({name, function["description"].text(""), parameters.object_text()});
  if (function["strict"].flag()) task.strict_tools.insert(name);
}

std::string read_arguments(const Field& arguments) {
  if (!arguments.is_text()) return arguments_as_written(arguments.object_text());
  check_json_limits(arguments.text(), arguments.path());
  return arguments_as_written(arguments.text());
}

}  // namespace lockstep::api
