#include "sampling/recommended.h"

#include "base/error.h"

namespace lockstep {

SamplingOptions recommended_sampling(const Metadata& model, const std::function<void(const std::string&)>& note) {
  SamplingOptions sampling;
  try {
    sampling.temperature = static_cast<float>(model.real("general.sampling.temp", sampling.temperature));
    sampling.top_k = model.integer("general.sampling.top_k", sampling.top_k);
    sampling.top_p = static_cast<float>(model.real("general.sampling.top_p", sampling.top_p));
    sampling.min_p = static_cast<float>(model.real("general.sampling.min_p", sampling.min_p));
    sampling.repeat_penalty =
        static_cast<float>(model.real("general.sampling.penalty_repeat", sampling.repeat_penalty));
    sampling.repeat_last_n = model.integer("general.sampling.penalty_last_n", sampling.repeat_last_n);
    const Sampler refuses_bad_values(sampling);
  } catch (const Error& error) {
    note(fmt::format("the file's general.sampling keys are ignored: {}", error.what()));
    return {};
  }
  return sampling;
}

}  // namespace lockstep
