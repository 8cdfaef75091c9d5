#include "base/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kBarInterval{200};
constexpr std::chrono::milliseconds kLineInterval{10'000};
constexpr int64_t kBarWidth = 20;

int64_t share_of(int64_t done, int64_t total, int64_t whole) { return done < total ? done * whole / total : whole; }

std::string clock_text(int64_t seconds) {
  if (seconds < 3600) return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

}  // namespace

std::string progress_text(int64_t done, int64_t total, double per_second, ProgressUnit unit) {
  const auto amount = [&](double count) {
    return unit == ProgressUnit::Bytes ? size_text(count) : fmt::format("{:.0f} tokens", count);
  };
  std::string text = fmt::format("{}% of {}, {}/s", share_of(done, total, 100), amount(total), amount(per_second));
  if (done < total && per_second >= 0.01) text += ", " + clock_text((total - done) / per_second) + " left";
  return text;
}

Progress::Progress(std::string label, int64_t total, int64_t done, ProgressUnit unit)
    : label_(std::move(label)),
      total_(total),
      done_(done),
      done_at_start_(done),
      unit_(unit),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      next_report_(start_ + kBarInterval) {}

Progress::~Progress() {
  if (bar_visible_) write_log("\n");
}

void Progress::advance(int64_t amount) {
  done_ += amount;
  if (Clock::now() >= next_report_ || (shown_ && amount > 0 && done_ == total_)) show();
}

void Progress::hide() {
  if (!bar_visible_) return;
  write_log("\r\x1b[K");
  bar_visible_ = false;
  next_report_ = Clock::now();
}

void Progress::show() {
  const auto now = Clock::now();
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const std::string text = progress_text(done_, total_, (done_ - done_at_start_) / seconds, unit_);
  if (on_terminal_) {
    // The label has a line of its own, since a bar that wraps cannot be redrawn.
    if (!shown_) log_line("{}", label_);
    write_log(
        fmt::format("\r[{:<{}}] {}\x1b[K", std::string(share_of(done_, total_, kBarWidth), '#'), kBarWidth, text));
  } else {
    log_line("{}: {}", label_, text);
  }
  shown_ = true;
  bar_visible_ = on_terminal_;
  next_report_ = now + (on_terminal_ ? kBarInterval : kLineInterval);
}

}  // namespace lockstep
