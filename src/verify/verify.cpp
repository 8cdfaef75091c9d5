#include "verify/verify.h"

#include "base/error.h"
#include "verify/cases.h"

namespace lockstep {
namespace {

std::optional<std::string> attempt(const Case& test, Subject& subject, bool traced) {
  try {
    for (const std::byte fill : {kNanFill, kPlausibleFill}) {
      if (fill == kPlausibleFill && !test.with_both_fills) continue;
      subject.pages().fill_with(fill);
      Trial trial(subject, traced);
      test.run(trial);
    }
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

// Watching every layer makes the host wait for the devices, which could hide a race. So a case first runs as users'
// requests do, and is traced only to explain a failure.
std::optional<std::string> failure_of(const Case& test, Subject& subject) {
  const std::optional<std::string> failure = attempt(test, subject, false);
  if (!failure) return std::nullopt;
  return attempt(test, subject, true).value_or(*failure + " (it did not recur when the layers were traced)");
}

}  // namespace

void verify(const VerifySetup& setup, const std::function<void(const CaseResult&)>& report) {
  Subject subject(setup);
  for (const Case& test : all_cases()) report({test.name, failure_of(test, subject)});
}

}  // namespace lockstep
