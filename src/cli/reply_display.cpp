#include "cli/reply_display.h"

#include <unistd.h>

#include <string>
#include <utility>

#include "base/log.h"
#include "cli/output.h"

namespace lockstep {
namespace {

std::string dimmed(std::string_view text) { return "\x1b[2m" + std::string(text) + "\x1b[0m"; }

}  // namespace

ReplyDisplay::ReplyDisplay() : on_terminal_(isatty(STDOUT_FILENO)), remarks_on_terminal_(isatty(STDERR_FILENO)) {}

void ReplyDisplay::show(const PromptProgress& progress) {
  if (!remarks_on_terminal_) return;
  write_log(fmt::format("\rreading: {} of {} tokens", progress.done, progress.total));
  shows_progress_ = true;
}

void ReplyDisplay::show(const OutputEvent& event) {
  clear_progress();
  if (const bool is_reasoning = event.kind == OutputEvent::Kind::Reasoning; is_reasoning != in_reasoning_) {
    end_line();
    if (in_reasoning_ && on_terminal_) write("\n");
    in_reasoning_ = is_reasoning;
  }
  write(printable(event.text, true));
  line_is_open_ = !event.text.ends_with('\n');
}

void ReplyDisplay::finish(std::string_view remark) {
  clear_progress();
  end_line();
  log_line("{}", remarks_on_terminal_ ? dimmed(remark) + "\n" : std::string(remark));
}

void ReplyDisplay::write(std::string_view text) const {
  if (!in_reasoning_) {
    write_output(text);
  } else if (on_terminal_) {
    write_output(dimmed(text));
  } else {
    write_log(text);
  }
}

void ReplyDisplay::end_line() {
  if (std::exchange(line_is_open_, false)) write("\n");
}

void ReplyDisplay::clear_progress() {
  if (std::exchange(shows_progress_, false)) write_log("\r\x1b[K");
}

}  // namespace lockstep
