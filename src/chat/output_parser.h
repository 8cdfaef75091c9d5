#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

namespace lockstep {

struct OutputEvent {
  enum class Kind {
    Reasoning,
    Content,
    CallName,       // a new call begins; the text is its whole name
    CallArguments,  // the next piece of the latest call's JSON arguments
  };
  Kind kind;
  std::string text;  // valid UTF-8, never empty
};

// Adds an event to the message that the events so far have made. Calls are left without ids.
void append_event(Message& message, const OutputEvent& event);

// Takes one reply apart as it arrives. What the events add up to does not depend on where the reply was cut into
// pieces. Markup is never content, and text that stands where markup should is. The arguments of a call that was cut
// off stay unfinished JSON, so that nobody acts on half of them; a complete call has at least "{}". ChatFormat::parser
// makes one.
class OutputParser {
 public:
  class Reader;
  explicit OutputParser(std::unique_ptr<Reader> reader);
  OutputParser(OutputParser&&) noexcept;
  OutputParser& operator=(OutputParser&&) noexcept;
  ~OutputParser();

  // Any bytes, which must include the text of control tokens, since some of those are markup.
  std::vector<OutputEvent> push(std::string_view bytes);
  // What was held back. Call it once, however the reply ended.
  std::vector<OutputEvent> finish();

 private:
  std::unique_ptr<Reader> reader_;
};

}  // namespace lockstep
