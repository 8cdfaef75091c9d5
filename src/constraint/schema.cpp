#include "constraint/schema.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "format/ordered_json.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

using SchemaJson = nlohmann::ordered_json;
using enum ValueShape::Type;

constexpr size_t kMostSchemaBytes = 1 << 18;
constexpr size_t kMostSchemaSteps = 1'000'000;
constexpr int kDeepestExclusion = 6;

constexpr std::string_view kAnnotations[] = {"$schema",
                                             "$id",
                                             "id",
                                             "$comment",
                                             "$defs",
                                             "definitions",
                                             "title",
                                             "description",
                                             "default",
                                             "examples",
                                             "example",
                                             "deprecated",
                                             "readOnly",
                                             "writeOnly",
                                             "contentEncoding",
                                             "contentMediaType",
                                             "format",
                                             "$anchor",
                                             "strict",
                                             "discriminator",
                                             "markdownDescription",
                                             "propertyOrdering"};

bool is_subschema(const SchemaJson& value) { return value.is_object() || value.is_boolean(); }
bool is_list(const SchemaJson& value) { return value.is_array() && !value.empty(); }
bool is_whole(const SchemaJson& number) { return std::trunc(number.get<double>()) == number.get<double>(); }
bool is_count(const SchemaJson& value) { return value.is_number() && value.get<double>() >= 0 && is_whole(value); }
bool is_number(const SchemaJson& value) { return value.is_number(); }
bool is_name_list(const SchemaJson& value) {
  return value.is_array() && std::ranges::all_of(value, &SchemaJson::is_string);
}

// The keywords that are enforced, and the values of each that can be.
const std::map<std::string_view, bool (*)(const SchemaJson&)> kKeywords = {
    {"$ref", [](const SchemaJson& value) { return value.is_string(); }},
    {"allOf", is_list},
    {"anyOf", is_list},
    {"oneOf", is_list},
    {"type", [](const SchemaJson& value) { return value.is_string() || is_name_list(value); }},
    {"nullable", [](const SchemaJson& value) { return value.is_boolean(); }},
    {"enum", [](const SchemaJson& value) { return value.is_array(); }},
    {"const", [](const SchemaJson&) { return true; }},
    {"minimum", is_number},
    {"maximum", is_number},
    {"exclusiveMinimum", is_number},
    {"exclusiveMaximum", is_number},
    {"minLength", is_count},
    {"maxLength", is_count},
    {"items", is_subschema},
    {"prefixItems", [](const SchemaJson& value) { return value.is_array(); }},
    {"minItems", is_count},
    {"maxItems", is_count},
    {"uniqueItems", [](const SchemaJson& value) { return value == false; }},
    {"properties", [](const SchemaJson& value) { return value.is_object(); }},
    {"required", is_name_list},
    {"additionalProperties", is_subschema},
    {"propertyNames", [](const SchemaJson& value) { return value == SchemaJson{{"type", "string"}}; }},
};

const std::map<std::string_view, unsigned> kTypesByName = {
    {"null", Null},     {"boolean", Boolean}, {"integer", Integer}, {"number", Integer | Fraction},
    {"string", String}, {"array", Array},     {"object", Object}};

const SchemaJson kNullSchema = {{"type", "null"}};
const SchemaJson kNullValue;

SchemaJson parse_schema(std::string_view text) {
  if (text.size() > kMostSchemaBytes) fail("the schema has {} bytes; the limit is {}", text.size(), kMostSchemaBytes);
  return parse_ordered_json(text, "the schema");
}

std::optional<std::string> path_to(const SchemaJson& target, const SchemaJson& from) {
  if (&from == &target) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& item : from.items()) {
    if (const auto rest = path_to(target, item.value())) return "/" + item.key() + *rest;
  }
  return std::nullopt;
}

ValueShape::Type type_of(const SchemaJson& value) {
  if (value.is_number()) return is_whole(value) ? Integer : Fraction;
  return value.is_null()      ? Null
         : value.is_boolean() ? Boolean
         : value.is_string()  ? String
         : value.is_array()   ? Array
                              : Object;
}

bool fits_bounds(const ValueShape::Constant& constant, const ValueShape& shape) {
  if (constant.type == String) {
    const int64_t length = character_count(constant.string);
    return shape.length.least <= length && length <= shape.length.most;
  }
  if (!constant.value->is_number()) return true;
  const auto number = constant.value->get<long double>();
  return shape.range.lowest <= number && number <= shape.range.highest;
}

}  // namespace

