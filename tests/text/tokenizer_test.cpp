#include "text/tokenizer.h"

#include <cmath>
#include <future>
#include <random>

#include "small_vocabulary.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

using Tokens = std::vector<Token>;

TEST(BytePairs, LowestRankGoesFirstAndLeftmostOnATie) {
  auto vocabulary = SmallVocabulary::byte_level();
  vocabulary.merge("b", "c");
  vocabulary.merge("a", "b");
  vocabulary.merge("a", "a");
  vocabulary.merge("Ġ", "aa");
  EXPECT_EQ(pieces_of(vocabulary.tokenizer(), "abc aaa ab"), (Strings{"a", "bc", " aa", "a", " ", "ab"}));
}

Strings merged_by_definition(std::string_view word, const Strings& merges) {
  Strings parts;
  for (const char letter : word) parts.emplace_back(1, letter);
  while (true) {
    auto best = merges.end();
    size_t at = 0;
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto merge = std::find(merges.begin(), best, parts[i] + " " + parts[i + 1]);
      if (merge != best) std::tie(best, at) = std::pair(merge, i);
    }
    if (best == merges.end()) return parts;
    parts[at] += parts[at + 1];
    parts.erase(parts.begin() + at + 1);
  }
}

TEST(BytePairs, RandomMergesGiveWhatTheDefinitionGives) {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    auto vocabulary = SmallVocabulary::byte_level();
    Strings parts = {"a", "b", "c"};
    for (int i = 0; i < 20; ++i) {
      const std::string left = parts[random() % parts.size()];
      const std::string right = parts[random() % parts.size()];
      vocabulary.merge(left, right);
      if ((left + right).size() < 4) parts.push_back(left + right);
    }
    std::ranges::shuffle(vocabulary.merges, random);
    const Tokenizer tokenizer = vocabulary.tokenizer();
    for (int i = 0; i < 100; ++i) {
      std::string word(1 + random() % (i % 2 == 0 ? 4 : 40), ' ');
      for (char& letter : word) letter = static_cast<char>('a' + random() % 3);
      ASSERT_EQ(pieces_of(tokenizer, word), merged_by_definition(word, vocabulary.merges)) << word;
    }
  }
}

TEST(BytePairs, Llama3TakesAWholeWordThatTheMergesCannotMake) {
  auto vocabulary = SmallVocabulary::byte_level("qwen2");
  vocabulary.add("ab");
  EXPECT_EQ(pieces_of(vocabulary.tokenizer(), "ab\nab"), (Strings{"a", "b", "\n", "a", "b"}));
  vocabulary.pre = "llama-bpe";
  EXPECT_EQ(pieces_of(vocabulary.tokenizer(), "ab\nabc"), (Strings{"ab", "\n", "a", "b", "c"}));
}

TEST(BytePairs, KimiWithoutMergesRanksById) {
  auto vocabulary = SmallVocabulary::byte_level("kimi-k2");
  for (const char* text : {"bc", "ab", "bcd"}) vocabulary.add(text);
  Metadata metadata = vocabulary.metadata();
  metadata.erase("tokenizer.ggml.merges");
  EXPECT_EQ(pieces_of(Tokenizer(metadata), "abcd"), (Strings{"a", "bcd"}));
}

TEST(BytePairs, AnyBytesComeBackInAnyThread) {
  auto vocabulary = SmallVocabulary::byte_level();
  vocabulary.merge("a", "a");
  const Strings fragments = {std::string(1, '\0'), "a",    " ",    "\n",          "7", "中",
                             "\xE4\xB8",           "\xFF", "\x80", "\xED\xA0\x80"};
  for (const char* pre : {"deepseek-v3", "deepseek-llm", "llama-bpe", "qwen2", "gpt-2", "smollm", "kimi-k2"}) {
    vocabulary.pre = pre;
    const Tokenizer tokenizer = vocabulary.tokenizer();
    const auto round_trips = [&](unsigned seed) {
      std::mt19937 random(seed);
      for (int round = 0; round < 200; ++round) {
        std::string text;
        for (int i = 0; i < 12; ++i) text += fragments[random() % fragments.size()];
        ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, true)), text) << pre;
      }
    };
    const auto other_thread = std::async(std::launch::async, round_trips, 1);
    round_trips(2);
    other_thread.wait();
  }
}

