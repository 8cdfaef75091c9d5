#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::hub {

constexpr std::string_view kDefaultQuant = "Q4_K_M";

// The files, among a repository's `names`, of the GGUF model that `quant` means: one file, or all the parts of a split
// set in order, whether or not they are among `names`. Empty if there is no such model. `quant` is a whole tag or a
// file name, in any case, or empty for a default.
std::vector<std::string> choose_gguf(std::span<const std::string> names, std::string_view quant);

// The tags that choose_gguf() accepts, sorted. Empty if there is no GGUF model.
std::vector<std::string> available_quants(std::span<const std::string> names);

}  // namespace lockstep::hub