Schema::Schema(std::string_view text, bool strict, size_t& steps)
    : document_(std::make_unique<Json>(parse_schema(text))), strict_(strict), steps_(steps) {}

Schema::~Schema() = default;

Conjunction Schema::root() {
  Conjunction conjunction;
  conjoin(conjunction, *document_);
  return conjunction;
}

void Schema::spend(size_t steps) {
  steps_ += steps;
  if (steps_ > kMostSchemaSteps) fail("the schema has too many combinations of anyOf, oneOf and allOf; simplify it");
}

void Schema::refuse(const Json& subschema, std::string_view keyword, std::string_view reason) const {
  if (strict_) fail("'{}' at #{} in the schema {}", keyword, path_to(subschema, *document_).value_or(""), reason);
}

// Null unless it is there with a value that can be enforced.
const Schema::Json* Schema::keyword(const Json& subschema, std::string_view name) const {
  const auto found = subschema.find(name);
  return found != subschema.end() && kKeywords.at(name)(*found) ? &*found : nullptr;
}

const Schema::Json* Schema::referent(const Json& subschema) {
  const Json* reference = keyword(subschema, "$ref");
  if (!reference) return nullptr;
  const auto [entry, is_new] = referents_.try_emplace(reference);
  if (!is_new) return entry->second;
  const auto& address = reference->get_ref<const std::string&>();
  try {
    if (address.starts_with('#')) return entry->second = &document_->at(Json::json_pointer(address.substr(1)));
    refuse(subschema, "$ref", "must point into the schema itself, as #/$defs/NAME does");
  } catch (const Json::exception&) {
    refuse(subschema, "$ref", "points to nothing");
  }
  return nullptr;
}

void Schema::conjoin(Conjunction& conjunction, const Json& subschema) {
  const Json* nullable = keyword(subschema, "nullable");
  conjunction.or_null = conjunction.parts.empty() && nullable && *nullable == true;
  std::vector<const Json*> found{&subschema};
  const auto follow = [&](const Json* next) {
    spend(found.size());
    if (next && !std::ranges::contains(found, next)) found.push_back(next);
  };
  for (size_t visited = 0; visited < found.size();) {
    const Json& part = *found[visited++];
    spend(1 + part.size() + conjunction.parts.size());
    if (!is_subschema(part)) refuse(part, part.type_name(), "stands where a schema should: an object, true or false");
    bool constrains = part == false;
    if (part.is_object()) {
      for (const auto& [name, value] : part.get_ref<const Json::object_t&>()) {
        if (name.starts_with("x-") || std::ranges::contains(kAnnotations, name)) continue;
        const auto known = kKeywords.find(name);
        if (known == kKeywords.end()) {
          refuse(part, name, "is not supported; remove it");
        } else if (!known->second(value)) {
          refuse(part, name, "is not supported with that value");
        }
        constrains |= name != "$ref" && name != "allOf";
      }
    }
    if (constrains && !std::ranges::contains(conjunction.parts, &part)) conjunction.parts.push_back(&part);
    follow(referent(part));
    if (const Json* all = keyword(part, "allOf")) {
      for (const Json& each : *all) follow(&each);
    }
  }
}

const ValueShape& Schema::shape(const Conjunction& conjunction) {
  const ValueShape& shape = merged(conjunction);
  if (!shape.one_of || !strict_) return shape;
  for (const Conjunction& written : shape.alternatives) {
    for (const Conjunction& other : shape.alternatives) {
      if (&written != &other && !excludes(written, other, 0)) {
        refuse(*shape.one_of, "oneOf", "has branches that may overlap; use anyOf, or tell them apart by a const");
      }
    }
  }
  return shape;
}

const ValueShape& Schema::merged(const Conjunction& conjunction) {
  spend(1 + conjunction.parts.size());
  const auto [entry, is_new] = shapes_.try_emplace(conjunction);
  ValueShape& shape = entry->second;
  if (!is_new || split(conjunction, shape)) return shape;
  for (const Json* part : conjunction.parts) {
    spend(part->size());
    merge_types(*part, shape);
    merge_bounds(*part, shape);
  }
  merge_items(conjunction, shape);
  merge_members(conjunction, shape);

  const unsigned described = (shape.members.empty() ? 0U : Object) |
                             (shape.first_items.empty() && shape.other_items.parts.empty() ? 0U : Array);
  shape.written_types = shape.valid_types == ValueShape::kAnyType && described ? described : shape.valid_types;
  for (const Json* part : conjunction.parts) merge_constants(*part, shape);
  return shape;
}

