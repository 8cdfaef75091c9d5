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

std::string progress_text(int64_t done, int64_t total, double bytes_per_second) {
  std::string text =
      fmt::format("{}% of {}, {}/s", share_of(done, total, 100), size_text(total), size_text(bytes_per_second));
  if (done < total && bytes_per_second >= 1) text += ", " + clock_text((total - done) / bytes_per_second) + " left";
  return text;
}

Progress::Progress(std::string label, int64_t total, int64_t done)
    : label_(std::move(label)),
      total_(total),
      done_(done),
      done_at_start_(done),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      next_report_(start_ + kBarInterval) {}

Progress::~Progress() {
  if (shown_ && on_terminal_) std::fputc('\n', stderr);
}

void Progress::advance(int64_t bytes) {
  done_ += bytes;
  if (Clock::now() >= next_report_ || (shown_ && bytes > 0 && done_ == total_)) show();
}

void Progress::show() {
  const auto now = Clock::now();
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const std::string text = progress_text(done_, total_, (done_ - done_at_start_) / seconds);
  if (on_terminal_) {
    // The label has a line of its own, since a bar that wraps cannot be redrawn.
    if (!shown_) log_line("{}", label_);
    fmt::print(stderr, "\r[{:<{}}] {}\x1b[K", std::string(share_of(done_, total_, kBarWidth), '#'), kBarWidth, text);
  } else {
    log_line("{}: {}", label_, text);
  }
  shown_ = true;
  next_report_ = now + (on_terminal_ ? kBarInterval : kLineInterval);
}

}  // namespace lockstep
