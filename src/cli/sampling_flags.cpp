#include "cli/sampling_flags.h"

#include <random>

#include "base/log.h"
#include "sampling/recommended.h"

namespace lockstep {
namespace {

Flags flags_that_set(SamplingOptions& sampling) {
  Flags flags;
  flags.real("--temp,--temperature", sampling.temperature, "0 always takes the likeliest token");
  flags.integer("--top-k", sampling.top_k, -1, INT32_MAX, "Keep this many tokens; 0 is off");
  flags.real("--top-p", sampling.top_p, "Keep this share of the probability; 1 is off");
  flags.real("--min-p", sampling.min_p, "Keep tokens at least this likely relative to the best; 0 is off");
  flags.real("--repeat-penalty", sampling.repeat_penalty, "Divides the logits of recent tokens");
  flags.integer("--repeat-last-n", sampling.repeat_last_n, -1, INT32_MAX, "How many tokens are recent; -1 for all");
  flags.real("--presence-penalty", sampling.presence_penalty, "Taken off a recent token's logit once");
  flags.real("--frequency-penalty", sampling.frequency_penalty, "Taken off for each recent occurrence");
  return flags;
}

}  // namespace

void SamplingFlags::declare(Flags& flags) {
  const Flags own = flags_that_set(by_flags_);
  for (size_t place = 0; place < own.all().size(); ++place) {
    Flag flag = own.all()[place];
    flag.set = [this, place, set = flag.set](const std::string& value) {
      set(value);
      uses_.emplace_back(place, value);
    };
    flags.add(std::move(flag));
  }
  flags.integer("-s,--seed", seed_, -1, INT64_MAX, "The same seed gives the same text; -1 for a random one");
}

SamplingOptions SamplingFlags::options_for(const Metadata& model) const {
  SamplingOptions sampling =
      recommended_sampling(model, [](const std::string& note) { log_line("warning: {}", note); });
  const Flags own = flags_that_set(sampling);
  for (const auto& [place, value] : uses_) own.all()[place].set(value);
  sampling.seed = seed_ >= 0 ? seed_ : std::random_device()();
  return sampling;
}

}  // namespace lockstep
