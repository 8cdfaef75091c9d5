#include "cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "base/failure_text.h"
#include "base/mapped_file.h"
#include "cli/output.h"

namespace lockstep {
namespace {

std::atomic<bool> interrupt_is_deferred = false;
std::atomic<int> stopping_signal = 0;
std::atomic<std::chrono::steady_clock::time_point> stop_requested_at;

[[noreturn]] void exit_from_handler(std::string_view message) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

void on_interrupt(int signal) {
  // `timeout`, for one, signals a process and then its group, and means one request.
  constexpr std::chrono::milliseconds kSameRequest{250};
  const auto now = std::chrono::steady_clock::now();
  if (interrupt_is_deferred && stopping_signal == 0) {
    stop_requested_at = now;
    stopping_signal = signal;
  } else if (!interrupt_is_deferred || now - stop_requested_at.load() > kSameRequest) {
    exit_from_handler("\nlockstep: interrupted\n");
  }
}

void on_bus_error(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  exit_from_handler("\nlockstep: " + printable(unreadable_text(fault->si_addr)) + "\n");
}

// Memory can run out in any thread, at a place where there is no request to blame.
[[noreturn]] void on_uncaught_exception() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: %s\n", failure_text(error));
    _exit(1);
  }
  std::abort();
}

}  // namespace

void handle_signals() {
  std::set_terminate(on_uncaught_exception);
  // Ignored, these two come back as errors from write().
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  struct sigaction bus_error{};
  bus_error.sa_sigaction = on_bus_error;
  bus_error.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &bus_error, nullptr);
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, on_interrupt);
}

void defer_first_interrupt() { interrupt_is_deferred = true; }

bool stop_requested() { return stopping_signal != 0; }

bool forget_ctrl_c() {
  int expected = SIGINT;
  return stopping_signal.compare_exchange_strong(expected, 0);
}

}  // namespace lockstep