TEST(BytePairs, AMegabyteWordIsMerged) {
  auto vocabulary = SmallVocabulary::byte_level();
  vocabulary.merge("a", "a");
  vocabulary.merge("aa", "aa");
  EXPECT_TRUE(vocabulary.tokenizer().encode(std::string(1 << 20, 'a'), false) == Tokens(1 << 18, 257));
}

TEST(SentencePiece, HighestScoreGoesFirstAndLeftmostOnATie) {
  auto vocabulary = SmallVocabulary::sentence_piece();
  for (const char* text : {"a", "b", "c"}) vocabulary.add(text);
  vocabulary.add("ab", TokenType::Normal, -2);
  vocabulary.add("bc", TokenType::Normal, -1);
  vocabulary.add("aa", TokenType::Normal, 1);
  vocabulary.add("▁a", TokenType::Normal, -3);
  EXPECT_EQ(pieces_of(vocabulary.tokenizer(), "abc aaa"), (Strings{" a", "bc", " ", "aa", "a"}));
}

TEST(SentencePiece, OtherCharactersBecomeBytes) {
  Metadata metadata = SmallVocabulary::sentence_piece().metadata();
  EXPECT_EQ(Tokenizer(metadata).encode("", false), Tokens{});
  EXPECT_EQ(Tokenizer(metadata).encode({"é\0\xFF", 4}, false), (Tokens{256, 0xC3, 0xA9, 0, 0xFF}));
  metadata.set_boolean("tokenizer.ggml.add_space_prefix", false);
  EXPECT_EQ(Tokenizer(metadata).encode("\n", false), Tokens{10});
}

