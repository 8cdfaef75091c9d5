#pragma once

#include "cli/flags.h"

namespace lockstep {

// The flags of llama.cpp and ik_llama.cpp that mean nothing here. Each that is used prints one line with the reason.
void declare_foreign_flags(Flags& flags);

}  // namespace lockstep
