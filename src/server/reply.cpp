#include "server/reply.h"

#include <algorithm>

#include "base/log.h"
#include "base/stopwatch.h"
#include "server/oversized_prompt.h"
#include "server/random_id.h"
#include "serving/event_channel.h"

namespace lockstep::api {
namespace {

// How often a handler that has nothing to send looks for its client.
constexpr std::chrono::milliseconds kWatchInterval(20);

ApiError error_of(const Failure& failure) {
  switch (failure.kind) {
    case Failure::Kind::ContextOverflow:
      return ApiError::overflow(failure.prompt_tokens, failure.context_tokens);
    case Failure::Kind::QueueFull:
      return {ApiError::Kind::Busy, failure.message};
    case Failure::Kind::BadRequest:
      return {ApiError::Kind::Invalid, failure.message};
    case Failure::Kind::Stopping:
      return {ApiError::Kind::Unavailable, failure.message};
    case Failure::Kind::Internal:
      break;
  }
  return {ApiError::Kind::Internal, failure.message};
}

// Builds a reply from the scheduler's events, and tells a stream's writer of each step.
class ReplyBuilder {
 public:
  ReplyBuilder(PreparedTask task, bool parallel_calls, Scheduler& scheduler)
      : reply_{.usage = {.prompt_tokens = std::ssize(task.generation.prompt)}},
        parser_(std::move(task.parser)),
        allowed_tools_(std::move(task.allowed_tools)),
        parallel_calls_(parallel_calls),
        generation_(scheduler.submit(std::move(task.generation))) {}
  // For a task that never reaches the scheduler.
  explicit ReplyBuilder(const Failure& refusal) : generation_(std::make_shared<EventChannel>(), refusal) {}

  const Reply& reply() const { return reply_; }
  const std::optional<Failure>& refusal() const { return generation_.refusal(); }
  void stream_to(ReplyWriter& writer) { writer_ = &writer; }

  // Takes the next event, if one comes within a moment. A failure is an ApiError.
  void advance() {
    std::optional<GenerationEvent> event = generation_.next(kWatchInterval);
    if (event) std::visit([this](auto& each) { take(std::move(each)); }, *event);
  }

 private:
  static void take(const Failure& failure) { throw error_of(failure); }

  void take(const PromptProgress& progress) {
    reply_.usage.cached_tokens = progress.cached;
    reply_.usage.prompt_seconds = progress.seconds;
    generating_ = {};
    if (writer_ != nullptr) writer_->progress(progress);
  }

  void take(GeneratedToken token) {
    reply_.tokens.push_back(std::move(token));
    reply_.usage.generated_tokens = std::ssize(reply_.tokens);
    reply_.usage.generation_seconds = generating_.seconds();
    add_text(reply_.tokens.back().text);
  }

  void take(Finished end) {
    add_text(end.text);
    if (parser_) add_events(parser_->finish());
    reply_.usage = end.usage;
    reply_.end = std::move(end);
    end_part();
    log_line("prompt of {} tokens, {} cached, in {:.2f} s; reply of {} in {:.2f} s", reply_.usage.prompt_tokens,
             reply_.usage.cached_tokens, reply_.usage.prompt_seconds, reply_.usage.generated_tokens,
             reply_.usage.generation_seconds);
  }

  void add_text(const std::string& text) {
    if (text.empty()) return;
    parser_ ? add_events(parser_->push(text)) : extend(ReplyPart::Kind::Content, text);
  }

  void add_events(const std::vector<OutputEvent>& events) {
    for (const OutputEvent& event : events) {
      switch (event.kind) {
        case OutputEvent::Kind::Reasoning:
          reply_.reasoning_tokens = std::ssize(reply_.tokens);
          extend(ReplyPart::Kind::Reasoning, event.text);
          break;
        case OutputEvent::Kind::Content:
          extend(ReplyPart::Kind::Content, event.text);
          break;
        case OutputEvent::Kind::CallName:
          drops_call_ = (!parallel_calls_ && reply_.has_calls()) ||
                        (!allowed_tools_.empty() && !allowed_tools_.contains(event.text));
          if (!drops_call_)
            begin_part({.kind = ReplyPart::Kind::Call, .name = event.text, .call_id = random_id("call_")});
          break;
        case OutputEvent::Kind::CallArguments:
          if (!drops_call_) extend(ReplyPart::Kind::Call, event.text);
      }
    }
  }