TEST(AddedTokens, LeftmostThenLongestAndControlOnlyOnRequest) {
  auto vocabulary = SmallVocabulary::byte_level();
  vocabulary.add("<a>", TokenType::UserDefined);
  vocabulary.add("<a>b", TokenType::Control);
  vocabulary.add(">bcde", TokenType::UserDefined);
  vocabulary.add("", TokenType::Control);
  const Token unused = vocabulary.add("cd", TokenType::Unused);
  const Tokenizer tokenizer = vocabulary.tokenizer();
  EXPECT_EQ(pieces_of(tokenizer, "< <a>bcde<a", true), (Strings{"<", " ", "<a>b", "c", "d", "e", "<", "a"}));
  EXPECT_EQ(pieces_of(tokenizer, "<a>b", false), (Strings{"<a>", "b"}));
  EXPECT_EQ(tokenizer.piece(unused), "");
  EXPECT_EQ(tokenizer.find("<a>b"), 257);
  EXPECT_EQ(tokenizer.find(" "), ' ');
  EXPECT_EQ(tokenizer.find("<a>c"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_control(257));
  EXPECT_FALSE(tokenizer.is_control(256));
}

TEST(AddedTokens, NoMergeMakesAControlToken) {
  auto vocabulary = SmallVocabulary::byte_level("llama-bpe");
  vocabulary.add("ab", TokenType::Control);
  vocabulary.merge("a", "b");
  EXPECT_EQ(vocabulary.tokenizer().encode("ab", false), (Tokens{'a', 'b'}));
}

TEST(Tokenizer, APromptGetsOneBosIfTheFileAsks) {
  auto vocabulary = SmallVocabulary::byte_level();
  const Token bos = vocabulary.add("<s>", TokenType::Control);
  Metadata metadata = vocabulary.metadata();
  metadata.set_integer("tokenizer.ggml.bos_token_id", bos);
  EXPECT_EQ(Tokenizer(metadata).encode_prompt("a"), Tokens{'a'});
  metadata.set_string("tokenizer.ggml.pre", "llama3");
  EXPECT_EQ(Tokenizer(metadata).encode_prompt(""), Tokens{bos});
  EXPECT_EQ(Tokenizer(metadata).encode_prompt("a"), (Tokens{bos, 'a'}));
  EXPECT_EQ(Tokenizer(metadata).encode_prompt("<s>a"), (Tokens{bos, 'a'}));
  metadata.set_boolean("tokenizer.ggml.add_bos_token", false);
  EXPECT_EQ(Tokenizer(metadata).encode_prompt("a"), Tokens{'a'});
}

TEST(Tokenizer, KeysAndAddedMarkersEndGeneration) {
  auto vocabulary = SmallVocabulary::byte_level();
  const Token marker = vocabulary.add("<|im_end|>", TokenType::Control);
  const Token ordinary = vocabulary.add("[EOS]");
  Metadata metadata = vocabulary.metadata();
  metadata.set_integer("tokenizer.ggml.eos_token_id", 1);
  metadata.set_integer("tokenizer.ggml.eot_token_id", 2);
  metadata.set_integer("tokenizer.ggml.eom_token_id", 3);
  const Tokenizer tokenizer(metadata);
  for (const Token token : {1, 2, 3, marker}) EXPECT_TRUE(tokenizer.ends_generation(token));
  for (const Token token : {0, ordinary}) EXPECT_FALSE(tokenizer.ends_generation(token));
}

TEST(Tokenizer, AMissingByteIsAnErrorWhereATextNeedsIt) {
  for (auto vocabulary : {SmallVocabulary::byte_level(), SmallVocabulary::sentence_piece()}) {
    vocabulary.types[4] = static_cast<int64_t>(TokenType::Unused);
    EXPECT_EQ(vocabulary.tokenizer().encode("a", false).back(), 'a');
    EXPECT_ERROR(vocabulary.tokenizer().encode("a\x04", false), "no token for the byte 0x04");
  }
}

TEST(Tokenizer, IdsOutOfRangeAreRefused) {
  const auto vocabulary = SmallVocabulary::byte_level();
  EXPECT_ERROR(vocabulary.tokenizer().piece(256), "token id 256");
  EXPECT_ERROR(vocabulary.tokenizer().is_control(-1), "token id -1");
  for (const char* key : {"tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"}) {
    Metadata metadata = vocabulary.metadata();
    metadata.set_integer(key, 256);
    EXPECT_ERROR(Tokenizer{metadata}, key);
  }
  Metadata metadata = vocabulary.metadata();
  metadata.set_boolean("tokenizer.ggml.add_bos_token", true);
  EXPECT_ERROR(Tokenizer{metadata}, "bos_token_id is missing");
}

TEST(Tokenizer, BrokenVocabulariesAreRefused) {
  const auto expect_refusal = [](SmallVocabulary vocabulary, void (*damage)(SmallVocabulary&), const char* message) {
    damage(vocabulary);
    EXPECT_ERROR(vocabulary.tokenizer(), message);
  };
  const auto pairs = SmallVocabulary::byte_level();
  expect_refusal(pairs, [](auto& v) { v.model = "bert"; }, "'bert'");
  expect_refusal(pairs, [](auto& v) { v.model = "none"; }, "no tokenizer");
  expect_refusal(pairs, [](auto& v) { v.pre = "falcon"; }, "'falcon'");
  expect_refusal(pairs, [](auto& v) { v.tokens.clear(); }, "tokens is empty");
  expect_refusal(pairs, [](auto& v) { v.types.pop_back(); }, "255 entries for 256 tokens");
  expect_refusal(pairs, [](auto& v) { v.types[3] = 257; }, "unknown type 257");
  expect_refusal(pairs, [](auto& v) { v.add(std::string(5000, 'a')); }, "5000 bytes");
  expect_refusal(pairs, [](auto& v) { v.merges = {"ab"}; }, "not two tokens");
  expect_refusal(pairs, [](auto& v) { v.merges = {"a b"}; }, "missing token \"ab\"");
  expect_refusal(pairs, [](auto& v) { v.merges = {"a "}; }, "missing token \"\"");
  expect_refusal(pairs, [](auto& v) { v.merges = {"a \xC4"}; }, "missing token");
  const auto pieces = SmallVocabulary::sentence_piece();
  expect_refusal(pieces, [](auto& v) { v.scores.pop_back(); }, "256 entries for 257 tokens");
  expect_refusal(pieces, [](auto& v) { v.scores[9] = std::nan(""); }, "token 9 is not a number");
  expect_refusal(pieces, [](auto& v) { v.tokens[9] = "<0x9G>"; }, "byte token 9");
}

}  // namespace
}  // namespace lockstep::test
