#include "text/splitter.h"

#include <gtest/gtest.h>

#include "small_vocabulary.h"
#include "text/pre_tokenizers.h"

namespace lockstep::test {
namespace {

Strings words_of(std::string_view pre, std::string_view text) {
  Strings words;
  Splitter(find_pre_tokenizer(pre).patterns).split(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

TEST(Splitter, EachFamilyCutsInItsOwnWay) {
  EXPECT_EQ(words_of("joyai-llm", "a  1234  中文  b.cé"),
            (Strings{"a", "  ", "123", "4", "  ", "中文", " ", " b", ".c", "é"}));
  EXPECT_EQ(words_of("deepseek-llm", "a b!\n  12  "), (Strings{"a", " b", "!", "\n", "  ", "12", "  "}));
  EXPECT_EQ(words_of("llama-bpe", "I'Mm 1234!\n"), (Strings{"I", "'M", "m", " ", "123", "4", "!\n"}));
  EXPECT_EQ(words_of("qwen2", "I'Mm 12!\n"), (Strings{"I", "'M", "m", " ", "1", "2", "!\n"}));
  EXPECT_EQ(words_of("gpt-2", "I'M  12!\n"), (Strings{"I", "'", "M", " ", " 12", "!", "\n"}));
  EXPECT_EQ(words_of("smollm", "I'm  12"), (Strings{"I", "'m", "  ", "1", "2"}));
  EXPECT_EQ(words_of("kimi-k2", "中文。aBc's中あ"), (Strings{"中文", "。a", "Bc's", "中", "あ"}));
}

TEST(Splitter, SpacesAreUnicodeWhiteSpace) {
  for (const char32_t space : {0x0B, 0x85, 0xA0, 0x2028, 0x3000}) {
    EXPECT_EQ(words_of("gpt-2", "!" + utf8_of(space) + "!").size(), 3u) << uint32_t{space};
  }
  for (const char32_t other : {0x1C, 0x1F, 0x180E, 0x200B, 0xFEFF}) {
    EXPECT_EQ(words_of("gpt-2", "!" + utf8_of(other) + "!").size(), 1u) << uint32_t{other};
  }
}

TEST(Splitter, BadBytesStandAlone) {
  EXPECT_EQ(words_of("qwen2", "hi\xFFyou\xE4\xB8"), (Strings{"hi", "\xFF", "you", "\xE4\xB8"}));
}

// Quadratic backtracking would run into PCRE2's match limit, or for hours.
TEST(Splitter, MegabyteRunsMeetNoLimit) {
  for (const std::string_view run : {"a", "A", " ", "\n", " \n", "7", "中", "\u3000", "!", "\x01"}) {
    const std::string text = repeated(run, (1 << 20) / run.size()) + "あ";
    for (const char* pre : {"deepseek-v3", "deepseek-llm", "llama-bpe", "qwen2", "gpt-2", "smollm", "kimi-k2"}) {
      size_t covered = 0;
      Splitter(find_pre_tokenizer(pre).patterns).split(text, [&](std::string_view word) { covered += word.size(); });
      EXPECT_EQ(covered, text.size()) << pre << " on " << run;
    }
  }
}

}  // namespace
}  // namespace lockstep::test
