#include "base/error.h"
#include "hub/model_source.h"

namespace lockstep {

std::filesystem::path pull_model(std::string_view) { fail("this build cannot download models"); }
std::filesystem::path update_model(std::string_view name) { return pull_model(name); }
std::filesystem::path local_model(const std::filesystem::path& path) { return path; }

}  // namespace lockstep
