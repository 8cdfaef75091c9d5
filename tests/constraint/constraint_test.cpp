#include "constraint/constraint.h"

#include <gtest/gtest.h>

#include <random>

#include "support/errors.h"
#include "text/small_vocabulary.h"
#include "validator.h"

namespace lockstep::test {
namespace {

using Random = std::mt19937;

// Every byte, tokens that straddle the borders in JSON and in markup, and the markers as tokens of `marker_type`.
SmallVocabulary vocabulary_with(std::optional<TokenType> marker_type) {
  SmallVocabulary vocabulary = SmallVocabulary::sentence_piece();
  for (const char* piece : {"{\"",     "\":",    "\",",        "\"}",  "\"]",  "},",        "]}", "\"\"", "\\\"", "\\u",
                            "\\ud83d", "d8",     "name",       "a",    "ab",   "abcdefgh",  "é",  "日本", "😀",   "12",
                            ".5",      "e9",     "true",       "null", "\n\n", "▁▁▁▁",      "</", "\">",  ">\n",  "｜",
                            "DSML｜",  "think>", "tool_call>", "<｜",  "tool", "parameter>"}) {
    vocabulary.add(piece);
  }
  for (const char* marker :
       {"<think>", "</think>", "｜DSML｜", "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>",
        "<｜tool▁call▁end｜>", "<｜tool▁sep｜>", "<tool_call>", "</tool_call>"}) {
    if (marker_type) vocabulary.add(marker, *marker_type);
  }
  for (const char* control : {"<｜Assistant｜>", "<|im_start|>", "<|start_header_id|>", "<|im_end|>"}) {
    vocabulary.add(control, TokenType::Control);
  }
  return vocabulary;
}

class Vocabulary {
 public:
  explicit Vocabulary(std::optional<TokenType> marker_type = TokenType::UserDefined)
      : metadata(vocabulary_with(marker_type).metadata()), tokenizer(metadata), masks(tokenizer) {}

  std::unique_ptr<TokenMask> json(std::string_view schema, ReplyStart start = ReplyStart::Content) const {
    return json_mask(masks, schema, start);
  }

  std::vector<Token> allowed(TokenMask& mask) const {
    constexpr int kPadding = 3;
    std::vector<float> logits(tokenizer.size() + kPadding, 0.5F);
    mask.apply(logits);
    std::vector<Token> tokens;
    for (Token token = 0; token < std::ssize(logits); ++token) {
      if (logits[token] == 0.5F) tokens.push_back(token);
    }
    return tokens;
  }

  // Draws allowed tokens, with a growing liking for those that close something, until the mask lets the reply end.
  std::string walk(TokenMask& mask, Random& random) const {
    std::string text;
    for (int step = 0; step < 20'000; ++step) {
      const std::vector<Token> tokens = allowed(mask);
      if (tokens.empty()) break;
      std::vector<double> weights;
      weights.reserve(tokens.size());
      for (const Token token : tokens) {
        const std::string_view piece = tokenizer.piece(token);
        const bool closes = piece == "\"" || piece == "]" || piece == "}" || piece.starts_with("</") ||
                            piece == "｜DSML｜" || piece == "DSML｜" || piece == "think>";
        weights.push_back(closes ? 5 + step : piece.size() > 1 || piece == "," ? 10 : 1);
      }
      const Token token = tokens[std::discrete_distribution<>(weights.begin(), weights.end())(random)];
      if (tokenizer.ends_generation(token)) return text;
      mask.accept(token);
      text += tokenizer.piece(token);
    }
    ADD_FAILURE() << "no way to the end after " << text.substr(0, 1000);
    return text;
  }

  // Cuts the text into tokens at random. Every way must get the same verdict.
  bool accepts(TokenMask& mask, std::string_view text, Random& random) const {
    while (!text.empty()) {
      std::vector<Token> fitting;
      for (Token token = 0; token < tokenizer.size(); ++token) {
        if (text.starts_with(tokenizer.piece(token))) fitting.push_back(token);
      }
      const Token token = fitting[random() % fitting.size()];
      if (!std::ranges::contains(allowed(mask), token)) return false;
      mask.accept(token);
      text.remove_prefix(tokenizer.piece(token).size());
    }
    return std::ranges::count(allowed(mask), tokenizer.find("<|im_end|>")) == 1;
  }

