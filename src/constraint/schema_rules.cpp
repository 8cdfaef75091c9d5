#include "constraint/schema_rules.h"

#include <algorithm>
#include <cassert>

#include "text/utf8.h"

namespace lockstep {
namespace {

constexpr int32_t kDeepestIndent = 40;
constexpr int kBoundedDecimals = 9;

TextRules::Characters characters_to_escape() {
  TextRules::Characters characters{"\"", "\\"};
  for (char control = 0; control < ' '; ++control) characters.emplace(1, control);
  return characters;
}

// One character of a JSON string. Surrogates come only in pairs.
Rule json_character(TextRules& rules) {
  const Rule hex = rules.byte_among("0123456789abcdefABCDEF");
  const Rule d = rules.byte_among("dD");
  const Rule code = rules.choice({
      rules.sequence({rules.byte_among("0123456789abcefABCEF"), hex, hex, hex}),
      rules.sequence({d, rules.byte_range('0', '7'), hex, hex}),
      rules.sequence(
          {d, rules.byte_among("89abAB"), hex, hex, rules.text("\\u"), d, rules.byte_among("cdefCDEF"), hex, hex}),
  });
  const Rule escape = rules.choice({rules.byte_among("\"\\/bfnrt"), rules.sequence({rules.text("u"), code})});
  return rules.choice({rules.character_except(characters_to_escape()), rules.sequence({rules.text("\\"), escape})});
}

// Short enough to end, and never to overflow a double.
Rule json_number(TextRules& rules) {
  const Rule digit = rules.byte_range('0', '9');
  const Rule whole = rules.sequence({rules.byte_range('1', '9'), rules.repeat(digit, {0, 19})});
  const Rule fraction = rules.sequence({rules.text("."), rules.repeat(digit, {1, 20})});
  const Rule exponent =
      rules.sequence({rules.byte_among("eE"), rules.optional(rules.byte_among("+-")), rules.repeat(digit, {1, 2})});
  return rules.sequence({rules.optional(rules.text("-")), rules.choice({rules.text("0"), whole}),
                         rules.optional(fraction), rules.optional(exponent)});
}

// In JSON a reserved text lies within a string, where its first character can be written as an escape.
std::string with_reserved_texts_escaped(std::string_view json) {
  std::string escaped;
  while (!json.empty()) {
    const auto begins_here = [&](std::string_view reserved) { return json.starts_with(reserved); };
    const bool escapes = std::ranges::any_of(kReservedTexts, begins_here);
    const std::string_view first = json.substr(0, first_utf8_unit(json).length);
    assert(!escapes || first == "<" || first == "｜");
    escaped += !escapes ? first : first == "<" ? "\\u003c" : "\\uff5c";
    json.remove_prefix(first.size());
  }
  return escaped;
}

std::vector<std::string> member_names(const ValueShape& shape) {
  std::vector<std::string> names;
  names.reserve(shape.members.size());
  for (const ValueShape::Member& member : shape.members) names.push_back(member.name);
  return names;
}

}  // namespace

SchemaRules::SchemaRules(TextRules& rules, std::optional<ParameterSyntax> parameter)
    : rules_(rules), parameter_(std::move(parameter)) {
  const Rule new_line = rules.sequence({rules.text("\n"), rules.repeat(rules.byte_among(" \t"), {0, kDeepestIndent})});
  space_ = rules.choice({Grammar::kEmpty, rules.text(" "), new_line});
  comma_ = rules.sequence({rules.text(","), space_});
  colon_ = rules.sequence({rules.text(":"), rules.optional(rules.text(" "))});
  quote_ = rules.text("\"");
  string_character_ = json_character(rules);
  integer_ = rules.number_within({}, 0);
  number_ = json_number(rules);
  if (!parameter_) return;
  parameter_begin_ = rules.markup(parameter_->begin);
  before_string_ = rules.markup(parameter_->before_string);
  before_json_ = rules.markup(parameter_->before_json);
  parameter_end_ = rules.markup(parameter_->end);
}

Rule SchemaRules::compile(std::string_view text, bool strict, Form form) {
  Schema schema(text, strict, schema_steps_);
  rule_of_task_.clear();
  const Rule root = rule_for(schema.root(), form);
  while (!unfilled_.empty()) {
    const auto [task, rule] = std::move(unfilled_.back());
    unfilled_.pop_back();
    rules_.add_alternative(rule, of_shape(schema.shape(task.first), task.second));
  }
  return root;
}

Rule SchemaRules::rule_for(const Conjunction& conjunction, Form form) {
  const auto [entry, is_new] = rule_of_task_.try_emplace({conjunction, form});
  if (is_new) {
    entry->second = rules_.choice({});
    unfilled_.emplace_back(*entry);
  }
  return entry->second;
}

Rule SchemaRules::of_shape(const ValueShape& shape, Form form) {
  if (!shape.alternatives.empty()) {
    const Rule any = rules_.choice({});
    for (const Conjunction& each : shape.alternatives) rules_.add_alternative(any, rule_for(each, form));
    return any;
  }
  if (form == Form::Json) return json_of(shape, shape.written_types);
  if (form == Form::Parameter) {
    return rules_.choice({rules_.sequence({before_string_, raw_string_of(shape)}),
                          rules_.sequence({before_json_, json_of(shape, shape.written_types & ~ValueShape::String)})});
  }
  if (!parameter_) return json_of(shape, shape.written_types & ValueShape::Object);
  return (shape.written_types & ValueShape::Object) && !shape.constants ? parameters_of(shape) : Grammar::kNever;
}

Rule SchemaRules::json_of(const ValueShape& shape, unsigned types) {
  if (shape.constants) {
    std::vector<std::string> texts;
    for (const ValueShape::Constant& constant : *shape.constants) {
      if (constant.type & types) texts.push_back(with_reserved_texts_escaped(constant.json));
    }
    return rules_.one_of(std::move(texts));
  }
  const bool bounded = shape.range != NumberRange{};
  std::vector<Rule> kinds;
  if (types & ValueShape::Null) kinds.push_back(rules_.text("null"));
  if (types & ValueShape::Boolean) kinds.insert(kinds.end(), {rules_.text("true"), rules_.text("false")});
  if (types & ValueShape::Fraction) {
    kinds.push_back(bounded ? rules_.number_within(shape.range, kBoundedDecimals) : number_);
  } else if (types & ValueShape::Integer) {
    kinds.push_back(bounded ? rules_.number_within(shape.range, 0) : integer_);
  }
  if (types & ValueShape::String) {
    kinds.push_back(
        rules_.sequence({quote_, rules_.taking_plain_text(rules_.repeat(string_character_, shape.length)), quote_}));
  }
  if (types & ValueShape::Array) kinds.push_back(array_of(shape));
  if (types & ValueShape::Object) kinds.push_back(object_of(shape));
  return rules_.choice(std::move(kinds));
}

Rule SchemaRules::raw_string_of(const ValueShape& shape) {
  if (!(shape.written_types & ValueShape::String)) return Grammar::kNever;
  if (shape.constants) {
    std::vector<std::string> texts;
    for (const ValueShape::Constant& constant : *shape.constants) {
      if (constant.type == ValueShape::String && !has_reserved_text(constant.string)) texts.push_back(constant.string);
    }
    return rules_.one_of(std::move(texts));
  }
  return rules_.any_text(shape.length);
}

Rule SchemaRules::array_of(const ValueShape& shape) {
  const auto [least, most] = shape.item_count;
  if (least > most) return Grammar::kNever;
  // The first item, which has no comma, and those with schemas of their own are spelled out.
  const int32_t spelled = std::min(most, std::max(1, static_cast<int32_t>(shape.first_items.size())));
  const Rule other = rule_for(shape.other_items, Form::Json);
  Rule items = rules_.repeat(rules_.sequence({comma_, other}),
                             {std::max(least - spelled, 0), most == CountRange::kUnlimited ? most : most - spelled});
  items = rules_.sequence({items, space_});
  for (int32_t i = spelled - 1; i >= 0; --i) {
    const Rule item = i < std::ssize(shape.first_items) ? rule_for(shape.first_items[i], Form::Json) : other;
    items = rules_.sequence({i == 0 ? space_ : comma_, item, items});
    if (i >= least) items = rules_.choice({items, space_});
  }
  return rules_.sequence({rules_.text("["), items, rules_.text("]")});
}

// The listed members in their order, each unless it is optional, and then any number of others.
Rule SchemaRules::member_list(const ValueShape& shape, const std::vector<Rule>& listed, Rule other, Rule separator,
                              Rule after_last) {
  Rule after_one = rules_.repeat(rules_.sequence({separator, other}), {});
  Rule at_least_one = rules_.sequence({other, after_one});
  Rule none = Grammar::kEmpty;
  for (size_t i = listed.size(); i-- > 0;) {
    const Rule from_this = rules_.sequence({listed[i], after_one});
    at_least_one = shape.members[i].required ? from_this : rules_.choice({from_this, at_least_one});
    if (shape.members[i].required) none = Grammar::kNever;
    after_one = rules_.choice({none, rules_.sequence({separator, at_least_one})});
  }
  return rules_.choice({none, rules_.sequence({at_least_one, after_last})});
}

Rule SchemaRules::object_of(const ValueShape& shape) {
  std::vector<Rule> listed;
  listed.reserve(shape.members.size());
  for (const ValueShape::Member& member : shape.members) {
    const Rule name = rules_.text(with_reserved_texts_escaped(member.json_name));
    listed.push_back(rules_.sequence({name, colon_, rule_for(member.value, Form::Json)}));
  }
  Rule other = Grammar::kNever;
  if (shape.other_members) {
    const Rule any_name = rules_.taking_plain_text(rules_.repeat(string_character_, {}));
    const Rule name = rules_.none_of(member_names(shape), characters_to_escape(), any_name);
    other = rules_.sequence({quote_, name, quote_, colon_, rule_for(*shape.other_members, Form::Json)});
  }
  return rules_.sequence(
      {rules_.text("{"), space_, member_list(shape, listed, other, comma_, space_), rules_.text("}")});
}

Rule SchemaRules::parameters_of(const ValueShape& shape) {
  const auto parameter = [&](Rule name, const Conjunction& value) {
    return rules_.sequence({parameter_begin_, name, rule_for(value, Form::Parameter), parameter_end_});
  };
  std::vector<Rule> listed;
  listed.reserve(shape.members.size());
  for (const ValueShape::Member& member : shape.members) {
    const bool fits_in_tag = member.name.find_first_of("\"\n") == std::string::npos && !has_reserved_text(member.name);
    listed.push_back(fits_in_tag ? parameter(rules_.text(member.name), member.value) : Grammar::kNever);
  }
  Rule other = Grammar::kNever;
  if (shape.other_members) {
    TextRules::Characters excluded = characters_to_escape();
    excluded.insert({"<", ">", "｜"});
    std::vector<std::string> taken = member_names(shape);
    taken.emplace_back();
    const Rule rest = rules_.repeat(rules_.character_except(excluded), {0, 63});
    other = parameter(rules_.none_of(taken, excluded, rest), *shape.other_members);
  }
  return member_list(shape, listed, other, Grammar::kEmpty, Grammar::kEmpty);
}

}  // namespace lockstep
