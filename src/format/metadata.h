#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lockstep {

// GGUF's ids for the types of metadata values.
enum class ValueType : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

// One value or an array of them. Integers and booleans of every width are held as int64_t (a U64 by its bits).
struct Value {
  ValueType type;  // of the value, or of an array's items
  bool is_array = false;
  std::variant<std::vector<int64_t>, std::vector<double>, std::vector<std::string>> items;
};

// A file's keys and values. A getter without a fallback throws an Error that names a missing key, and every getter
// throws one for a value of the wrong kind. An integer serves as a real, and a single value as an array of one.
class Metadata {
 public:
  using Entries = std::map<std::string, Value, std::less<>>;

  bool contains(std::string_view key) const;
  int64_t integer(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback) const;
  double real(std::string_view key) const;
  double real(std::string_view key, double fallback) const;
  bool boolean(std::string_view key, bool fallback) const;
  const std::string& string(std::string_view key) const;
  std::string string(std::string_view key, std::string_view fallback) const;
  const std::vector<int64_t>& integers(std::string_view key) const;
  std::vector<double> reals(std::string_view key) const;
  const std::vector<std::string>& strings(std::string_view key) const;

  // These replace any earlier value of the key.
  void set(std::string_view key, Value value);
  void set_integer(std::string_view key, int64_t value, ValueType type = ValueType::U32);
  void set_real(std::string_view key, double value);  // as F32
  void set_boolean(std::string_view key, bool value);
  void set_string(std::string_view key, std::string value);
  void erase(std::string_view key);

  const Entries& entries() const { return entries_; }

 private:
  Entries entries_;
};

}  // namespace lockstep
