// Against prompts that the models' own templates rendered, and outputs made from those templates.

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file_io.h"
#include "chat/formats.h"
#include "chat/prompt_json.h"
#include "format/gguf.h"
#include "support/files.h"

namespace lockstep::test {
namespace {

using Json = nlohmann::ordered_json;

class RecordedChat : public testing::Test {
 protected:
  void SetUp() override {
    if (!exists(shared_data("vectors/chat"))) GTEST_SKIP() << "the recorded prompts are not beside the checkout";
  }
};

std::vector<Json> records_in(const std::string& name) {
  std::vector<Json> records;
  std::ifstream file(shared_data("vectors/chat/" + name));
  for (std::string line; std::getline(file, line);) records.push_back(Json::parse(line));
  return records;
}

std::string text_at(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return "";
  return object[key].is_string() ? object[key].get<std::string>() : prompt_json(object[key].dump(), key);
}

Conversation conversation_of(const Json& record) {
  Conversation conversation;
  for (const Json& item : record["messages"]) {
    const std::string role = item["role"];
    Message message{.role = role == "system"      ? Role::System
                            : role == "assistant" ? Role::Assistant
                            : role == "tool"      ? Role::Tool
                                                  : Role::User,
                    .content = text_at(item, "content"),
                    .reasoning = text_at(item, "reasoning_content"),
                    .tool_call_id = text_at(item, "tool_call_id")};
    for (const Json& call : item.value("tool_calls", Json::array())) {
      message.tool_calls.push_back({call["id"], call["function"]["name"], text_at(call["function"], "arguments")});
    }
    conversation.messages.push_back(message);
    conversation.continue_last = item.contains("wo_eos");
  }
  for (const Json& tool : record.value("tools", Json::array())) {
    const Json& function = tool["function"];
    conversation.tools.push_back({function["name"], function["description"], function["parameters"].dump()});
  }
  const Json& options = record["options"];
  for (const char* key : {"thinking", "enable_thinking"}) {
    if (options.contains(key)) conversation.thinking = options[key].get<bool>();
  }
  if (options.contains("thinking_mode")) conversation.thinking = options["thinking_mode"] == "thinking";
  conversation.effort = text_at(options, "reasoning_effort");
  conversation.response_schema = text_at(options, "response_format");
  conversation.keep_reasoning = !options.value("drop_thinking", true);
  return conversation;
}

struct Template {
  std::string name;
  bool describes_tools;
  std::set<std::string> left_out;
};

std::vector<Template> templates() {
  // These two write a call only if its message has null content, and close the block only after a second call.
  const std::set<std::string> calls = {"tool-result",          "tool-call-null-content", "parallel-calls",
                                       "results-out-of-order", "argument-types",         "no-arguments",
                                       "two-tool-steps",       "user-after-tool-turn",   "tool-history-without-tools"};
  std::set<std::string> calls_and_lost_system_text = calls;
  calls_and_lost_system_text.insert("two-systems");
  // Their switch has one name of the two, and "prefix" ends the message that it was to continue.
  const std::set<std::string> switches = {"other-switch-name", "prefix-flag"};
  return {{"deepseek-v3", false, calls},
          {"deepseek-v3-0324", false, {}},
          {"deepseek-r1-january", false, calls_and_lost_system_text},
          {"deepseek-r1", false, {"two-tool-steps"}},  // garbles a second round
          {"deepseek-r1-0528", false, {}},
          {"deepseek-v3.1", false, switches},
          {"deepseek-v3.2-exp", false, switches},
          {"deepseek-v3.2", true, {}},
          {"deepseek-v4", true, {"results-out-of-order"}},  // leaves their order to its caller
          {"deepseek-v4-0731", true, {"results-out-of-order"}},
          // A Conversation has no images, reminders, tasks or described namespaces, and its arguments are never one
          // string.
          {"deepseek-v4.1",
           true,
           {"content-parts", "latest-reminder", "task-title", "namespaced-tool", "arguments-as-string"}},
          {"qwen3", true, {"other-switch-name"}}};
}

TEST_F(RecordedChat, PromptsHaveTheTemplatesTextAndTokens) {
  const Tokenizer r1(Gguf(shared_data("vectors/tokenizers/vocab-deepseek-r1.gguf")).metadata());
  const Tokenizer v41(Gguf(shared_data("vectors/tokenizers/vocab-deepseek-v4.1.gguf")).metadata());
  int compared = 0;
  for (const auto& [name, describes_tools, left_out] : templates()) {
    const Tokenizer& tokenizer = name == "qwen3" ? marker_tokenizer() : describes_tools ? v41 : r1;
    const ChatFormat format = *ChatFormat::choose({}, tokenizer, name);
    for (const Json& record : records_in(name + ".cases.jsonl")) {
      if (record.contains("error") || left_out.contains(record["name"])) continue;
      SCOPED_TRACE(name + " " + record["name"].get<std::string>());
      Conversation conversation = conversation_of(record);
      if (!describes_tools) conversation.tools.clear();
      ChatPrompt prompt = format.encode(conversation);
      if (record["name"] == "no-generation-prompt") prompt.tokens.resize(prompt.assistant_marker);
      const std::string expected = record["prompt"];
      EXPECT_EQ(tokenizer.decode(prompt.tokens), expected);
      // There the tags are in a message, so they stay text.
      if (record["name"] != "history-inline-think") {
        EXPECT_TRUE(prompt.tokens == tokenizer.encode(expected, true));
      }
      ++compared;
    }
  }
  EXPECT_GE(compared, 290);
}

TEST_F(RecordedChat, V31DescribesToolsAsItsModelCardDoes) {
  const Conversation conversation{
      .messages = {{Role::System, "S"}, {Role::User, "Q"}},
      .tools = {{"get_weather", "Get the current weather for a city",
                 R"({"type":"object","properties":{"city":{"type":"string","description":"City name"},)"
                 R"("unit":{"type":"string","enum":["celsius","fahrenheit"]}},"required":["city"]})"},
                {"get_stock_price", "Get the latest stock price for a ticker symbol",
                 R"({"type":"object","properties":{"ticker":{"type":"string"}},"required":["ticker"]})"}}};
  EXPECT_EQ(prompt_text("deepseek-v3.1", conversation),
            "<｜begin▁of▁sentence｜>S" + read_file(shared_data("vectors/chat/deepseek-v3.1-tools.txt")) +
                "<｜User｜>Q<｜Assistant｜></think>");
}

TEST_F(RecordedChat, EachTemplateIsRecognised) {
  const auto chosen_for = [](const std::string& name, const Tokenizer& tokenizer) {
    Metadata metadata;
    metadata.set_string("tokenizer.chat_template", read_file(shared_data("vectors/chat/" + name + ".jinja")));
    const std::optional<ChatFormat> format = ChatFormat::choose(metadata, tokenizer);
    return std::string(format ? format->name() : "none");
  };
  const Tokenizer v41(Gguf(shared_data("vectors/tokenizers/vocab-deepseek-v4.1.gguf")).metadata());
  for (const Template& known : templates()) {
    EXPECT_EQ(chosen_for(known.name, known.name == "deepseek-v4.1" ? v41 : marker_tokenizer()), known.name);
  }
  EXPECT_EQ(chosen_for("deepseek-v3.1-unsloth", marker_tokenizer()), "deepseek-v3.1");
  EXPECT_EQ(chosen_for("deepseek-v3.1-llamacpp", marker_tokenizer()), "deepseek-v3.1");
  EXPECT_EQ(chosen_for("deepseek-v4", v41), "deepseek-v4.1");
}

TEST_F(RecordedChat, OutputsAreTakenApartWhereverTheyAreSplit) {
  const std::vector<Json> records = records_in("outputs.jsonl");
  ASSERT_FALSE(records.empty());
  for (const Json& record : records) {
    const std::string name = record["template"], tail = record["prompt_tail"], output = record["output"];
    SCOPED_TRACE(name + " " + record["name"].get<std::string>());
    const ChatFormat format = format_called(name);
    const ChatPrompt prompt =
        format.encode({.messages = {{Role::User, "Q"}}, .thinking = tail.find("</think>") == tail.npos});
    ASSERT_TRUE(marker_tokenizer().decode(prompt.tokens).ends_with(tail));
    Message expected{Role::Assistant, record["content"], record["reasoning"]};
    for (const Json& call : record["tool_calls"]) {
      expected.tool_calls.push_back({.name = call["name"], .arguments = text_at(call, "arguments")});
    }
    const std::string_view bytes = output;
    for (size_t cut = 0; cut <= bytes.size(); ++cut) {
      ASSERT_EQ(message_of(events_of(format.parser(prompt), {bytes.substr(0, cut), bytes.substr(cut)})), expected);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
