#pragma once

// JSON from clients and models, whose keys keep their order.

#include <cstdint>
#include <exception>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace lockstep {

inline constexpr size_t kDeepestJson = 64;  // copying, comparing and printing a value all recurse
inline constexpr int64_t kMostJsonValues = int64_t{1} << 20;
inline constexpr int64_t kMostJsonMembers = 1024;  // of one object, whose keys are searched one by one

// An Error that begins with `what` if the text is past the limits above. It need not be JSON.
void check_json_limits(std::string_view text, std::string_view what, int64_t most_values = kMostJsonValues,
                       int64_t most_members = kMostJsonMembers);
// The same Error, or one for bad syntax.
nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view what);

// The JSON library's message, without its code.
std::string_view json_error_text(const std::exception& error);

}  // namespace lockstep
