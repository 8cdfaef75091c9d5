#include <csignal>

#include "base/file_io.h"
#include "cli/expectations.h"
#include "format/gguf.h"

namespace lockstep::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class QualityCommands : public ::testing::Test {
 protected:
  QualityCommands() { write_file(text_, lines(12, "\n")); }

  static std::string lines(int count, const std::string& ending) {
    std::string text;
    for (int i = 0; i < count; ++i) text += "Line " + std::to_string(i * i) + " of a café's menu." + ending;
    return text;
  }
  Arguments on_text(const std::string& command, const std::string& text) const {
    return {command, "-m", model_, "-f", text, "-c", "32", "-t", "1"};
  }
  Arguments imatrix(const std::string& text) const { return on_text("imatrix", text) + Arguments{"-o", matrix_}; }

  TempDir folder_;
  std::string model_ = golden_model("qwen3moe");
  std::string text_ = folder_ / "текст 文.txt";
  std::string matrix_ = folder_ / "imatrix.gguf";
};

TEST_F(QualityCommands, TakeTextsAsPeopleSaveThem) {
  const Outcome expected = run_lockstep(on_text("perplexity", text_));
  EXPECT_THAT(expected.output, ContainsRegex("^.1.[0-9.]+,\n.*Final estimate: PPL = [0-9.]+ \\+/- [0-9.]+\n$"));
  const std::string other = folder_ / "other.txt";
  const std::string windows = "\xEF\xBB\xBF" + lines(12, "\r\n");
  write_file(other, windows.substr(0, windows.size() - 2));
  EXPECT_EQ(run_lockstep(on_text("perplexity", other) + Arguments{"-ub", "5", "-dev", "sim0"}).output, expected.output);
  EXPECT_THAT(run_lockstep(imatrix(other)).output, ::testing::StartsWith(expected.output));

  for (const auto& [bytes, cause] : {std::pair<std::string, std::string>{"", "other.txt is empty"},
                                     {"\xEF\xBB\xBF\r\n", "other.txt is empty"},
                                     {"\xFF\xFEh", "UTF-16"},
                                     {"tea\ncaf\xE9 au lait", "other.txt, line 2, is not UTF-8"},
                                     {"short", "a chunk takes 32"}}) {
    write_file(other, bytes);
    EXPECT_THAT(run_lockstep(on_text("perplexity", other)), ExitsWith(1, cause));
    EXPECT_THAT(run_lockstep(imatrix(other)), ExitsWith(1, cause));
  }
}

TEST_F(QualityCommands, ACopyDoesNotDivergeFromItsBase) {
  const std::string base = folder_ / "base";
  const std::string copy = folder_ / "copy.gguf";
  ASSERT_THAT(run_lockstep(on_text("perplexity", text_) + Arguments{"--kl-divergence-base", base}), Succeeds());
  ASSERT_THAT(run_lockstep({"quantize", model_, copy, "F32", "1"}), Succeeds());
  const Outcome outcome = run_lockstep({"perplexity", "-m", copy, "--kl-divergence-base", base, "--kl-divergence"});
  EXPECT_THAT(outcome.output, ContainsRegex("Mean    KLD: +-?0.0000"));
  EXPECT_THAT(outcome.output, HasSubstr("Same top p: 100.000"));
}

TEST_F(QualityCommands, NeverReplaceTheirInputs) {
  const std::string copy = folder_ / "copy.gguf";
  std::filesystem::copy_file(model_, copy);
  std::filesystem::create_symlink(copy, folder_ / "link");
  EXPECT_THAT(run_lockstep({"quantize", copy, folder_ / "link", "F32"}), ExitsWith(2, "would replace an input"));
  EXPECT_THAT(run_lockstep(imatrix(text_) + Arguments{"-o", copy}), ExitsWith(2, "would replace a model"));
  EXPECT_THAT(run_lockstep(imatrix(text_) + Arguments{"-o", text_}), ExitsWith(2, "would replace"));
  EXPECT_THAT(run_lockstep(on_text("perplexity", text_) + Arguments{"--kl-divergence-base", text_}),
              ExitsWith(2, "would replace"));
  EXPECT_TRUE(read_file(copy) == read_file(model_));

  EXPECT_THAT(Program({"quantize", copy, folder_ / "out.gguf", "F32"}, "ulimit -f 64").finish(),
              ExitsWith(1, "cannot write"));
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder_.path())), 3);
}

TEST_F(QualityCommands, AnInterruptedImatrixIsSavedAndGoesOn) {
  write_file(text_, lines(10'000, "\n"));  // its lines of output overfill a pipe, so it cannot end before the signal
  Program program(imatrix(text_) + Arguments{"-b", "32"});
  program.wait_for_output(1);
  program.send(SIGINT);
  EXPECT_THAT(program.finish(), ExitsWith(1, "--from-chunk"));
  const int64_t done = Gguf(matrix_).metadata().integer("imatrix.chunk_count");
  const Arguments rest = {"--in-file", matrix_, "--from-chunk", std::to_string(done), "--chunks", "2", "--no-ppl"};
  ASSERT_THAT(run_lockstep(imatrix(text_) + rest), Succeeds());
  std::array<float, 1> tokens{};
  Gguf(matrix_).tensor("blk.2.attn_output.weight.counts").decode_rows(0, tokens);
  EXPECT_EQ(tokens[0], 32 * (done + 2));
}

TEST_F(QualityCommands, ImatrixSeesEveryExpertWhereverTheModelIs) {
  const Arguments command = imatrix(text_) + Arguments{"-b", "32", "--chunks", "3"};
  ASSERT_THAT(run_lockstep(command + Arguments{"-dev", "none"}), Succeeds());
  const std::string expected = read_file(matrix_);
  EXPECT_THAT(run_lockstep(command + Arguments{"-dev", "sim0,sim1", "-nkvo"}), Succeeds());
  EXPECT_TRUE(read_file(matrix_) == expected);
  EXPECT_THAT(run_lockstep(command + Arguments{"-dev", "sim0", "-ot", "exps=sim0"}), ExitsWith(2, "on the CPU"));

  // The engine alone would just fit, so the sums push the experts out.
  const std::string plan =
      run_lockstep({"plan", "-m", model_, "-c", "32", "-b", "32", "-t", "1", "-dev", "none", "--json"}).output;
  const std::string ram = std::to_string(std::stoll(plan.substr(plan.find(':', plan.find("total_host_bytes")) + 1)));
  EXPECT_THAT(run_lockstep(command + Arguments{"-dev", "none", "--ram", ram}), ExitsWith(0, "read from the disk"));
  EXPECT_TRUE(read_file(matrix_) == expected);
}

TEST_F(QualityCommands, TakeChunksOf8192Tokens) {
  write_file(text_, lines(400, "\n"));
  const Outcome outcome = run_lockstep(imatrix(text_) + Arguments{"-c", "8192", "-ub", "8192", "--chunks", "1"});
  EXPECT_THAT(outcome, Succeeds());
  EXPECT_THAT(outcome.output, HasSubstr("experts"));
}

}  // namespace
}  // namespace lockstep::test