// Opens the first choice that is still undecided.
bool Schema::split(const Conjunction& conjunction, ValueShape& shape) {
  if (conjunction.or_null) {
    shape.alternatives = {{conjunction.parts, conjunction.decided}, {{&kNullSchema}}};
    return true;
  }
  for (const Json* part : conjunction.parts) {
    for (const std::string_view name : {"anyOf", "oneOf"}) {
      const Json* branches = keyword(*part, name);
      if (!branches || std::ranges::contains(conjunction.decided, branches)) continue;
      for (const Json& branch : *branches) {
        Conjunction& alternative = shape.alternatives.emplace_back(conjunction);
        alternative.decided.push_back(branches);
        conjoin(alternative, branch);
      }
      if (name == "oneOf") shape.one_of = part;
      return true;
    }
  }
  return false;
}

void Schema::merge_types(const Json& part, ValueShape& shape) const {
  if (part == false) shape.valid_types = 0;
  const Json* names = keyword(part, "type");
  if (!names) return;
  const Json* nullable = keyword(part, "nullable");
  unsigned types = nullable && *nullable == true ? Null : 0U;
  for (const Json& name : *names) {  // a lone string iterates as itself
    const auto known = kTypesByName.find(name.get_ref<const std::string&>());
    if (known == kTypesByName.end()) refuse(part, "type", "names an unknown type, " + name.dump());
    types |= known == kTypesByName.end() ? ValueShape::kAnyType : known->second;
  }
  shape.valid_types &= types;
}

void Schema::merge_bounds(const Json& part, ValueShape& shape) const {
  const auto number = [&](std::string_view name, long double otherwise) {
    const Json* value = keyword(part, name);
    return value ? value->get<long double>() : otherwise;
  };
  const auto narrow = [&](CountRange& count, std::string_view least, std::string_view most) {
    count.least = static_cast<int32_t>(std::clamp<long double>(number(least, 0), count.least, CountRange::kUnlimited));
    count.most = static_cast<int32_t>(std::min<long double>(number(most, count.most), count.most));
  };
  narrow(shape.length, "minLength", "maxLength");
  narrow(shape.item_count, "minItems", "maxItems");

  auto& [lowest, highest] = shape.range;
  lowest = std::max(lowest, number("minimum", lowest));
  highest = std::min(highest, number("maximum", highest));
  if (const Json* bound = keyword(part, "exclusiveMinimum")) {
    lowest = std::max(lowest, std::nextafter(bound->get<long double>(), HUGE_VALL));
  }
  if (const Json* bound = keyword(part, "exclusiveMaximum")) {
    highest = std::min(highest, std::nextafter(bound->get<long double>(), -HUGE_VALL));
  }
}

void Schema::merge_items(const Conjunction& conjunction, ValueShape& shape) {
  for (const Json* part : conjunction.parts) {
    const Json* first = keyword(*part, "prefixItems");
    const Json* others = keyword(*part, "items");
    const size_t listed = first ? first->size() : 0;
    spend((listed + shape.first_items.size()) * conjunction.parts.size());
    if (listed > shape.first_items.size()) shape.first_items.resize(listed, shape.other_items);
    for (size_t i = 0; i < shape.first_items.size(); ++i) {
      if (const Json* item = i < listed ? &(*first)[i] : others) conjoin(shape.first_items[i], *item);
    }
    if (others) conjoin(shape.other_items, *others);
  }
}

