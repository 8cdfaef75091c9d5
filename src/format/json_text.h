#pragma once

// For source files only: the JSON library is slow to compile.

#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "format/ordered_json.h"

namespace lockstep {

// Parses `text` and returns what `use` makes of it. Bad syntax, and any value that `use` finds missing or of the wrong
// kind, becomes an Error that names `source`.
template <class Use>
auto with_json(std::string_view text, std::string_view source, Use use) {
  check_json_limits(text, source, INT64_MAX, INT64_MAX);  // a vocabulary is one large object
  try {
    return use(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    fail("{} is malformed: {:.300}", source, json_error_text(error));
  }
}

// An object's member, or null if there is none.
inline const nlohmann::json& member(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

inline bool is_integer_in(const nlohmann::json& value, int64_t least, int64_t most) {
  return value.is_number_integer() && value.get<int64_t>() >= least && value.get<int64_t>() <= most;
}

}  // namespace lockstep
