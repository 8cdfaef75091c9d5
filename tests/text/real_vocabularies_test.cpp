#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/file_io.h"
#include "format/gguf.h"
#include "small_vocabulary.h"
#include "support/files.h"
#include "text/splitter.h"

namespace lockstep::test {
namespace {

class RealVocabularies : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << "other people's vocabularies are not at " << folder_;
  }

  Tokenizer load(const std::string& name) const { return Tokenizer(Gguf(folder_ / name).metadata()); }
  std::string read(const std::string& name) const { return read_file(folder_ / name); }

 private:
  std::filesystem::path folder_ = shared_data("vectors/tokenizers");
};

TEST_F(RealVocabularies, DeepSeekAgreesWithHuggingFace) {
  const Tokenizer r1 = load("vocab-deepseek-r1.gguf");
  const Tokenizer v41 = load("vocab-deepseek-v4.1.gguf");
  std::istringstream lines(read("cases.jsonl"));
  int cases = 0;
  for (std::string line; std::getline(lines, line); ++cases) {
    const auto entry = nlohmann::json::parse(line);
    const auto text = entry.at("text").get<std::string>();
    const auto ids = entry.at("ids").get<std::vector<Token>>();
    const auto ids_v41 = entry.value("ids_v41", ids);
    EXPECT_EQ(r1.encode(text, true), ids) << line;
    EXPECT_EQ(v41.encode(text, true), ids_v41) << line;
    EXPECT_EQ(r1.decode(ids), text);
    EXPECT_EQ(v41.decode(ids_v41), text);
  }
  EXPECT_EQ(cases, 162);
  EXPECT_EQ(r1.find("<think>"), 128798);
  EXPECT_EQ(v41.find("<think>"), 128821);
  EXPECT_EQ(r1.encode_prompt("a"), (std::vector<Token>{0, 67}));
  EXPECT_EQ(v41.encode_prompt("a"), std::vector<Token>{67});
  for (Token token = 0; token < r1.size(); ++token) ASSERT_EQ(r1.ends_generation(token), token == 1);
}

TEST_F(RealVocabularies, OthersAgreeWithLlamaCpp) {
  constexpr std::string_view kEnd = "\n__ggml_vocab_test__\n";
  for (const std::string name : {"deepseek-llm", "gpt-2", "llama-spm"}) {
    const std::string file = "ggml-vocab-" + name + ".gguf";
    const Tokenizer tokenizer = load(file);
    const std::string texts = read(file + ".inp");
    std::istringstream lines(read(file + ".out"));
    size_t start = 0;
    int cases = 0;
    for (std::string line; std::getline(lines, line); ++cases) {
      const std::string text = texts.substr(start, texts.find(kEnd, start) - start);
      start += text.size() + kEnd.size();
      std::istringstream numbers(line);
      const std::vector<Token> ids(std::istream_iterator<Token>{numbers}, {});
      EXPECT_EQ(tokenizer.encode(text, false), ids) << name << ": " << text;
      EXPECT_EQ(tokenizer.decode(ids), name == "llama-spm" && !text.empty() ? " " + text : text);
    }
    EXPECT_EQ(cases, 46);
  }
}

// The Unicode tables are PCRE2's, so another version of it can move a word boundary.
TEST_F(RealVocabularies, CharacterClassesAgreeWithHuggingFace) {
  const auto classes = nlohmann::json::parse(read("unicode-classes.json"));
  for (const std::string name : {"L", "M", "N", "P", "S", "Lu", "Lt", "Ll", "Han", "space"}) {
    std::vector<bool> expected(0x110000);
    for (const auto& range : classes.at(name)) {
      std::fill(expected.begin() + range[0].get<int>(), expected.begin() + range[1].get<int>() + 1, true);
    }
    std::string members;
    std::string others;
    for (char32_t code_point = 0; code_point < expected.size(); ++code_point) {
      if (code_point < 0xD800 || code_point > 0xDFFF) (expected[code_point] ? members : others) += utf8_of(code_point);
    }
    const std::string pattern = (name == "space" ? "\\s" : name == "Han" ? "\\p{sc:Han}" : "\\p{" + name + "}") + "+";
    std::vector<size_t> lengths;
    Splitter(std::vector<std::string_view>{pattern}).split(members + others, [&](std::string_view word) {
      lengths.push_back(word.size());
    });
    EXPECT_EQ(lengths, (std::vector{members.size(), others.size()})) << name;
  }
}

}  // namespace
}  // namespace lockstep::test
