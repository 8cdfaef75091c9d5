#pragma once

// What a client asks of the scheduler, and what it hears back.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sampling/sampler.h"
#include "sampling/token_mask.h"

namespace lockstep {

constexpr int64_t kMostTopLogProbabilities = 100;
constexpr int64_t kMostStopStrings = 64;
constexpr int64_t kLongestStopString = 1024;  // bytes

struct GenerationRequest {
  std::vector<Token> prompt;
  SamplingOptions sampling;
  int64_t most_tokens = -1;  // -1 for as many as fit the context; 0 only reads the prompt
  std::vector<std::string> stop_strings;
  std::vector<Token> stop_tokens;      // these end the reply as the vocabulary's own end tokens do
  bool ignore_end = false;             // never draw an end token; has no effect with a mask
  bool spell_control_tokens = false;   // otherwise they add no text
  int64_t top_log_probabilities = -1;  // -1 for no log-probabilities; 0 for the drawn token's alone
  std::shared_ptr<TokenMask> mask;     // used on the engine's thread
  // Prompt lengths at which a later prompt is likely to part from this one, such as the end of the system prompt and
  // the start of the last assistant marker.
  std::vector<int64_t> snapshot_positions;
  bool reuse_prefix = true;  // false reads the whole prompt, whatever is cached
  int slot = -1;             // the slot that will name this conversation; -1 for the lowest one not in use
};

// Comes when the request gets its turn, and after each chunk of its prompt.
struct PromptProgress {
  int64_t total = 0;
  int64_t cached = 0;  // tokens that no layer has to see again
  int64_t done = 0;    // the cached ones included
  double seconds = 0;
};

// Natural logarithms, of the model's own distribution: before masks, penalties and temperature.
struct LogProbability {
  Token token = 0;
  float value = 0;
};

// One for each token drawn, except an end token.
struct GeneratedToken {
  Token token = 0;
  // Valid UTF-8 that holds no part of a stop string. Bytes that might become one come with a later event, or never.
  std::string text;
  float log_probability = 0;        // if asked for
  std::vector<LogProbability> top;  // likeliest first
};

enum class FinishReason { EndToken, StopString, TokenLimit, ContextFull };

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;     // of the prompt
  int64_t generated_tokens = 0;  // an end token included
  double prompt_seconds = 0;
  double generation_seconds = 0;
  int64_t drafted_tokens = 0;  // like the times, these two depend on the machine and its load
  int64_t accepted_tokens = 0;
};

struct Finished {
  FinishReason reason = FinishReason::EndToken;
  std::string text;         // the last of the reply, which was held back
  std::string stop_string;  // the one that was met
  Usage usage;
  int slot = 0;
};

struct Failure {
  enum class Kind { ContextOverflow, QueueFull, BadRequest, Stopping, Internal };

  Kind kind = Kind::Internal;
  std::string message;
  int64_t prompt_tokens = 0;  // these two for ContextOverflow
  int64_t context_tokens = 0;
};

// A request's last event is Finished or Failure.
using GenerationEvent = std::variant<PromptProgress, GeneratedToken, Finished, Failure>;

class EventChannel;

// A client's end of one request. Destroying it cancels the request within one chunk, and what was read stays cached.
// It may outlive the scheduler.
class Generation {
 public:
  explicit Generation(std::shared_ptr<EventChannel> channel, std::optional<Failure> refusal = {});
  Generation(Generation&&) noexcept = default;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  // Set if the request was turned away without being queued. The same Failure is also its only event.
  const std::optional<Failure>& refusal() const { return refusal_; }
  // Nothing if the time passes first.
  std::optional<GenerationEvent> next(std::chrono::milliseconds timeout);

 private:
  std::shared_ptr<EventChannel> channel_;
  std::optional<Failure> refusal_;
};

}  // namespace lockstep
