#include "cli/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/file_io.h"

namespace lockstep::test {

Arguments operator+(Arguments first, const Arguments& second) {
  first.append_range(second);
  return first;
}

Program::Program(const Arguments& arguments, const std::string& limits) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  pipe_ = Descriptor(ends[0]);
  const Descriptor write_end(ends[1]);

  const std::string script =
      limits + R"(; export HF_HUB_OFFLINE=1 HF_HOME="$0" HF_HUB_CACHE="$0/hub"; exec "$@" 2>"$0/errors")";
  Arguments words = Arguments{"sh", "-c", script, folder_.path(), LOCKSTEP_PROGRAM} + arguments;
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, write_end.number(), STDOUT_FILENO);
  errno = posix_spawnp(&process_, "sh", &actions, nullptr, pointers.data(), environ);
  if (errno != 0) fail_with_errno("cannot start the program");
  posix_spawn_file_actions_destroy(&actions);
}

void Program::wait_for_output(size_t bytes) {
  std::array<char, 4096> piece;
  while (pipe_.is_open() && output_.size() < bytes) {
    const ssize_t count = read(pipe_.number(), piece.data(), piece.size());
    if (count <= 0) return;
    output_.append(piece.data(), count);
  }
}

void Program::send(int signal) const { kill(process_, signal); }

Outcome Program::finish() {
  wait_for_output(SIZE_MAX);
  int status = 0;
  waitpid(process_, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), output_, read_file(folder_ / "errors")};
}

}  // namespace lockstep::test
