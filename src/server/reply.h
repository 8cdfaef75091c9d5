#pragma once

// A reply in no API's words, and what an API implements to put it in its own.

#include <memory>
#include <string>
#include <vector>

#include "server/api_error.h"
#include "server/http.h"
#include "server/json.h"
#include "server/task.h"

namespace lockstep::api {

struct ReplyPart {
  enum class Kind { Reasoning, Content, Call };

  Kind kind;
  std::string text;  // of a call, its arguments
  std::string name;  // these two of a call
  std::string call_id;
};

// As far as it has come.
struct Reply {
  std::vector<ReplyPart> parts;
  std::vector<GeneratedToken> tokens;
  Usage usage;
  int64_t reasoning_tokens = 0;
  std::optional<Finished> end;

  std::string joined(ReplyPart::Kind kind) const;
  bool has_calls() const;
  bool was_cut_off() const;
};

// One API's way of writing one reply. A stream gets the events in order, then finish() or fail(); any other request
// gets only whole(). Each event sees the reply up to and including itself, and concerns its last part.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual Json whole(const Reply& reply) = 0;

  virtual void open(const Reply& /*reply*/) {}
  virtual void progress(const PromptProgress& /*progress*/) {}
  virtual void begin_part(const Reply& /*reply*/) {}
  virtual void extend_part(const Reply& reply, const std::string& text) = 0;
  virtual void end_part(const Reply& /*reply*/) {}
  virtual void finish(const Reply& reply) = 0;
  virtual void fail(const Reply& reply, const ApiError& error) = 0;
  // Without a blank line after it, at which some clients would try to parse an empty event.
  virtual void keep_alive() { output_ += ": keep-alive\n"; }
  // Whether a stream that is refused for this reason opens all the same, and then fails.
  virtual bool refuses_in_stream(const ApiError& /*error*/) const { return false; }

  std::string take_output() { return std::exchange(output_, {}); }

 protected:
  // One server-sent event.
  void send(std::string_view data, std::string_view event = {});
  // The tokens since the last call.
  std::span<const GeneratedToken> unsent_tokens(const Reply& reply);

 private:
  std::string output_;
  size_t sent_tokens_ = 0;
};

// Runs the task. A client that leaves cancels it.
HttpResponse answer(Task task, std::unique_ptr<ReplyWriter> writer, const HttpRequest& request, const Service& service);

}  // namespace lockstep::api
