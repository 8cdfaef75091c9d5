#include <csignal>

#include "base/file_io.h"
#include "cli/expectations.h"
#include "support/gguf_edit.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// The model's weights are random, so its replies are bytes of every kind.
class ChatCommand : public testing::Test {
 protected:
  // A shell command that makes these lines the program's input.
  std::string typing(const std::string& lines) const {
    write_file(folder / "input", lines);
    return "exec <'" + (folder / "input").string() + "'";
  }
  Outcome talk(const std::string& lines, const Arguments& flags = {}) const {
    return Program(chat + flags, typing(lines)).finish();
  }

  const TempDir folder;
  const std::string file = folder / "talk.json";
  const Arguments model = {"chat", "-m", golden_model("deepseek41"), "-t", "1", "--cache-dir", folder / "cache"};
  const Arguments chat = model + Arguments{"--chat-format", "chatml", "-s", "1", "-n", "20", "-c", "1024"};
};

TEST_F(ChatCommand, AResumedConversationGoesOnAsTheWholeOneDoesAndIsNotReadAgain) {
  const Outcome whole = talk("One\nTwo\n", {"-sys", "Be brief.", "--cache-disk", "0"});
  EXPECT_THAT(whole, Succeeds());
  const Outcome first = talk("One\n", {"-sys", "Be brief.", "--resume", file});
  const Outcome second = talk("Two", {"--resume", file});
  EXPECT_EQ(first.output + second.output, whole.output);
  EXPECT_THAT(first, ExitsWith(0, "[0 tokens cached"));
  EXPECT_THAT(second, ExitsWith(0, "3 messages so far"));
  EXPECT_THAT(second.errors, Not(HasSubstr("[0 tokens cached")));
}

TEST_F(ChatCommand, RefusesAFileThatItCannotSaveBeforeAnyReply) {
  const Outcome outcome = talk("One\n", {"--resume", folder / "absent/talk.json"});
  EXPECT_THAT(outcome, ExitsWith(1, "talk.json: No such file"));
  EXPECT_EQ(outcome.output, "");
}

TEST_F(ChatCommand, SavesLoadsAndClears) {
  const std::string one = talk("One\n").output;
  const std::string two = talk("One\nTwo\n").output.substr(one.size());
  const Outcome outcome =
      talk("One\n/save " + file + "\n/clear\nOne\n/clear\n/load " + file + "\nTwo\n/help\n/quit\nThree\n");
  EXPECT_THAT(outcome, ExitsWith(0, "/save FILE"));
  EXPECT_EQ(outcome.output, one + one + two);
}

TEST_F(ChatCommand, JoinsLinesAndKeepsAResumedFileFromAnotherConversation) {
  EXPECT_THAT(talk("//a\\\nb\n/clear\nOther\n", {"--resume", file}), ExitsWith(0, "stays as it is"));
  EXPECT_THAT(read_file(file), HasSubstr(R"("/a\nb")"));
  EXPECT_THAT(read_file(file), Not(HasSubstr("Other")));
}

TEST_F(ChatCommand, TakesLinesAsWindowsSavesThem) {
  EXPECT_EQ(talk("\xEF\xBB\xBFOne\r\nTwo").output, talk("One\nTwo\n").output);
  EXPECT_THAT(talk(std::string("\xFF\xFEO\0\n\0", 6)), ExitsWith(1, "UTF-16"));
  EXPECT_THAT(talk("caf\xE9\n"), ExitsWith(1, "not UTF-8"));
}

TEST_F(ChatCommand, EscapesControlCharactersInReplies) {
  const Outcome outcome = talk("a\nb\nc\n", {"-n", "100", "--temp", "5", "--top-k", "0", "--min-p", "0"});
  EXPECT_THAT(outcome.output, HasSubstr("\\x"));
  for (const char byte : outcome.output) EXPECT_TRUE(static_cast<uint8_t>(byte) >= ' ' || byte == '\n' || byte == '\t');
}

TEST_F(ChatCommand, KeepsReasoningOutOfPipedOutput) {
  // With no --chat-format, this is V4.1, which thinks unless told not to.
  const Arguments brief = model + Arguments{"-s", "1", "-n", "3", "--resume", file};
  EXPECT_EQ(Program(brief, typing("a\n")).finish().output, "");
  EXPECT_THAT(read_file(file), HasSubstr("\"reasoning\""));
  EXPECT_NE(Program(brief + Arguments{"--reasoning", "off"}, typing("a\n")).finish().output, "");
}

TEST_F(ChatCommand, AnInterruptKeepsWhatWasSaid) {
  // Open for writing too, the pipe never ends.
  const std::string pipe = "'" + (folder / "pipe").string() + "'";
  Program program(chat + Arguments{"--resume", file, "-n", "-1"},
                  "mkfifo " + pipe + "; exec <>" + pipe + "; echo Hello >&0");
  program.wait_for_output(1);
  program.send(SIGINT);
  EXPECT_THAT(program.finish(), Succeeds());
  EXPECT_THAT(read_file(file), HasSubstr("assistant"));
}

TEST_F(ChatCommand, RefusesBadInputAndHarmsNoFile) {
  EditableGguf plain(golden_model("llama"));
  plain.metadata.erase("tokenizer.chat_template");
  plain.write(folder / "plain.gguf");
  EXPECT_THAT(Program(model + Arguments{"-m", folder / "plain.gguf"}, typing("")).finish(),
              ExitsWith(1, "--chat-format"));
  EXPECT_THAT(talk("", {"--reasoning-effort", "huge"}), ExitsWith(1, "from 1 to 100"));
  EXPECT_THAT(talk("/frob\n"), ExitsWith(1, "no command /frob"));
  EXPECT_THAT(talk("/save\n"), ExitsWith(1, "needs the name of a file"));
  EXPECT_THAT(talk(std::string(5000, '#')), ExitsWith(1, "/clear"));
  write_file(file, "notes");
  EXPECT_THAT(talk("/save " + file), ExitsWith(1, "choose another name"));
  EXPECT_THAT(talk("a\n", {"--resume", file}), ExitsWith(1, "malformed"));
  EXPECT_EQ(read_file(file), "notes");
  write_file(file, R"({"lockstep_conversation": 2})");
  EXPECT_THAT(talk("/load " + file), ExitsWith(1, "version 2"));
}

}  // namespace
}  // namespace lockstep::test
