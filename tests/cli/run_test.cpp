#include <csignal>

#include "base/file_io.h"
#include "cli/expectations.h"
#include "support/gguf_edit.h"
#include "text/utf8_stream.h"

namespace lockstep::test {
namespace {

class RunCommand : public testing::Test {
 protected:
  const TempDir folder;
  const Arguments model = {"run", "-m", golden_model("deepseek41"), "-t", "1", "--ignore-eos"};
  const Arguments run = model + Arguments{"-p", "Once upon a time", "-n", "30"};
  const Arguments endless = run + Arguments{"-n", "-1"};
};

TEST_F(RunCommand, StreamsValidTextThatThePrintedSeedRepeats) {
  const Outcome first = run_lockstep(run);
  EXPECT_THAT(first, ExitsWith(0, "generation: 30 tokens"));
  EXPECT_THAT(first.output, testing::StartsWith("Once upon a time"));
  EXPECT_EQ(Utf8Stream().push(first.output), first.output);

  const uint64_t seed = std::stoull(first.errors.substr(first.errors.find("seed:") + 5));
  EXPECT_EQ(run_lockstep(run + Arguments{"-s", std::to_string(seed), "-ub", "2", "-t", "2"}).output, first.output);
  EXPECT_NE(run_lockstep(run + Arguments{"-s", std::to_string(seed + 1)}).output, first.output);
}

TEST_F(RunCommand, TakesALlamaCliCommandLine) {
  const Outcome outcome = run_lockstep(run + Arguments{"-s", "1", "-fa", "on", "-no-cnv", "--top_k=1", "--min_p", "0"});
  EXPECT_THAT(outcome, ExitsWith(0, "--flash-attn is ignored"));
  EXPECT_EQ(outcome.output, run_lockstep(run + Arguments{"--temp", "0"}).output);
}

TEST_F(RunCommand, PassesItsSamplingFlagsOn) {
  const auto text = [&](const Arguments& flags) { return run_lockstep(run + flags).output; };
  const Arguments greedy = {"--temp", "0"};
  const std::string likeliest = text(greedy);
  EXPECT_EQ(text({"--top-k", "1"}), likeliest);
  EXPECT_EQ(text({"--top-p", "0.0001"}), likeliest);
  EXPECT_EQ(text({"--min-p", "1"}), likeliest);
  EXPECT_NE(text(greedy + Arguments{"--repeat-penalty", "0.1"}), likeliest);
  EXPECT_NE(text(greedy + Arguments{"--presence-penalty", "-9"}), likeliest);
  EXPECT_NE(text(greedy + Arguments{"--frequency-penalty", "-9"}), likeliest);
  EXPECT_EQ(text(greedy + Arguments{"--frequency-penalty", "-9", "--repeat-last-n", "0"}), likeliest);
}

TEST_F(RunCommand, EndsByItself) {
  EXPECT_THAT(run_lockstep(model + Arguments{"-p", "a"}), ExitsWith(0, "generation: 256 tokens"));
  EXPECT_THAT(run_lockstep(endless + Arguments{"-c", "40"}), ExitsWith(0, "context (-c) is full"));
  EXPECT_THAT(run_lockstep({"run", "-m", golden_model("llama"), "-p", "a", "-n", "-1", "-s", "1", "--temp", "100",
                            "--top-k", "0", "--min-p", "0", "--top-p", "1"}),
              ExitsWith(0, "at the end of the text"));
  EXPECT_THAT(run_lockstep(run + Arguments{"-c", "3"}), ExitsWith(1, "raise --ctx-size"));
}

TEST_F(RunCommand, ReadsAPromptFileAsItsAuthorSawIt) {
  const Arguments seeded = model + Arguments{"-s", "4", "-n", "10"};
  const std::string expected = run_lockstep(seeded + Arguments{"-p", "one\ntwo"}).output;
  for (const char* text : {"one\ntwo", "one\ntwo\n", "\xEF\xBB\xBFone\r\ntwo\r\n"}) {
    write_file(folder / "prompt", text);
    EXPECT_EQ(run_lockstep(seeded + Arguments{"-f", folder / "prompt"}).output, expected);
  }
}

TEST_F(RunCommand, DrawsOnlyTokensThatTheTokenizerHas) {
  EditableGguf padded(golden_model("llama"));
  for (OwnedTensor& tensor : padded.tensors) {
    if (tensor.name != "token_embd.weight" && tensor.name != "output.weight") continue;
    const std::vector<std::byte> rows = tensor.bytes;
    tensor.bytes.append_range(rows);
    tensor.shape[1] *= 2;
  }
  padded.write(folder / "padded.gguf");
  const Arguments seeded = run + Arguments{"-s", "2", "-m"};
  const Outcome outcome = run_lockstep(seeded + Arguments{folder / "padded.gguf"});
  EXPECT_THAT(outcome, Succeeds());
  EXPECT_EQ(outcome.output, run_lockstep(seeded + Arguments{golden_model("llama")}).output);
}

TEST_F(RunCommand, GivesTheSameTextFromASavedState) {
  const Arguments seeded = run + Arguments{"-s", "3"};
  const Outcome first = run_lockstep(seeded + Arguments{"--save-state", folder / "state"});
  const Outcome second = run_lockstep(seeded + Arguments{"--load-state", folder / "state"});
  EXPECT_THAT(second, ExitsWith(0, "prompt:     1 tokens"));
  EXPECT_EQ(second.output, first.output);
}

TEST_F(RunCommand, GivesTheSameTextAndStateWithDrafts) {
  // The penalty makes random weights repeat themselves.
  const Arguments seeded = run + Arguments{"-s", "3", "-n", "80", "--presence-penalty", "-6", "--save-state"};
  const Outcome plain = run_lockstep(seeded + Arguments{folder / "plain", "--draft-max", "0"});
  const Outcome drafted = run_lockstep(seeded + Arguments{folder / "drafted", "--draft-p-min", "0"});
  EXPECT_THAT(plain, ExitsWith(0, "drafted:    0 tokens"));
  EXPECT_THAT(drafted.errors, testing::ContainsRegex("of which [1-9][0-9]* were accepted"));
  EXPECT_EQ(drafted.output, plain.output);
  EXPECT_TRUE(read_file(folder / "drafted") == read_file(folder / "plain"));
  EXPECT_THAT(run_lockstep(run + Arguments{"--spec-type", "draft-mtp"}), ExitsWith(2, "use ngram or none"));
}

TEST_F(RunCommand, SavesItsStateWhenInterrupted) {
  Program program(endless + Arguments{"--save-state", folder / "state"});
  program.wait_for_output(40);
  for (const int signal : {SIGSTOP, SIGINT, SIGTERM, SIGCONT}) program.send(signal);  // two at once count as one
  EXPECT_THAT(program.finish(), ExitsWith(0, "interrupted"));
  EXPECT_THAT(run_lockstep(run + Arguments{"--load-state", folder / "state"}), ExitsWith(0, "prompt:     1 tokens"));
}

TEST_F(RunCommand, EndsWithAStatusWhenItsReaderLeaves) {
  Program program(endless);
  program.wait_for_output(1);
  program.close_output();
  EXPECT_THAT(program.finish(), ExitsWith(1, "Broken pipe"));
}

TEST_F(RunCommand, EndsWithAStatusWhenItsModelIsCutShort) {
  write_file(folder / "m.gguf", read_file(golden_model("deepseek41")));
  Program program(endless + Arguments{"-m", folder / "m.gguf"});
  program.wait_for_output(1);
  std::filesystem::resize_file(folder / "m.gguf", 0);
  EXPECT_THAT(program.finish(), ExitsWith(1, "m.gguf has become shorter"));
}

TEST_F(RunCommand, GoesOnWithoutItsLogAndWritesNoStreamIntoAFile) {
  const Arguments saving = run + Arguments{"-s", "3", "--save-state"};
  const Outcome usual = run_lockstep(saving + Arguments{folder / "usual"});
  const auto redirected = [&](const std::string& redirection) {
    return Program(saving + Arguments{folder / "state"}, R"(set -- sh -c 'exec "$0" "$@" )" + redirection + R"(' "$@")")
        .finish();
  };
  EXPECT_THAT(redirected(">&-"), ExitsWith(1, "cannot write to standard output"));
  EXPECT_FALSE(exists(folder / "state"));
  for (const char* redirection : {"2>&-", "2>/dev/full"}) {
    const Outcome outcome = redirected(redirection);
    EXPECT_THAT(outcome, Succeeds());
    EXPECT_EQ(outcome.output, usual.output);
    EXPECT_TRUE(read_file(folder / "state") == read_file(folder / "usual"));
  }
}

}  // namespace
}  // namespace lockstep::test
