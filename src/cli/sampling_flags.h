#pragma once

#include "cli/flags.h"
#include "sampling/sampler.h"

namespace lockstep {

// `seed` is apart from the options, since -1 asks for a random one.
inline void declare_sampling_flags(Flags& flags, SamplingOptions& sampling, int64_t& seed) {
  flags.real("--temp,--temperature", sampling.temperature, "0 always takes the likeliest token");
  flags.integer("--top-k", sampling.top_k, -1, INT32_MAX, "Keep this many tokens; 0 is off");
  flags.real("--top-p", sampling.top_p, "Keep this share of the probability; 1 is off");
  flags.real("--min-p", sampling.min_p, "Keep tokens at least this likely relative to the best; 0 is off");
  flags.real("--repeat-penalty", sampling.repeat_penalty, "Divides the logits of recent tokens");
  flags.integer("--repeat-last-n", sampling.repeat_last_n, -1, INT32_MAX, "How many tokens are recent; -1 for all");
  flags.real("--presence-penalty", sampling.presence_penalty, "Taken off a recent token's logit once");
  flags.real("--frequency-penalty", sampling.frequency_penalty, "Taken off for each recent occurrence");
  flags.integer("-s,--seed", seed, -1, INT64_MAX, "The same seed gives the same text; -1 for a random one");
}

}  // namespace lockstep
