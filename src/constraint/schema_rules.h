#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "chat/call_syntax.h"
#include "constraint/schema.h"
#include "constraint/text_rules.h"

namespace lockstep {

// Adds to a grammar the rules for values that satisfy schemas.
class SchemaRules {
 public:
  // With `parameter`, arguments are written as DSML parameters, and otherwise as a JSON object.
  explicit SchemaRules(TextRules& rules, std::optional<ParameterSyntax> parameter = {});

  Rule value(std::string_view schema) { return compile(schema, true, Form::Json); }
  Rule arguments(std::string_view schema, bool strict) { return compile(schema, strict, Form::Arguments); }

 private:
  // A Parameter is what follows a DSML parameter's name, up to its closing tag.
  enum class Form { Json, Arguments, Parameter };
  using Task = std::pair<Conjunction, Form>;

  Rule compile(std::string_view text, bool strict, Form form);
  Rule rule_for(const Conjunction& conjunction, Form form);
  Rule of_shape(const ValueShape& shape, Form form);
  Rule json_of(const ValueShape& shape, unsigned types);
  Rule raw_string_of(const ValueShape& shape);
  Rule array_of(const ValueShape& shape);
  Rule object_of(const ValueShape& shape);
  Rule parameters_of(const ValueShape& shape);
  Rule member_list(const ValueShape& shape, const std::vector<Rule>& listed, Rule other, Rule separator,
                   Rule after_last);

  TextRules& rules_;
  std::optional<ParameterSyntax> parameter_;
  size_t schema_steps_ = 0;
  Rule space_, comma_, colon_, quote_, string_character_, integer_, number_;
  Rule parameter_begin_{}, before_string_{}, before_json_{}, parameter_end_{};
  // A rule is handed out empty and filled later, so recursive schemas need no recursion here.
  std::map<Task, Rule> rule_of_task_;
  std::vector<std::pair<Task, Rule>> unfilled_;
};

}  // namespace lockstep
