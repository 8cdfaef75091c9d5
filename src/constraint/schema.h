#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "constraint/grammar.h"
#include "constraint/number_range.h"

namespace lockstep {

// Subschemas that one value must all satisfy, with $ref and allOf followed. With none, any value does.
struct Conjunction {
  std::vector<const nlohmann::ordered_json*> parts;
  std::vector<const nlohmann::ordered_json*> decided;  // the lists of anyOf and oneOf that have a branch in `parts`
  bool or_null = false;

  auto operator<=>(const Conjunction&) const = default;
};

// What a conjunction asks of a value.
struct ValueShape {
  enum Type : unsigned { Null = 1, Boolean = 2, Integer = 4, Fraction = 8, String = 16, Array = 32, Object = 64 };
  static constexpr unsigned kAnyType = 127;

  struct Constant {
    const nlohmann::ordered_json* value;
    Type type;
    std::string json;
    std::string string;  // the characters of a String
  };
  struct Member {
    std::string name;
    std::string json_name;
    Conjunction value;
    bool required = false;
  };

  // If there are any, the value is one of these, and no other field counts.
  std::vector<Conjunction> alternatives;
  const nlohmann::ordered_json* one_of = nullptr;  // the subschema that wants them to exclude each other

  unsigned valid_types = kAnyType;
  unsigned written_types = kAnyType;  // fewer where `properties` or `items` shows which type was meant
  std::optional<std::vector<Constant>> constants;
  NumberRange range;
  CountRange length;
  CountRange item_count;
  std::vector<Conjunction> first_items;
  Conjunction other_items;
  std::vector<Member> members;
  std::optional<Conjunction> other_members;  // absent if none is to be written
};

// Reads the JSON-schema subset of docs/constrained-output.md. Whatever lies outside it is an Error if `strict`, and is
// otherwise passed over.
class Schema {
 public:
  // `steps` counts the work done, against a limit that a request's schemas share.
  Schema(std::string_view text, bool strict, size_t& steps);
  ~Schema();

  Conjunction root();
  // Valid as long as the schema is.
  const ValueShape& shape(const Conjunction& conjunction);

 private:
  using Json = nlohmann::ordered_json;

  void spend(size_t steps);
  void refuse(const Json& subschema, std::string_view keyword, std::string_view reason) const;
  const Json* keyword(const Json& subschema, std::string_view name) const;
  const Json* referent(const Json& subschema);
  void conjoin(Conjunction& conjunction, const Json& subschema);

  const ValueShape& merged(const Conjunction& conjunction);
  bool split(const Conjunction& conjunction, ValueShape& shape);
  void merge_types(const Json& part, ValueShape& shape) const;
  void merge_bounds(const Json& part, ValueShape& shape) const;
  void merge_items(const Conjunction& conjunction, ValueShape& shape);
  void merge_members(const Conjunction& conjunction, ValueShape& shape);
  void merge_constants(const Json& part, ValueShape& shape);
  bool excludes(const Conjunction& written, const Conjunction& other, int depth);

  std::unique_ptr<const Json> document_;
  bool strict_;
  size_t& steps_;
  std::map<const Json*, const Json*> referents_;
  std::map<Conjunction, ValueShape> shapes_;
};

}  // namespace lockstep