  Metadata metadata;
  Tokenizer tokenizer;
  MaskVocabulary masks;
};

struct SchemaCase {
  std::string schema;
  Strings accepted;
  Strings refused;
};

const SchemaCase kSchemaCases[] = {
    {std::string(kAnyObjectSchema),
     {"{}", R"({"a": [1, -0.5e-7, true, null, {"é日本😀": "\"\\\n\u00e9\ud83d\ude00 <b>｜"}]})",
      "{\n  \"a\": [\n    1\n  ]\n}"},
     {"[]", "{", "{} ", R"({"a": 01})", R"({"a": 1,})", R"({"a": 1e999})", R"({"\ud83d": 1})", R"({"\ude00": 1})",
      "{\"\n\": 1}", "{\"\xC0\x80\": 1}", "{\"\xED\xA0\x80\": 1}", "{\"\xF4\x90\x80\x80\": 1}", "{\"\xE6\": 1}",
      "{\n\n}", "{\n" + std::string(41, ' ') + "}", R"({"<tool_call>": 1})", R"({"｜DSML｜": 1})"}},
    {"true", {"1", "\"\"", "[[]]"}, {"", "nul"}},
    {R"({"type": ["string", "null"], "minLength": 2, "maxLength": 4, "format": "x", "title": "t", "x-y": 1})",
     {"null", R"("ab")", R"("日本😀\n")", R"("\ud83d\ude00abc")"},
     {R"("a")", R"("😀")", R"("abcdefgh")", "1"}},
    {R"({"anyOf": [{"type": "string", "maxLength": 1}, {"const": "abcdefgh"}]})",
     {R"("a")", R"("abcdefgh")"},
     {R"("ab")"}},
    {R"({"type": "object", "properties": {"a": {"type": "integer"}, "ab": {"type": "boolean"},
         "c\"": {"const": [1, 2]}}, "required": ["ab"]})",
     {R"({"ab":true})", R"({"a": -3, "ab": false, "c\"": [1,2]})"},
     {"{}", R"({"a": 1})", R"({"a": 1.5, "ab": true})", R"({"ab": true, "z": 1})"}},
    {R"({"properties": {"a": {"type": "null"}, "é": {"type": "null"}}, "additionalProperties": {"type": "integer"}})",
     {R"({"a": null, "ab": 1, "": 2, "è": 3, "ê": 4})"},
     {R"({"a": 1})", R"({"é": 1})", R"({"\u0061": 1})", R"({"b": null})"}},
    {R"({"type": "array", "prefixItems": [{"const": 1}, {"type": "string"}], "items": {"type": "null"},
         "minItems": 1, "maxItems": 3})",
     {"[1]", R"([1, "a", null])"},
     {"[]", "[1, null]", R"([1, "a", null, null])"}},
    {R"({"type": "array", "items": {"enum": [1, 12, "a", "ab", null]}, "minItems": 3})",
     {R"([1,12,"ab",null])"},
     {"[1,1]", "[1,1,2]"}},
    {R"({"type": "array", "maxItems": 0})", {"[]"}, {"[1]"}},
    {R"({"type": "string", "enum": ["a", "abc", 1], "maxLength": 2, "nullable": true})",
     {R"("a")", "null"},
     {R"("abc")", "1"}},
    {R"({"type": "number", "exclusiveMinimum": -0.1, "exclusiveMaximum": 2.25})",
     {"0", "-0.09", "1", "2", "2.0", "2.2", "2.249999999"},
     {"-0.1", "2.25", "2.3", "3", "-1", "2."}},
    {R"({"type": "number", "minimum": 0.1, "maximum": 0.3})", {"0.1", "0.25", "0.30"}, {"0", "0.09", "0.31"}},
    {R"({"type": "integer", "exclusiveMinimum": 9007199254740992})",
     {"9007199254740993", "9223372036854775807"},
     {"9007199254740992"}},
    {R"({"$ref": "#/$defs/tree", "$defs": {"tree": {"type": "object", "required": ["next"], "properties": {
         "children": {"type": "array", "items": {"$ref": "#"}, "maxItems": 1},
         "next": {"$ref": "#/$defs/tree", "nullable": true}}}}})",
     {R"({"children": [{"next": {"next": null}}], "next": null})"},
     {"null", R"({"next": {}})"}},
    {R"({"oneOf": [{"type": "string"}, {"properties": {"kind": {"const": "a"}, "n": {"type": "integer"}},
         "type": "object", "required": ["kind"]},
                   {"properties": {"kind": {"enum": ["b", "c"]}}, "type": "object", "required": ["kind"]}]})",
     {R"("x")", R"({"kind": "a", "n": 1})", R"({"kind": "c"})"},
     {R"({"kind": "b", "n": 1})"}},
    {R"({"allOf": [{"properties": {"a": {"type": "integer", "minimum": 1}}},
         {"properties": {"a": {"maximum": 2}, "b": {"type": "null"}}}],
         "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})",
     {R"({"a": 2})", R"({"b": null})"},
     {"{}", R"({"a": 3})", R"({"a": 0})"}},
    {R"({"type": "object", "properties": {"never": {"type": "integer", "minimum": 2, "maximum": 1}}})",
     {"{}"},
     {R"({"never": 1})"}},
};

