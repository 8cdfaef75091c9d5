#pragma once

#include <functional>
#include <string>

#include "format/metadata.h"
#include "sampling/sampler.h"

namespace lockstep {

// Our defaults, overridden by a file's `general.sampling.` keys. Advice that cannot be followed is no reason to refuse
// a model: all of it is then passed over, and `note` is told why.
SamplingOptions recommended_sampling(const Metadata& model, const std::function<void(const std::string&)>& note);

}  // namespace lockstep