void Schema::merge_members(const Conjunction& conjunction, ValueShape& shape) {
  std::map<std::string_view, size_t> index_of_name;
  Conjunction others;
  const auto member_called = [&](const std::string& name) {
    spend(1 + others.parts.size() + name.size() / 16);
    const auto [entry, is_new] = index_of_name.try_emplace(name, shape.members.size());
    if (is_new) shape.members.push_back({name, Json(name).dump(), others});
    return entry->second;
  };
  bool lists_members = false;
  bool mentions_others = false;
  for (const Json* part : conjunction.parts) {
    std::map<size_t, const Json*> listed;
    if (const Json* properties = keyword(*part, "properties")) {
      for (const auto& [name, value] : properties->get_ref<const Json::object_t&>())
        listed[member_called(name)] = &value;
    }
    // Patterns are not enforced, so any other member may be one of theirs.
    const bool has_patterns = part->contains("patternProperties");
    const Json* additional = has_patterns ? nullptr : keyword(*part, "additionalProperties");
    for (const auto& [index, value] : listed) conjoin(shape.members[index].value, *value);
    if (additional) {
      for (size_t i = 0; i < shape.members.size(); ++i) {
        if (!listed.contains(i)) conjoin(shape.members[i].value, *additional);
      }
      conjoin(others, *additional);
    }
    lists_members |= !listed.empty();
    mentions_others |= additional || has_patterns;
  }
  for (const Json* part : conjunction.parts) {
    if (const Json* required = keyword(*part, "required")) {
      for (const Json& name : *required)
        shape.members[member_called(name.get_ref<const std::string&>())].required = true;
    }
  }
  const bool forbids_others = std::ranges::any_of(others.parts, [](const Json* part) { return *part == false; });
  if (!forbids_others && (mentions_others || !lists_members)) shape.other_members = others;
}

void Schema::merge_constants(const Json& part, ValueShape& shape) {
  const bool describes_contents = !shape.members.empty() || shape.other_members != Conjunction{} ||
                                  !shape.first_items.empty() || shape.other_items != Conjunction{} ||
                                  shape.item_count != CountRange{};
  const Json* nullable = keyword(part, "nullable");
  for (const std::string_view name : {"enum", "const"}) {
    const Json* given = keyword(part, name);
    if (!given) continue;
    std::vector<ValueShape::Constant> kept;
    const auto consider = [&](const Json& value) {
      const ValueShape::Constant constant{&value, type_of(value), value.dump(),
                                          value.is_string() ? value.get<std::string>() : ""};
      spend(1 + constant.json.size() / 16 + (shape.constants ? shape.constants->size() : 0));
      if (value.is_structured() && describes_contents)
        refuse(part, name, "cannot stand beside keywords about contents");
      const auto equals = [&](const ValueShape::Constant& earlier) { return *earlier.value == value; };
      if (shape.constants && std::ranges::none_of(*shape.constants, equals)) return;
      if ((constant.type & shape.valid_types) && fits_bounds(constant, shape)) kept.push_back(constant);
    };
    if (name == "const") {
      consider(*given);
    } else {
      for (const Json& value : *given) consider(value);
    }
    if (nullable && *nullable == true) consider(kNullValue);
    shape.written_types = 0;
    for (const ValueShape::Constant& constant : kept) shape.written_types |= constant.type;
    shape.constants = std::move(kept);
  }
}

// True only if nothing that is written for `written` can satisfy `other`.
bool Schema::excludes(const Conjunction& written, const Conjunction& other, int depth) {
  if (depth > kDeepestExclusion) return false;
  const ValueShape& ours = merged(written);
  const ValueShape& theirs = merged(other);
  if (!ours.alternatives.empty()) {
    return std::ranges::all_of(ours.alternatives, [&](const auto& each) { return excludes(each, other, depth + 1); });
  }
  if (!theirs.alternatives.empty()) {
    return std::ranges::all_of(theirs.alternatives,
                               [&](const auto& each) { return excludes(written, each, depth + 1); });
  }
  const unsigned common = ours.written_types & (theirs.constants ? theirs.written_types : theirs.valid_types);
  if (common == 0) return true;
  if (ours.constants && theirs.constants) {
    spend(ours.constants->size() * theirs.constants->size());
    // Objects that differ only in the order of their keys would compare unequal.
    const auto may_equal = [](const auto& a, const auto& b) {
      return a.type == b.type && (a.value->is_structured() || *a.value == *b.value);
    };
    return std::ranges::find_first_of(*ours.constants, *theirs.constants, may_equal) == ours.constants->end();
  }
  if ((common & ~(Integer | Fraction)) == 0) {
    return ours.range.highest < theirs.range.lowest || theirs.range.highest < ours.range.lowest;
  }
  if (common != Object || ours.constants) return false;
  return std::ranges::any_of(theirs.members, [&](const ValueShape::Member& their) {
    spend(ours.members.size());
    const auto our = std::ranges::find(ours.members, their.name, &ValueShape::Member::name);
    if (our == ours.members.end()) return their.required && !ours.other_members;
    return (our->required || their.required) && excludes(our->value, their.value, depth + 1);
  });
}

}  // namespace lockstep
