#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "chat/formats.h"
#include "support/errors.h"
#include "text/utf8.h"

namespace lockstep::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kEveryMarker =
    "<｜User｜><｜Assistant｜><｜end▁of▁sentence｜><think></think></｜DSML｜parameter><|im_end|><tool_call><|eot_id|>";

Conversation agent_conversation(const std::string& text) {
  return {.messages = {{Role::System, text},
                       {Role::User, text},
                       {Role::Assistant, text, text, {{"a", text, R"({")" + text + R"(": ")" + text + "\"}"}}},
                       {.role = Role::Tool, .content = text, .tool_call_id = "a"}},
          .tools = {{text, text, R"({"title": ")" + text + "\"}"}},
          .thinking = true,
          .response_schema = R"({"title": ")" + text + "\"}"};
}

std::vector<Token> markers_among(std::vector<Token> tokens) {
  std::erase_if(tokens, [](Token token) { return marker_tokenizer().piece(token).size() <= 2; });
  return tokens;
}

TEST(ChatPrompts, MarkersInAConversationStayText) {
  for (const std::string& name : ChatFormat::names()) {
    const ChatFormat format = format_called(name);
    const std::vector<Token> tokens = format.encode(agent_conversation(std::string(kEveryMarker))).tokens;
    EXPECT_EQ(markers_among(tokens), markers_among(format.encode(agent_conversation("x")).tokens)) << name;
    EXPECT_THAT(marker_tokenizer().decode(tokens), HasSubstr(kEveryMarker)) << name;
  }
}

TEST(ChatPrompts, TheNextRequestKeepsAllBeforeTheAssistantMarker) {
  for (const std::string& name : ChatFormat::names()) {
    Conversation conversation{.messages = {{Role::System, "S"}, {Role::User, "Q"}}, .thinking = true};
    const ChatPrompt first = format_called(name).encode(conversation);
    EXPECT_THAT(std::string(marker_tokenizer().piece(first.tokens[first.assistant_marker])),
                testing::AnyOf("<｜Assistant｜>", "<|im_start|>", "<|start_header_id|>"));
    conversation.messages.insert(conversation.messages.end(), {{Role::Assistant, "A", "R"}, {Role::User, "Q"}});
    const ChatPrompt second = format_called(name).encode(conversation);
    EXPECT_GT(std::ranges::mismatch(first.tokens, second.tokens).in1 - first.tokens.begin(), first.assistant_marker)
        << name;
    EXPECT_THAT(marker_tokenizer().decode(std::span(first.tokens).first(first.assistant_marker)), HasSubstr("Q"))
        << name;
  }
}

TEST(ChatPrompts, Llama3) {
  EXPECT_EQ(prompt_text("llama3", {.messages = {{Role::System, "S"},
                                                {Role::User, " Q\n"},
                                                {Role::Assistant, "", "", {{"a", "now", ""}}},
                                                {Role::Tool, "12"}}}),
            "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n{\"name\": \"now\", \"parameters\": {}}<|eot_id|>"
            "<|start_header_id|>ipython<|end_header_id|>\n\n12<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n");
}

TEST(ChatPrompts, ChatMlTakesItsDefaultSystemTextFromTheTemplate) {
  Metadata metadata;
  metadata.set_string(
      "tokenizer.chat_template",
      R"({{ '<|im_start|>system\n' + text + '<|im_end|>' }}{{ '<|im_start|>system\nBe kind.<|im_end|>' }})");
  const ChatFormat format = *ChatFormat::choose(metadata, marker_tokenizer());
  EXPECT_EQ(marker_tokenizer().decode(format.encode({.messages = {{Role::User, "Q"}}}).tokens),
            "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n");
  EXPECT_THAT(marker_tokenizer().decode(format.encode({.messages = {{Role::System, "S"}}}).tokens),
              Not(HasSubstr("kind")));
}

TEST(ChatPrompts, AnUnfinishedMessageIsContinued) {
  Conversation conversation{.messages = {{Role::User, "Q"}, {Role::Assistant, "", "Hm"}}, .continue_last = true};
  EXPECT_THAT(prompt_text("qwen3", conversation), EndsWith("assistant\n<think>\nHm"));
  EXPECT_EQ(format_called("qwen3").encode(conversation).reply_start, ReplyStart::Reasoning);
  conversation.messages[1].content = "1, ";
  EXPECT_THAT(prompt_text("deepseek-v4.1", conversation), EndsWith("<｜Assistant｜><think>Hm</think>1, "));
  EXPECT_EQ(format_called("deepseek-v4.1").encode(conversation).reply_start, ReplyStart::Content);
}

