#include "base/file_io.h"
#include "cli/expectations.h"
#include "support/gguf_edit.h"
#include "support/models.h"
#include "support/npy.h"

namespace lockstep::test {
namespace {

class Logits : public testing::Test {
 protected:
  Arguments command(std::string_view token_text) const {
    write_file(folder / "tokens", token_text);
    return {"logits", "-m", golden.model, "-t", "1", "--token-file", folder / "tokens", "-o", folder / "out.npy"};
  }

  Arguments command(std::span<const Token> tokens) const {
    std::string text;
    for (const Token token : tokens) text += std::to_string(token) + " ";
    return command(text);
  }

  std::vector<float> logits(const Arguments& arguments) const {
    EXPECT_THAT(run_lockstep(arguments), Succeeds());
    const NpyArray array = read_npy(folder / "out.npy");
    EXPECT_EQ(array.shape, (std::vector<int64_t>{std::ssize(array.values) / kVocabulary, kVocabulary}));
    return array.values;
  }

  std::span<const Token> first(int64_t count) const { return std::span(golden.tokens).first(count); }

  static constexpr int64_t kVocabulary = 288;
  const Golden golden{"deepseek41"};
  const TempDir folder;
  const Arguments save = {"--save-state", folder / "state"};
  const Arguments load = {"--load-state", folder / "state"};
};

TEST_F(Logits, MatchTheGoldenWithTheSameBitsUnderOtherFlags) {
  const std::vector<float> all = logits(command(golden.tokens));
  EXPECT_LT(largest_error(all, golden.logits), 0.05);
  EXPECT_TRUE(
      same_bits(logits(command(golden.tokens) + Arguments{"-b", "64", "-ub", "7", "-t", "3", "-dev", "none"}), all));
  EXPECT_TRUE(same_bits(logits(command(golden.tokens) + Arguments{"--last"}), std::span(all).last(kVocabulary)));
  EXPECT_LT(largest_error(logits(command(golden.tokens) + Arguments{"--cache-type-k=f32"}), golden.logits), 2e-4);
}

TEST_F(Logits, HaveTheSameBitsAndStatesUnderAnyPlacement) {
  const std::vector<float> all = logits(command(golden.tokens));
  logits(command(first(100)) + save);
  const std::string state = read_file(folder / "state");
  for (const Arguments& placement : {Arguments{"-dev", "sim0", "-ngl", "3", "-nkvo", "--cpu-moe"},
                                     Arguments{"-dev", "sim0,sim1,sim2", "-ts", "1,2,1", "--expert-cache", "300K"},
                                     Arguments{"-dev", "sim1,sim0", "-ot", R"(blk\.[0-9]{0,1}1\.=CPU,exps=sim0)"},
                                     Arguments{"-dev", "sim0,sim1", "--vram", "1.2M", "-c", "203"}}) {
    EXPECT_TRUE(
        same_bits(logits(command(golden.tokens) + placement + load), std::span(all).subspan(100 * kVocabulary)));
    logits(command(first(100)) + placement + save);
    EXPECT_TRUE(read_file(folder / "state") == state);
  }
}

TEST_F(Logits, ReuseTheLongestPrefixOfAState) {
  logits(command(first(100)) + save);
  std::vector<Token> diverging(golden.tokens.begin(), golden.tokens.begin() + 110);
  diverging[61] ^= 1;
  const std::vector<std::pair<std::span<const Token>, int64_t>> rows_of_texts = {
      {first(120), 20}, {first(100), 1}, {first(40), 1}, {diverging, 49}, {first(30).subspan(1), 29}};
  for (const auto& [tokens, rows] : rows_of_texts) {
    const std::vector<float> fresh = logits(command(tokens));
    EXPECT_TRUE(same_bits(logits(command(tokens) + load), std::span(fresh).last(rows * kVocabulary))) << rows;
  }
}

TEST_F(Logits, SaveTheSameBytesHoweverTheyGotThere) {
  logits(command(first(90)) + save);
  const std::string direct = read_file(folder / "state");
  logits(command(first(50)) + save + Arguments{"--last", "-ub", "3"});
  logits(command(first(90)) + load + save);
  EXPECT_EQ(read_file(folder / "state"), direct);
}

TEST_F(Logits, RefuseAForeignStateAndKeepTheirFiles) {
  logits(command(first(20)) + save);
  const std::string output = read_file(folder / "out.npy");
  const std::string state = read_file(folder / "state");
  const Arguments again = command(first(25)) + load + save;
  EXPECT_THAT(run_lockstep(again + Arguments{"-ctk", "q8_0"}), ExitsWith(1, "cache type"));
  EXPECT_THAT(run_lockstep(again + Arguments{"-m", golden_model("deepseek4")}), ExitsWith(1, "another model"));
  EXPECT_THAT(run_lockstep(again + Arguments{"-c", "22"}), ExitsWith(1, "raise --ctx-size"));
  EXPECT_THAT(run_lockstep(again + Arguments{"--save-state", folder / "absent/s"}), ExitsWith(1, "cannot write"));
  EXPECT_THAT(run_lockstep(again + Arguments{"-o", folder / "./state"}), ExitsWith(2, "would replace"));
  EXPECT_THAT(run_lockstep(again + Arguments{"--save-state", folder / "tokens"}), ExitsWith(2, "would replace"));
  EXPECT_THAT(Program(again, "ulimit -f 4").finish(), ExitsWith(1, "File too large"));
  EXPECT_EQ(read_file(folder / "out.npy"), output);
  EXPECT_EQ(read_file(folder / "state"), state);
}

TEST_F(Logits, NeverReplaceAModel) {
  const auto parts = EditableGguf(golden.model).write_split(folder / "split", 2);
  const std::string second = read_file(parts[1]);
  for (const char* flag : {"-o", "--save-state"}) {
    const Arguments onto_second = {"-m", parts[0], flag, parts[1]};
    EXPECT_THAT(run_lockstep(command(first(3)) + onto_second), ExitsWith(2, "would replace a model"));
  }
  EXPECT_TRUE(read_file(parts[1]) == second);
}

TEST_F(Logits, RefuseAStateFileWithoutAName) {
  for (const char* flag : {"--load-state", "--save-state"}) {
    EXPECT_THAT(run_lockstep(command(first(3)) + Arguments{flag, ""}), ExitsWith(2, "name is empty"));
  }
}

TEST_F(Logits, ReadTokenFilesAsPeopleSaveThem) {
  const std::vector<float> expected = logits(command("1 20 3\n"));
  for (const char* text : {"1 20 3",
                           "\xEF\xBB\xBF"
                           "1\r\n20\r\n3\r\n",
                           "\n 1\t020\r3 \n\n"}) {
    EXPECT_TRUE(same_bits(logits(command(text)), expected)) << text;
  }
  EXPECT_THAT(run_lockstep(command(" \n")), ExitsWith(1, "holds no token ids"));
  EXPECT_THAT(run_lockstep(command("1\n2,3")), ExitsWith(1, "line 2: \"2,3\" is not a whole number"));
  EXPECT_THAT(run_lockstep(command("1 -2")), ExitsWith(1, "\"-2\""));
  EXPECT_THAT(run_lockstep(command("4294967297")), ExitsWith(1, "\"4294967297\""));
  EXPECT_THAT(run_lockstep(command("1 288")), ExitsWith(1, "token id 288 is outside the vocabulary"));
  EXPECT_THAT(run_lockstep(command(std::string("\xFF\xFE"
                                               "1\0",
                                               4))),
              ExitsWith(1, "UTF-16"));
}

}  // namespace
}  // namespace lockstep::test
