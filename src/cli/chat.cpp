#include <fmt/format.h>
#include <unistd.h>

#include "base/ascii.h"
#include "base/file_io.h"
#include "base/log.h"
#include "chat/chat_format.h"
#include "cli/cache_flags.h"
#include "cli/chat_flags.h"
#include "cli/commands.h"
#include "cli/conversation_file.h"
#include "cli/draft_flags.h"
#include "cli/line_input.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"
#include "cli/reply_display.h"
#include "cli/sampling_flags.h"
#include "cli/signals.h"

namespace lockstep {
namespace {

constexpr std::string_view kChatHelp = R"(/save FILE   write the conversation to a file
/load FILE   go on with a saved conversation
/clear       start again, with the same system text
/quit        leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \ to add another. Write // for a message that begins with /.)";

struct ChatOptions {
  ModelOptions model;
  CacheFlags cache;
  DraftOptions drafting;
  std::string format;
  Conversation switches;
  std::string system;
  std::string resume;
  SamplingFlags sampling;
  int64_t most_tokens = -1;

  void declare(Flags& flags) {
    model.declare(flags);
    flags.text("-sys,--system-prompt", "TEXT", system, "The system text");
    flags.text("--resume", "FILE", resume, "Go on with this conversation, or begin it, and save it after each reply");
    declare_chat_flags(flags, format, switches.thinking, switches.effort);
    flags.integer("-n,--predict,--n-predict", most_tokens, -1, INT32_MAX,
                  "The most tokens in a reply; -1 for as many as fit the context");
    sampling.declare(flags);
    cache.declare(flags);
    declare_draft_flags(flags, drafting);
  }

  Conversation first_conversation() const {
    Conversation conversation = switches;
    std::vector<Message>& messages = conversation.messages;
    if (!resume.empty() && std::filesystem::exists(resume)) messages = load_conversation(resume);
    if (!system.empty()) {
      std::erase_if(messages, [](const Message& message) { return message.role == Role::System; });
      messages.insert(messages.begin(), {Role::System, system});
    }
    return conversation;
  }
};

std::string summary_of(const Finished& end) {
  const Usage& usage = end.usage;
  return fmt::format("[{} tokens cached, {} read in {:.2f} s, {} written in {:.2f} s{}]", usage.cached_tokens,
                     usage.prompt_tokens - usage.cached_tokens, usage.prompt_seconds, usage.generated_tokens,
                     usage.generation_seconds,
                     end.reason == FinishReason::TokenLimit    ? "; stopped at the limit of -n"
                     : end.reason == FinishReason::ContextFull ? "; the context (-c) is full"
                                                               : "");
}

std::filesystem::path typed_path(std::string_view command, std::string_view text) {
  if (text.empty()) fail("{} needs the name of a file", command);
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home != nullptr ? home + std::string(text.substr(1)) : std::string(text);
}

class TerminalChat {
 public:
  TerminalChat(const ChatFormat& format, Scheduler& scheduler, GenerationRequest settings, Conversation conversation,
               std::string file)
      : format_(format),
        scheduler_(scheduler),
        settings_(std::move(settings)),
        conversation_(std::move(conversation)),
        file_(std::move(file)) {}

  void run() {
    if (is_interactive_)
      log_line("Chat format {}, seed {}. Type /help for the commands.\n", format_.name(), settings_.sampling.seed);
    if (!file_.empty()) log_line("{} messages so far; saving to {}", conversation_.messages.size(), printable(file_));
    while (const std::optional<std::string> input = read_input()) {
      if (stripped(*input) == "/quit") return;
      try {
        act_on(*input);
      } catch (const std::runtime_error& error) {
        // A person can try something else, but a script's next lines count on this one.
        if (!is_interactive_) throw;
        log_line("{}", printable(error.what()));
      }
      if (is_interactive_) forget_ctrl_c();
    }
  }

 private:
  // Nothing when it is time to leave.
  std::optional<std::string> read_input() {
    std::string text;
    while (const std::optional<std::string> line = read_line_(!is_interactive_ ? "" : text.empty() ? "> " : "  ")) {
      text += *line;
      if (text.ends_with('\r')) text.pop_back();
      if (text.ends_with('\\') && !(is_interactive_ && input_is_waiting())) {
        text.back() = '\n';
      } else if (is_interactive_ && !text.starts_with('/') && input_is_waiting()) {
        text += '\n';  // lines that come together were pasted
      } else {
        return text;
      }
    }
    if (is_interactive_) log_line("");
    if (is_interactive_ && forget_ctrl_c()) return "";
    return text.empty() || stop_requested() ? std::nullopt : std::optional(text);
  }

