#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/descriptor.h"
#include "support/files.h"

namespace lockstep::test {

using Arguments = std::vector<std::string>;

Arguments operator+(Arguments first, const Arguments& second);

struct Outcome {
  int status;  // minus the signal's number, if one ended the program
  std::string output;
  std::string errors;
};

// The lockstep program, running offline with an empty cache of models.
class Program {
 public:
  // `limits` is a shell command such as "ulimit -f 1".
  explicit Program(const Arguments& arguments, const std::string& limits = ":");

  void wait_for_output(size_t bytes);
  void send(int signal) const;
  void close_output() { pipe_ = Descriptor(); }
  Outcome finish();  // must be called

 private:
  TempDir folder_;
  Descriptor pipe_;
  pid_t process_ = 0;
  std::string output_;
};

inline Outcome run_lockstep(const Arguments& arguments) { return Program(arguments).finish(); }

}  // namespace lockstep::test
