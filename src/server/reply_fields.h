#pragma once

// The fields of a reply that several APIs spell alike.

#include "server/json.h"
#include "server/reply.h"

namespace lockstep::api {

// Which of llama-server's figures a stream carries before its end.
struct StreamExtras {
  explicit StreamExtras(const Field& body)
      : progress(body["return_progress"].flag()), timings(body["timings_per_token"].flag()) {}

  bool progress;
  bool timings;
};

Json timings_json(const Usage& usage);
Json progress_json(const PromptProgress& progress);
Json bytes_json(std::string_view bytes);
// For each token, its text, bytes and log-probability, and those of the likeliest.
Json log_probabilities_json(std::span<const GeneratedToken> tokens, const Tokenizer& tokenizer);

}  // namespace lockstep::api