TEST(JsonMask, RandomWalksEndInValuesThatSatisfyTheSchema) {
  const Vocabulary vocabulary;
  Random random(1);
  for (const SchemaCase& each : kSchemaCases) {
    const Json schema = Json::parse(each.schema);
    for (int walk = 0; walk < 100; ++walk) {
      const std::string text = vocabulary.walk(*vocabulary.json(each.schema), random);
      ASSERT_TRUE(Json::accept(text)) << text;
      ASSERT_TRUE(satisfies(Json::parse(text), schema, schema)) << text << " for " << each.schema;
    }
  }
}

TEST(JsonMask, JudgesDocumentsAlikeUnderAnyTokenisation) {
  const Vocabulary vocabulary;
  Random random(2);
  for (const SchemaCase& each : kSchemaCases) {
    for (int cut = 0; cut < 10; ++cut) {
      for (const std::string& text : each.accepted) {
        ASSERT_TRUE(vocabulary.accepts(*vocabulary.json(each.schema), text, random)) << text << " for " << each.schema;
      }
      for (const std::string& text : each.refused) {
        ASSERT_FALSE(vocabulary.accepts(*vocabulary.json(each.schema), text, random)) << text << " for " << each.schema;
      }
    }
  }
}

TEST(JsonMask, IntegerBoundsAreExact) {
  const Vocabulary vocabulary;
  Random random(3);
  for (int round = 0; round < 60; ++round) {
    const int low = static_cast<int>(random() % 2400) - 1200;
    const int high = low + static_cast<int>(random() % (round % 2 ? 30 : 1500));
    const std::string schema = Json{{"type", "integer"}, {"minimum", low}, {"maximum", high}}.dump();
    for (const int value : {low - 1, low, low + 1, (low + high) / 2, high - 1, high, high + 1, 0, 99, 100, -1000}) {
      EXPECT_EQ(vocabulary.accepts(*vocabulary.json(schema), std::to_string(value), random),
                low <= value && value <= high)
          << value << " for " << schema;
    }
  }
}

TEST(JsonMask, CountsThroughAStringWithMoreStatesThanItRemembers) {
  const Vocabulary vocabulary;
  Random random(4);
  const std::string schema = R"({"type": "array", "items": {"type": "string", "minLength": 900, "maxLength": 900}})";
  for (const size_t length : {899, 900, 901}) {
    EXPECT_EQ(vocabulary.accepts(*vocabulary.json(schema), "[\"" + repeated("é", length) + "\"]", random),
              length == 900);
  }
}

TEST(JsonMask, SurvivesReadingsThatDoubleAtEachLevel) {
  const Vocabulary vocabulary;
  Random random(5);
  const auto mask = vocabulary.json(R"({"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": 1},
                                                  {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}]})");
  EXPECT_TRUE(vocabulary.accepts(*mask, repeated("[", 40) + repeated("]", 40), random));
}

