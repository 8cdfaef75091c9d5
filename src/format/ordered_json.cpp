#include "format/ordered_json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"

namespace lockstep {
namespace {

// The library's own builder copies an object's members whenever the object grows, so a large value deep inside wide
// objects is copied hundreds of times. This one makes each object when its size is known.
class OrderedBuilder {
 public:
  using Json = nlohmann::ordered_json;

  explicit OrderedBuilder(std::string_view what) : what_(what) {}
  Json take() { return std::move(open_[0].values[0]); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool binary(const Json::binary_t& /*value*/) { return false; }

  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(close().values); }

  bool start_object(size_t /*size*/) { return open(); }
  bool key(const std::string& name) {
    open_.back().keys.push_back(name);
    return true;
  }
  bool end_object() {
    Level level = close();
    Json::object_t members;
    members.reserve(level.keys.size());
    for (size_t i = 0; i < level.keys.size(); ++i) members[level.keys[i]] = std::move(level.values[i]);
    return add(std::move(members));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) const {
    fail("{} is not JSON: {:.300}", what_, json_error_text(error));
  }

 private:
  struct Level {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  bool open() {
    open_.emplace_back();
    return true;
  }
  Level close() {
    Level level = std::move(open_.back());
    open_.pop_back();
    return level;
  }

  std::string_view what_;
  std::vector<Level> open_{1};
};

}  // namespace

void check_json_limits(std::string_view text, std::string_view what, int64_t most_values, int64_t most_members) {
  std::vector<int64_t> members;  // so far, of each open array or object
  int64_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '{' || c == '[' || c == ',') {
      if (c != ',') members.push_back(0);
      if (members.size() > kDeepestJson) fail("{} is nested deeper than the limit of {} levels", what, kDeepestJson);
      if (++values > most_values) fail("{} has more than the limit of {} values", what, most_values);
    } else if (!members.empty() && (c == '}' || c == ']')) {
      members.pop_back();
    } else if (!members.empty() && c == ':' && ++members.back() > most_members) {
      fail("{} has an object with more than the limit of {} keys", what, most_members);
    }
  }
}

nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view what) {
  check_json_limits(text, what);
  OrderedBuilder builder(what);
  nlohmann::ordered_json::sax_parse(text, &builder);
  return builder.take();
}

std::string_view json_error_text(const std::exception& error) {
  const std::string_view text = error.what();
  return text.substr(text.find(' ') + 1);
}

}  // namespace lockstep
