#pragma once

#include <span>

#include "base/numbers.h"

namespace lockstep {

// Limits one reply to the texts of some form. Calls alternate, beginning with apply(). An Error ends that reply alone.
class TokenMask {
 public:
  virtual ~TokenMask() = default;

  // Sets the logit of each token that may not come next to -inf. A token that ends generation is one like any other:
  // it is allowed where the text is complete, and is then all that is left if nothing can follow.
  virtual void apply(std::span<float> logits) = 0;
  // The token that was drawn, unless it ends generation.
  virtual void accept(Token token) = 0;
};

}  // namespace lockstep