TEST(JsonMask, GivesUpAMaskThatWouldTakeTooLong) {
  SmallVocabulary long_tokens = vocabulary_with(TokenType::Control);
  long_tokens.add("\"" + repeated("é", 200));
  const Tokenizer tokenizer = long_tokens.tokenizer();
  Json schema;
  for (int i = 0; i < 1000; ++i) schema["anyOf"].push_back({{"type", "string"}, {"maxLength", 500 + i}});
  const auto mask = json_mask(MaskVocabulary(tokenizer), schema.dump(), ReplyStart::Content);
  std::vector<float> logits(tokenizer.size());
  EXPECT_ERROR(mask->apply(logits), "alternatives overlap");
}

TEST(JsonMask, ReasoningRunsFreeFirst) {
  const Vocabulary vocabulary;
  Random random(6);
  const auto accepts = [&](ReplyStart start, std::string_view text) {
    return vocabulary.accepts(*vocabulary.json(kAnyObjectSchema, start), text, random);
  };
  for (int cut = 0; cut < 10; ++cut) {
    EXPECT_TRUE(accepts(ReplyStart::Reasoning, "a < \"b\"\n</thin <</think>\n\n{}"));
    EXPECT_FALSE(accepts(ReplyStart::Reasoning, "{}"));
    EXPECT_FALSE(accepts(ReplyStart::Reasoning, "a</think>b</think>{}"));
    EXPECT_TRUE(accepts(ReplyStart::Undecided, "{}"));
    EXPECT_FALSE(accepts(ReplyStart::Content, "a</think>{}"));
  }
}