  void act_on(std::string_view input) {
    if (stripped(input).empty()) return;
    if (!input.starts_with('/') || input.starts_with("//")) {
      ask(input.substr(input.starts_with('/') ? 1 : 0));
      return;
    }
    const std::string_view command = input.substr(0, input.find_first_of(kWhiteSpace));
    const std::string_view argument = stripped(input.substr(command.size()));
    std::vector<Message>& messages = conversation_.messages;
    if (command == "/help") {
      log_line("{}", kChatHelp);
    } else if (command == "/save") {
      save_conversation(typed_path(command, argument), messages);
      log_line("saved {} messages", messages.size());
    } else if (command == "/load") {
      messages = load_conversation(typed_path(command, argument));
      log_line("loaded {} messages", messages.size());
      leave_file();
    } else if (command == "/clear") {
      std::erase_if(messages, [](const Message& message) { return message.role != Role::System; });
      log_line("cleared");
      leave_file();
    } else {
      fail("there is no command {}; see /help, or write // for a message that begins with /", command);
    }
  }

  // Another conversation must not replace the one that was resumed.
  void leave_file() {
    if (!file_.empty()) log_line("{} stays as it is; use /save for this conversation", printable(file_));
    file_.clear();
  }

  // A question that gets no reply at all leaves the conversation as it was.
  void ask(std::string_view question) {
    Conversation next = conversation_;
    next.messages.push_back({Role::User, std::string(question)});
    const Message reply = reply_to(format_.encode(next));
    if (reply.content.empty() && reply.reasoning.empty()) return;
    next.messages.push_back(reply);
    conversation_ = std::move(next);
    if (!file_.empty()) save_conversation(file_, conversation_.messages);
  }

  Message reply_to(const ChatPrompt& prompt) {
    GenerationRequest request = settings_;
    request.prompt = prompt.tokens;
    request.snapshot_positions = {prompt.assistant_marker};
    request.stop_tokens = format_.stop_tokens();
    Generation generation = scheduler_.submit(std::move(request));

    OutputParser parser = format_.parser(prompt);
    ReplyDisplay display;
    Message reply{.role = Role::Assistant};
    const auto take = [&](std::vector<OutputEvent> events) {
      for (OutputEvent& event : events) {
        // There are no tools here, so a call is only something that the model said.
        if (event.kind != OutputEvent::Kind::Reasoning) event.kind = OutputEvent::Kind::Content;
        display.show(event);
        append_event(reply, event);
      }
    };
    std::string remark = "[stopped]";
    while (!stop_requested()) {
      const std::optional<GenerationEvent> event = generation.next(std::chrono::milliseconds(20));
      if (!event) continue;
      if (const auto* progress = std::get_if<PromptProgress>(&*event)) {
        display.show(*progress);
      } else if (const auto* token = std::get_if<GeneratedToken>(&*event)) {
        take(parser.push(token->text));
      } else if (const auto* end = std::get_if<Finished>(&*event)) {
        take(parser.push(end->text));
        remark = summary_of(*end);
        break;
      } else {
        const auto& failure = std::get<Failure>(*event);
        display.finish("[failed]");
        fail("{}{}", failure.message, failure.kind == Failure::Kind::ContextOverflow ? "; /clear starts again" : "");
      }
    }
    take(parser.finish());
    display.finish(remark);
    return reply;
  }

  const ChatFormat& format_;
  Scheduler& scheduler_;
  GenerationRequest settings_;  // all but the prompt
  Conversation conversation_;
  std::string file_;  // saved after each reply, unless empty
  bool is_interactive_ = isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
  LineReader read_line_ = is_interactive_ ? make_line_editor() : read_plain_line;
};

int chat(const ChatOptions& options) {
  options.sampling.check();
  Conversation conversation = options.first_conversation();

  if (!options.resume.empty()) AtomicFile(options.resume).require_room(0);  // fails now if it cannot be written
  ModelOptions model = options.model;
  model.snapshots = kMostSnapshots;
  const LoadedEngine loaded(model);
  const Tokenizer tokenizer(loaded.file.metadata());
  const std::optional<ChatFormat> format = ChatFormat::choose(loaded.file.metadata(), tokenizer, options.format);
  if (!format) fail("this model has no known chat format; name one with --chat-format, or use lockstep run");
  format->encode({.messages = {{}}, .effort = conversation.effort});  // refuses a bad effort before anything is typed

  GenerationRequest settings{.sampling = options.sampling.options_for(loaded.file.metadata()),
                             .most_tokens = options.most_tokens,
                             .spell_control_tokens = true};
  const SchedulerOptions scheduling{.parallel = 1, .cache = options.cache.options(), .drafting = options.drafting};
  Scheduler scheduler(loaded.engine, tokenizer, within_plan(scheduling, loaded));
  defer_first_interrupt();
  TerminalChat(*format, scheduler, std::move(settings), std::move(conversation), options.resume).run();
  return 0;
}

}  // namespace

Command chat_command() { return make_command("chat", "Hold a conversation in the terminal", chat); }

}  // namespace lockstep