  void extend(ReplyPart::Kind kind, const std::string& text) {
    if (reply_.parts.empty() || reply_.parts.back().kind != kind) begin_part({kind});
    reply_.parts.back().text += text;
    if (writer_ != nullptr) writer_->extend_part(reply_, text);
  }

  void begin_part(ReplyPart part) {
    end_part();
    reply_.parts.push_back(std::move(part));
    if (writer_ != nullptr) writer_->begin_part(reply_);
  }

  void end_part() {
    if (writer_ != nullptr && !reply_.parts.empty()) writer_->end_part(reply_);
  }

  Reply reply_;
  std::optional<OutputParser> parser_;
  std::set<std::string> allowed_tools_;
  bool parallel_calls_ = true;
  bool drops_call_ = false;
  Generation generation_;
  ReplyWriter* writer_ = nullptr;
  Stopwatch generating_;
};

std::shared_ptr<ReplyBuilder> submit_task(Task task, const Service& service) {
  if (const auto least = task.conversation ? oversize_of(*task.conversation, service) : std::nullopt) {
    return std::make_shared<ReplyBuilder>(
        Failure{Failure::Kind::ContextOverflow, "", *least, service.model.context_tokens});
  }
  const bool parallel_calls = task.parallel_calls;
  return std::make_shared<ReplyBuilder>(prepare(std::move(task), service), parallel_calls, service.scheduler);
}

void stream_reply(ReplyBuilder& builder, ReplyWriter& writer, const StreamWriter& write, double keep_alive_seconds) {
  try {
    builder.stream_to(writer);
    writer.open(builder.reply());
    for (Stopwatch silence; !builder.reply().end; builder.advance()) {
      if (silence.seconds() >= keep_alive_seconds) writer.keep_alive();
      const std::string output = writer.take_output();
      if (!write(output)) return;
      if (!output.empty()) silence = {};
    }
    writer.finish(builder.reply());
  } catch (const std::exception& error) {
    const ApiError failure = ApiError::from(error);
    log_line("a stream failed: {:.400?}", failure.what());
    writer.fail(builder.reply(), failure);
  }
  write(writer.take_output());
}

}  // namespace

std::string Reply::joined(ReplyPart::Kind kind) const {
  std::string text;
  for (const ReplyPart& part : parts) {
    if (part.kind == kind) text += part.text;
  }
  return text;
}

bool Reply::has_calls() const { return std::ranges::contains(parts, ReplyPart::Kind::Call, &ReplyPart::kind); }

bool Reply::was_cut_off() const {
  return end && (end->reason == FinishReason::TokenLimit || end->reason == FinishReason::ContextFull);
}

void ReplyWriter::send(std::string_view data, std::string_view event) {
  if (!event.empty()) output_.append("event: ").append(event).append("\n");
  output_.append("data: ").append(data).append("\n\n");
}

std::span<const GeneratedToken> ReplyWriter::unsent_tokens(const Reply& reply) {
  return std::span(reply.tokens).subspan(std::exchange(sent_tokens_, reply.tokens.size()));
}

HttpResponse answer(Task task, std::unique_ptr<ReplyWriter> writer, const HttpRequest& request,
                    const Service& service) {
  const bool streams = task.stream;
  const std::shared_ptr<ReplyBuilder> builder = submit_task(std::move(task), service);
  if (builder->refusal() && !(streams && writer->refuses_in_stream(error_of(*builder->refusal())))) {
    throw error_of(*builder->refusal());
  }
  if (streams) {
    return {.content_type = "text/event-stream",
            .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
            .stream = [builder, writer = std::shared_ptr(std::move(writer)), &service](const StreamWriter& write) {
              stream_reply(*builder, *writer, write, service.options.keep_alive_seconds);
            }};
  }
  for (; !builder->reply().end; builder->advance()) {
    if (request.client_left()) fail("the client closed its end of the connection");
  }
  return {.body = json_text(writer->whole(builder->reply()))};
}

}  // namespace lockstep::api