TEST(JsonMask, RefusesWhatItCannotEnforceByName) {
  const Vocabulary vocabulary;
  EXPECT_ERROR(vocabulary.json(R"({"properties": {"a": {"pattern": "x"}}})"), "'pattern' at #/properties/a");
  EXPECT_ERROR(vocabulary.json(R"({"uniqueItems": true})"), "'uniqueItems'");
  EXPECT_ERROR(vocabulary.json(R"({"minLength": "3"})"), "'minLength'");
  EXPECT_ERROR(vocabulary.json(R"({"type": "text"})"), "unknown type");
  EXPECT_ERROR(vocabulary.json(R"({"properties": {"a": 3}})"), "where a schema should");
  EXPECT_ERROR(vocabulary.json(R"({"$ref": "other.json"})"), "into the schema itself");
  EXPECT_ERROR(vocabulary.json(R"({"$ref": "#/$defs/a"})"), "points to nothing");
  EXPECT_ERROR(vocabulary.json(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})"), "'oneOf'");
  EXPECT_ERROR(vocabulary.json(R"({"minLength": 0.5})"), "'minLength'");
  EXPECT_ERROR(vocabulary.json("{"), "not JSON");
  EXPECT_ERROR(vocabulary.json("false"), "no value satisfies");
  EXPECT_ERROR(vocabulary.json(R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})"), "no value satisfies");
}

TEST(JsonMask, RefusesSchemasPastItsLimits) {
  const Vocabulary vocabulary;
  EXPECT_ERROR(vocabulary.json("{" + std::string(1 << 18, ' ') + "}"), "the limit is");
  EXPECT_ERROR(vocabulary.json(repeated(R"({"items":)", 10'000) + "{}" + repeated("}", 10'000)), "nested");
  EXPECT_ERROR(vocabulary.json(R"({"properties": {)" + repeated(R"("a": {},)", 1024) + R"("b": {}}})"), "1024 keys");
  EXPECT_ERROR(vocabulary.json(R"({"allOf": [)" + repeated("{},", 80'000) + "{}]}"), "combinations");
  const std::string either = R"({"anyOf": [{"minimum": 1}, {"maximum": 5}]})";
  EXPECT_ERROR(vocabulary.json(R"({"type": "null", "allOf": [)" + repeated(either + ",", 40) + "{}]}"), "combinations");
}

const ForcedTool kTools[] = {
    {"edit", R"({"type": "object", "required": ["path", "mode"], "properties": {
        "path": {"type": "string", "minLength": 1, "maxLength": 20}, "text": {"type": "string"},
        "mode": {"enum": ["a\"b", 2]},
        "lines": {"type": "array", "items": {"type": ["integer", "string"]}},
        "note": {"type": "string", "nullable": true}}})",
     true},
    {"edit_all", R"({"properties": {"a": {"type": "boolean"}}, "additionalProperties": {"type": "integer"}})"},
    {"now", ""},
};

Message parsed(const ChatFormat& format, ReplyStart start, bool has_tools, std::string_view text) {
  OutputParser parser = format.parser({.reply_start = start, .has_tools = has_tools});
  Message message;
  for (const auto& events : {parser.push(text), parser.finish()}) {
    for (const OutputEvent& event : events) append_event(message, event);
  }
  return message;
}

TEST(ToolCallMask, RandomWalksParseAsTheWantedCallsInEveryFormat) {
  Random random(7);
  for (const TokenType marker_type : {TokenType::UserDefined, TokenType::Control}) {
    const Vocabulary vocabulary(marker_type);
    for (const std::string& name : ChatFormat::names()) {
      const ChatFormat format = *ChatFormat::choose(vocabulary.metadata, vocabulary.tokenizer, name);
      for (int walk = 0; walk < 24; ++walk) {
        const auto start = static_cast<ReplyStart>(walk % 3);
        const bool named = walk % 2 == 0;
        const std::span<const ForcedTool> tools = std::span(kTools).first(named ? 1 : 3);
        const std::string text =
            vocabulary.walk(*tool_call_mask(vocabulary.masks, format.call_syntax(), tools, !named, start), random);
        SCOPED_TRACE(testing::Message() << name << ": " << text);
        const Message message = parsed(format, start, true, text);
        ASSERT_EQ(message.content.find_first_not_of('\n'), std::string::npos);
        ASSERT_TRUE(named ? message.tool_calls.size() == 1 : !message.tool_calls.empty());
        for (const ToolCall& call : message.tool_calls) {
          const auto tool = std::ranges::find(tools, call.name, &ForcedTool::name);
          ASSERT_NE(tool, tools.end());
          const Json schema = Json::parse(tool->parameters.empty() ? R"({"const": {}})" : tool->parameters);
          ASSERT_TRUE(satisfies(Json::parse(call.arguments), schema, schema)) << call.arguments;
        }
      }
    }
  }
}

TEST(JsonMask, NoParserTakesPartOfTheValueForMarkup) {
  const Vocabulary vocabulary;
  Random random(8);
  for (const std::string& name : ChatFormat::names()) {
    const ChatFormat format = *ChatFormat::choose(vocabulary.metadata, vocabulary.tokenizer, name);
    for (int walk = 0; walk < 12; ++walk) {
      const auto start = static_cast<ReplyStart>(walk % 3);
      const std::string text =
          vocabulary.walk(*vocabulary.json(R"({"type": "string", "minLength": 40})", start), random);
      const std::string content = parsed(format, start, false, text).content;
      ASSERT_TRUE(Json::accept(content) && text.ends_with(content)) << name << ": " << text;
    }
  }
}

TEST(ToolCallMask, NeverSpellsMarkupThatTheSchemaHolds) {
  const Vocabulary vocabulary;
  Random random(10);
  const ForcedTool tool{"f", R"({"properties": {"｜DSML｜": {"const": 1},
      "a": {"enum": ["</think>", "</｜DSML｜parameter>", "b"]},
      "c": {"const": {"</tool_call>": "<｜tool▁call▁end｜>"}}}, "required": ["a", "c"]})"};
  const Json schema = Json::parse(tool.parameters);
  for (const char* name : {"deepseek-v3.1", "deepseek-v4", "qwen3"}) {
    const ChatFormat format = *ChatFormat::choose(vocabulary.metadata, vocabulary.tokenizer, name);
    const auto mask_for = [&](const ForcedTool& forced) {
      return tool_call_mask(vocabulary.masks, format.call_syntax(), {&forced, 1}, false, ReplyStart::Content);
    };
    for (int walk = 0; walk < 8; ++walk) {
      const std::string text = vocabulary.walk(*mask_for(tool), random);
      const Message reply = parsed(format, ReplyStart::Content, true, text);
      ASSERT_TRUE(reply.content.empty() && reply.tool_calls.size() == 1) << text;
      EXPECT_TRUE(satisfies(Json::parse(reply.tool_calls[0].arguments), schema, schema)) << text;
    }
    EXPECT_ERROR(mask_for({"｜DSML｜"}), "cannot spell that name");
  }
}

