#include "cli/expectations.h"
#include "support/gguf_edit.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Usage, PrintsHelpAndTheVersion) {
  EXPECT_THAT(run_lockstep({"--version"}).output, testing::MatchesRegex("lockstep [0-9.]+\n"));
  for (const char* command : {"run", "logits", "tokenize", "inspect", "pull", "verify"}) {
    EXPECT_THAT(run_lockstep({"--help"}).output, HasSubstr(command));
    const Outcome help = run_lockstep({command, "--help"});
    EXPECT_THAT(help, Succeeds());
    EXPECT_EQ(run_lockstep({"help", command}).output, help.output);
    EXPECT_THAT(help.output, HasSubstr("-hf"));
  }
}

TEST(Usage, ThatIsWrongEndsWithStatus2) {
  const Arguments run = {"run", "-m", golden_model("llama"), "-p", "a"};
  EXPECT_THAT(run_lockstep({}), ExitsWith(2, "name a command"));
  EXPECT_THAT(run_lockstep({"walk"}), ExitsWith(2, "no command walk"));
  EXPECT_THAT(run_lockstep({"run", "-p", "a"}), ExitsWith(2, "-m FILE or -hf REPO"));
  EXPECT_THAT(run_lockstep({"logits", "-m", "x"}), ExitsWith(2, "--token-file"));
  EXPECT_THAT(run_lockstep({"-m", "x"}), ExitsWith(2, "name a command first"));
  EXPECT_THAT(run_lockstep({"chat", "x.gguf"}), ExitsWith(2, "goes after -m"));
  EXPECT_THAT(run_lockstep({"plan", "-hf", golden_model("llama")}), ExitsWith(2, "name it with -m"));
  EXPECT_THAT(run_lockstep({"pull"}), ExitsWith(2, "name a repository"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-f", "x"}), ExitsWith(2, "-p TEXT or -f FILE"));
  EXPECT_THAT(run_lockstep(run + Arguments{"--frob"}), ExitsWith(2, "--frob"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-nope", "1"}), ExitsWith(2, "no flag -nope"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-n"}), ExitsWith(2, "predict needs a value"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-ub", "0"}), ExitsWith(2, "--ubatch-size"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-t", "2x"}), ExitsWith(2, "\"2x\" is not a whole number"));
  EXPECT_THAT(run_lockstep(run + Arguments{"--temp", "nan"}), ExitsWith(2, "not a number"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-ctk", "q5_1"}), ExitsWith(2, "f16, f32, q8_0 or q4_0"));
}

TEST(Usage, TakesNoCommentForAKey) {
  const TempDir folder;
  write_file(folder / "keys", "# keys\r\n\r\n  #revoked\r\n");
  EXPECT_THAT(run_lockstep({"serve", "--port", "0", "--api-key-file", folder / "keys"}),
              ExitsWith(2, "--api-key-file: it is empty"));
}

TEST(Usage, WithABadModelEndsWithStatus1) {
  const TempDir folder;
  write_file(folder / "text.gguf", "This is no model at all, only a line of text.");
  EXPECT_THAT(run_lockstep({"inspect", folder / "absent.gguf"}), ExitsWith(1, "absent.gguf"));
  EXPECT_THAT(run_lockstep({"run", "-p", "a", "-m", folder / "text.gguf"}), ExitsWith(1, "text.gguf"));
  EXPECT_THAT(run_lockstep({"verify", "-m", folder / "text.gguf"}), ExitsWith(1, "text.gguf"));
  EXPECT_THAT(run_lockstep({"plan", "-m", "owner/name"}), ExitsWith(1, "goes after -hf"));
  EXPECT_THAT(run_lockstep({"pull", "owner/not-in-the-cache"}), ExitsWith(1, "not-in-the-cache"));
}

TEST(Tokenize, TakesExactBytesAndAVocabularyOnlyFile) {
  const TempDir folder;
  EditableGguf vocabulary(golden_model("llama"));
  vocabulary.tensors.clear();
  vocabulary.write(folder / "vocabulary.gguf");
  const Arguments tokenize = {"tokenize", "-m", folder / "vocabulary.gguf"};
  const Arguments ids = tokenize + Arguments{"--ids", "--no-bos"};

  write_file(folder / "text", "a\r\n<|eot_id|>");
  EXPECT_EQ(run_lockstep(ids + Arguments{"-f", folder / "text"}).output, "[101, 17, 14, 1]\n");
  EXPECT_EQ(run_lockstep(ids + Arguments{"-p", ""}).output, "[]\n");
  EXPECT_EQ(run_lockstep(ids + Arguments{"-p", "-hf"}).output, "[49, 108, 106]\n") << "a value is never a flag";
  EXPECT_EQ(run_lockstep(tokenize + Arguments{"-p", "a"}).output, "     0 -> \"<|begin_of_text|>\"\n   101 -> \"a\"\n");
}

TEST(Inspect, ListsTheFileWithControlCharactersEscaped) {
  const TempDir folder;
  EditableGguf model(golden_model("deepseek2-q4km"));
  model.metadata.set_string("key\x1B[2J", "value\x1B[2J\xC2\x9B");
  model.set_floats("name\x1B[2J\xC2\x9B", TensorType::F32, {2}, std::array{1.0f, 2.0f});
  model.write(folder / "m.gguf");

  const std::string output = run_lockstep({"inspect", "-m", folder / "m.gguf"}).output;
  EXPECT_THAT(output, HasSubstr("general.architecture = \"deepseek2\""));
  EXPECT_THAT(output, testing::ContainsRegex("Q4_K +[0-9]+ tensors .* 4.50 bits a value"));
  EXPECT_THAT(output, HasSubstr("key\\x1b[2J"));
  EXPECT_THAT(output, Not(HasSubstr("\x1B")));
  EXPECT_THAT(output, Not(HasSubstr("\xC2\x9B")));
}

TEST(VerifyCommand, PrintsALineForEachCaseAndTheCount) {
  const Outcome outcome = run_lockstep({"verify", "-m", golden_model("qwen3"), "-ctk", "q8_0", "-ub", "50", "-t", "1"});
  EXPECT_THAT(outcome, Succeeds());
  EXPECT_THAT(outcome.output, testing::MatchesRegex("([a-z_]+ +pass [^\n]*\n){20}20 passed, 0 failed\n"));
}

TEST(VerifyCommand, FailsOnDamagedWeightsAndNamesTheLayer) {
  const TempDir folder;
  EditableGguf model(golden_model("qwen3"));
  std::ranges::fill(model.tensor("blk.1.ffn_norm.weight").bytes, std::byte{0xFF});
  model.write(folder / "m.gguf");
  const Outcome outcome = run_lockstep({"verify", "-m", folder / "m.gguf", "-t", "1"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, testing::ContainsRegex("baseline +FAIL [^\n]* layer 1 gives a value that is not finite"));
}

}  // namespace
}  // namespace lockstep::test