TEST(ChatPrompts, ResultsFollowTheirCallsAndBrokenArgumentsAreKept) {
  const std::string text =
      prompt_text("deepseek-v4", {.messages = {{Role::User, "Q"},
                                               {Role::Assistant, "", "", {{"a", "f", R"({"x": "cu)"}, {"b", "f", ""}}},
                                               {.role = Role::Tool, .content = "B", .tool_call_id = "b"},
                                               {.role = Role::Tool, .content = "A", .tool_call_id = "a"}}});
  EXPECT_THAT(text, HasSubstr("<tool_result>A</tool_result>\n\n<tool_result>B</tool_result>"));
  EXPECT_THAT(text, HasSubstr(R"(name="arguments" string="true">{"x": "cu</)"));
}

TEST(ChatPrompts, ASchemaKeepsItsOrderAndARepeatedKeysLastValue) {
  const Tool tool{"f", "", R"({"c":1,"b":[1,-2,0.5,[],{}],"a":{"z":null,"y":"é"},"c":true})"};
  EXPECT_THAT(prompt_text("qwen3", {.messages = {{Role::User, "Q"}}, .tools = {tool}}),
              HasSubstr(R"({"c": true, "b": [1, -2, 0.5, [], {}], "a": {"z": null, "y": "é"}})"));
}

TEST(ChatPrompts, BadRequestsAreRefused) {
  const ChatFormat format = format_called("deepseek-v4.1");
  const std::vector<Message> question = {{Role::User, "Q"}};
  EXPECT_ERROR(format.encode({}), "no messages");
  EXPECT_ERROR(format.encode({.messages = question, .effort = "101"}), "from 1 to 100");
  EXPECT_ERROR(format.encode({.messages = question, .continue_last = true}), "can be continued");
  EXPECT_ERROR(format.encode({.messages = question, .tools = {{"f", "", "{"}}}), "the schema of the tool f");
  EXPECT_ERROR(format.encode({.messages = question, .tools = {{"f", "", std::string(100000, '[')}}}), "nested");
  EXPECT_ERROR(format_called("alpaca"), "choose one of deepseek-v3,");
  Metadata unknown;
  unknown.set_string("tokenizer.chat_template", "{{ m.role }}: {{ m.content }}");
  EXPECT_FALSE(ChatFormat::choose(unknown, marker_tokenizer()));
}

// What the model would have to write for `reply` to be its message.
std::string written(const std::string& name, const Message& reply) {
  const std::string text =
      prompt_text(name, {.messages = {{Role::User, "Q"}, reply, {Role::User, "Z"}}, .thinking = false});
  const size_t begin = text.find(reply.content.empty() ? "{\"name" : reply.content);
  return text.substr(
      begin,
      std::min({text.find("<｜end▁of", begin), text.find("<|im_end", begin), text.find("<|eot", begin)}) - begin);
}

Message reply_with_calls(const std::string& name) {
  return {Role::Assistant,
          name == "llama3" ? "" : "Checking.",
          "",
          {{"", "write", R"({"text": "a < \"é\" }\n\\", "n": [1, {"k": null}]})"}, {"", "now", "{}"}}};
}

TEST(ChatOutput, ReadsWhatEachFormatWrites) {
  for (const std::string& name : ChatFormat::names()) {
    const Message reply = reply_with_calls(name);
    OutputParser parser = format_called(name).parser({.has_tools = true});
    Message message{.role = Role::Assistant};
    for (const Token token : marker_tokenizer().encode(written(name, reply), true)) {
      for (const OutputEvent& event : parser.push(marker_tokenizer().piece(token))) append_event(message, event);
    }
    EXPECT_TRUE(parser.finish().empty()) << name;
    EXPECT_EQ(message, reply) << name;
  }
}

TEST(ChatOutput, ACutOffReplyLeaksNoMarkupAndFinishesNoCall) {
  for (const std::string& name : ChatFormat::names()) {
    if (name == "llama3") continue;  // its calls have no markup
    const Message whole = reply_with_calls(name);
    const std::string text = written(name, whole);
    for (size_t length = whole.content.size(); length < text.size(); ++length) {
      const Message message = parsed(name, text.substr(0, length));
      SCOPED_TRACE(text.substr(0, length));
      ASSERT_TRUE(message.content.starts_with(whole.content));
      for (const char* markup : {"DSML", "tool_", "tool▁", "invoke", "name", "function", "`", "{"}) {
        ASSERT_THAT(message.content, Not(HasSubstr(markup)));
      }
      if (!message.tool_calls.empty() && message.tool_calls[0].arguments.ends_with("]}")) {
        ASSERT_EQ(message.tool_calls[0], whole.tool_calls[0]);
      }
    }
  }
}

Message answer(std::string content, std::vector<ToolCall> calls = {}, std::string reasoning = "") {
  return {Role::Assistant, std::move(content), std::move(reasoning), std::move(calls)};
}

TEST(ChatOutput, MakesTheBestOfMalformedCalls) {
  EXPECT_EQ(parsed("qwen3", "<tool_call>\n{\"arguments\":{\"a\":1},\"name\":\"f\"}\n</tool_call> Done."),
            answer(" Done.", {{"", "f", R"({"a": 1})"}}));
  EXPECT_EQ(parsed("qwen3", "<tool_call>{\"name\":\"f\",\"arguments\":{\"a\":\"</tool_call>\"}}</tool_call>"),
            answer("", {{"", "f", R"({"a":"</tool_call>"})"}}));
  EXPECT_EQ(parsed("qwen3", "<tool_call>\nI would rather not.\n</tool_call>"), answer("I would rather not."));
  EXPECT_EQ(parsed("deepseek-r1", "<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n{}<｜tool▁call▁end｜>"),
            answer("", {{"", "f", "{}"}}));
  EXPECT_EQ(parsed("deepseek-v3.1", "<｜tool▁call▁begin｜>f<｜tool▁sep｜>oops<｜tool▁call▁end｜>"), answer("f oops"));
  EXPECT_EQ(
      parsed("deepseek-v4",
             "Hm\n\n<｜DSML｜ calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜ parameter name=\"a>b\" string=\"false\">"
             "two words</｜DSML｜parameter>\n</｜DSML｜function_calls>",
             ReplyStart::Reasoning),
      answer("", {{"", "f", R"({"a>b": "two words"})"}}, "Hm"));
  EXPECT_EQ(parsed("deepseek-v4", "<｜DSML｜parameter name=\"a\" string=\"true\">stray</｜DSML｜parameter>"),
            answer("astray"));
  EXPECT_EQ(parsed("deepseek-v4", "<｜DSML｜invoke name=\"rm\">\n<｜DSML｜parameter name=\"a\" string=\"true\">/tmp"),
            answer("", {{"", "rm", R"({"a": "/tmp)"}}));
}

TEST(ChatOutput, WhatIsTooLargeForANameOrForJsonIsText) {
  const std::string head = R"({"name": ")" + std::string(2000, 'a') + R"(", "parameters": {}})";
  EXPECT_EQ(parsed("llama3", head), answer(head));
  std::string keys = "{";
  for (int key = 0; key <= 1024; ++key) keys += (key == 0 ? "\"" : ", \"") + std::to_string(key) + "\": 0";
  const Message message =
      parsed("deepseek-v4", "<｜DSML｜invoke name=\"f\"><｜DSML｜parameter name=\"a\" string=\"false\">" + keys +
                                "}</｜DSML｜parameter>");
  EXPECT_THAT(message.tool_calls.at(0).arguments, testing::StartsWith(R"({"a": "{\"0\": 0)"));
}

TEST(ChatOutput, TextThatOnlyResemblesMarkupIsKept) {
  for (const std::string& name : ChatFormat::names()) {
    for (const char* text : {"a\n\n", " a <", "a <｜", "<thing> <think>", R"({"name": "Bob", "age": 3})", "{"}) {
      EXPECT_EQ(parsed(name, text), answer(text)) << name;
    }
    EXPECT_EQ(parsed(name, "cut off\n", ReplyStart::Reasoning), answer("", {}, "cut off\n")) << name;
  }
}

// Replies of shuffled markup, broken bytes, and a letter that no markup has.
TEST(ChatOutput, SplittingChangesNothingAndNoTextIsLost) {
  std::mt19937 random(5);
  for (const std::string& name : ChatFormat::names()) {
    const ChatFormat format = format_called(name);
    const CallSyntax& syntax = format.call_syntax();
    std::vector<std::string> parts = {"Ж",
                                      "Ж",
                                      "Ж",
                                      "\n",
                                      " ",
                                      "<",
                                      "{",
                                      "}",
                                      "\\",
                                      "\xE2\x82",
                                      "\xFF",
                                      "<think>",
                                      "</think>",
                                      "{\"a\": \"Ж\"}",
                                      syntax.calls_begin,
                                      syntax.call_begin,
                                      syntax.before_arguments,
                                      syntax.call_end,
                                      syntax.calls_end,
                                      syntax.call_begin + "Ж" + syntax.before_arguments};
    if (const auto& parameter = syntax.parameter) {
      parts.insert(parts.end(), {parameter->begin + "Ж" + parameter->before_string,
                                 parameter->begin + "Ж" + parameter->before_json, parameter->end});
    }
    for (int round = 0; round < 1000; ++round) {
      std::string reply;
      for (auto count = random() % 12; count > 0; --count) reply += parts[random() % parts.size()];
      SCOPED_TRACE(testing::Message() << name << ": " << reply);
      const ChatPrompt prompt{.reply_start = static_cast<ReplyStart>(round % 3), .has_tools = true};
      std::vector<std::string_view> pieces;
      for (size_t at = 0; at < reply.size(); at += pieces.back().size()) {
        pieces.push_back(std::string_view(reply).substr(at, 1 + random() % 7));
      }
      const std::vector<OutputEvent> events = events_of(format.parser(prompt), pieces);
      const Message message = message_of(events);
      ASSERT_EQ(message, message_of(events_of(format.parser(prompt), {reply})));
      int64_t letters = 0;
      for (const OutputEvent& event : events) {
        ASSERT_FALSE(event.text.empty());
        ASSERT_EQ(valid_utf8_length(event.text), event.text.size());
        letters += std::ranges::count(event.text, '\xD0');
      }
      ASSERT_EQ(letters, std::ranges::count(reply, '\xD0')) << message;
      for (const char* markup : {"｜DSML｜", "<｜tool", "tool_call>"})
        ASSERT_THAT(message.content, Not(HasSubstr(markup)));
    }
  }
}

}  // namespace
}  // namespace lockstep::test