TEST(ToolCallMask, ThatIsOptionalAllowsTextAndThenOnlyItsTools) {
  const Vocabulary vocabulary;
  const CallSyntax syntax = ChatFormat::choose(vocabulary.metadata, vocabulary.tokenizer, "deepseek-v4")->call_syntax();
  const auto accepts = [&](const std::string& text) {
    const ForcedTool tool{"f"};
    const auto mask = tool_call_mask(vocabulary.masks, syntax, {&tool, 1}, false, ReplyStart::Content, Calls::Optional);
    // Byte by byte, since encoding would put a space after each marker.
    constexpr std::string_view kMarker = "｜DSML｜";
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view piece = rest.substr(0, rest.starts_with(kMarker) ? kMarker.size() : 1);
      const std::vector<Token> allowed = vocabulary.allowed(*mask);
      const auto token =
          std::ranges::find(allowed, piece, [&](Token each) { return vocabulary.tokenizer.piece(each); });
      if (token == allowed.end()) return false;
      mask->accept(*token);
      rest.remove_prefix(piece.size());
    }
    return std::ranges::count(vocabulary.allowed(*mask), vocabulary.tokenizer.find("<|im_end|>")) == 1;
  };
  const auto call = [](const std::string& name) {
    return "\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"" + name + "\">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>";
  };
  EXPECT_TRUE(accepts("No call."));
  EXPECT_TRUE(accepts(call("f")));
  EXPECT_TRUE(accepts("I will look." + call("f")));
  EXPECT_TRUE(accepts("I will look." + call("f").substr(1)));
  EXPECT_FALSE(accepts("I will look." + call("g")));
}

TEST(ToolCallMask, BesideASchemaNeedsBothToBeSatisfiable) {
  const Vocabulary vocabulary;
  const CallSyntax syntax = ChatFormat::choose(vocabulary.metadata, vocabulary.tokenizer, "deepseek-v4")->call_syntax();
  for (const auto& [schema, tool] : {std::pair{"false", ForcedTool{"f"}}, {"true", ForcedTool{"f", "false"}}}) {
    EXPECT_ERROR(json_or_call_mask(vocabulary.masks, schema, syntax, {&tool, 1}, false, ReplyStart::Content),
                 "no value satisfies");
  }
}

TEST(ToolCallMask, LoosensWhatItCannotEnforceUnlessTheToolIsStrict) {
  const Vocabulary vocabulary(std::nullopt);
  Random random(9);
  const CallSyntax syntax =
      ChatFormat::choose(vocabulary.metadata, vocabulary.tokenizer, "deepseek-v4.1")->call_syntax();
  ForcedTool tool{
      "f",
      R"({"properties": {"a": {"type": "string", "pattern": "^x$"}, "b": {"$ref": "other.json"}}, "required": ["a"]})"};
  const auto mask = [&] { return tool_call_mask(vocabulary.masks, syntax, {&tool, 1}, false, ReplyStart::Content); };
  const auto call = [](const std::string& parameters) {
    return "\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"f\">\n" + parameters +
           "</｜DSML｜ invoke>\n</｜DSML｜ calls>";
  };
  const std::string a = "<｜DSML｜ parameter name=\"a\" string=\"true\">\"</b>\"\n｜</｜DSML｜ parameter>\n";
  const std::string b = "<｜DSML｜ parameter name=\"b\" string=\"false\">[1]</｜DSML｜ parameter>\n";
  EXPECT_TRUE(vocabulary.accepts(*mask(), call(a + b), random));
  EXPECT_FALSE(vocabulary.accepts(*mask(), call(b), random));
  tool.strict = true;
  EXPECT_ERROR(mask(), "tool 'f': 'pattern'");
  tool = {"f g"};
  EXPECT_ERROR(mask(), "cannot spell that name");
}

}  // namespace
}  // namespace lockstep::test
