#include "chat/prompt_json.h"

#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "format/ordered_json.h"

namespace lockstep {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::string compact(const OrderedJson& value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string spaced(const OrderedJson& value) {
  if (!value.is_structured()) return compact(value);
  std::string text;
  for (const auto& [key, item] : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += compact(key) + ": ";
    text += spaced(item);
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

// A discarded value unless the text is JSON.
OrderedJson parsed_or_discarded(std::string_view text) {
  try {
    return parse_ordered_json(text, "");
  } catch (const Error&) {
    return OrderedJson::value_t::discarded;
  }
}

}  // namespace

std::string prompt_json(std::string_view json, std::string_view source) {
  return spaced(parse_ordered_json(json, source));
}

std::string parameters_json(const Tool& tool) {
  if (tool.parameters.empty()) return R"({"type": "object", "properties": {}})";
  return prompt_json(tool.parameters, "the schema of the tool " + tool.name);
}

std::string tool_json(const Tool& tool) {
  std::string json = R"({"name": )" + compact(tool.name);
  if (!tool.description.empty()) json += R"(, "description": )" + compact(tool.description);
  return json + R"(, "parameters": )" + parameters_json(tool) + "}";
}

std::string arguments_as_written(std::string_view json) {
  const OrderedJson value = parsed_or_discarded(json);
  if (!value.is_object()) return std::string(json);
  const std::string plain = compact(value);
  const bool has_needless_escapes = json.contains("\\u") && !plain.contains("\\u");
  return json == plain || has_needless_escapes ? spaced(value) : std::string(json);
}

std::string json_escaped(std::string_view text) {
  const std::string quoted = compact(text);
  return quoted.substr(1, quoted.size() - 2);
}

bool is_json(std::string_view text) { return !parsed_or_discarded(text).is_discarded(); }

std::vector<CallArgument> call_arguments(std::string_view json) {
  if (stripped(json).empty()) return {};
  const OrderedJson object = parsed_or_discarded(json);
  if (!object.is_object()) return {{"arguments", std::string(json), true}};
  std::vector<CallArgument> arguments;
  for (const auto& [name, value] : object.items()) {
    arguments.push_back({name, value.is_string() ? value.get<std::string>() : spaced(value), value.is_string()});
  }
  return arguments;
}

std::optional<ToolCall> call_in_json(std::string_view json) {
  const OrderedJson object = parsed_or_discarded(json);
  if (!object.is_object() || object.size() > 2) return std::nullopt;
  ToolCall call;
  for (const auto& [key, value] : object.items()) {
    if (key == "name" && value.is_string()) {
      call.name = value.get<std::string>();
    } else if (key == "arguments" || key == "parameters") {
      call.arguments = value.is_string() ? value.get<std::string>() : spaced(value);
    } else {
      return std::nullopt;
    }
  }
  if (call.arguments.empty()) call.arguments = "{}";
  return call.name.empty() ? std::nullopt : std::optional(call);
}

}  // namespace lockstep
