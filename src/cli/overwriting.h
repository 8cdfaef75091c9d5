#pragma once

#include <initializer_list>
#include <string>

namespace lockstep {

// A UsageError if `output` names the same file as one of `others`, or any GGUF file. Empty names are passed over.
void refuse_to_overwrite(const std::string& output, std::initializer_list<std::string> others);

}  // namespace lockstep
