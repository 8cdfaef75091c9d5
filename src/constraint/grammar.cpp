#include "constraint/grammar.h"

#include <algorithm>
#include <cassert>

#include "base/error.h"

namespace lockstep {

Grammar::Grammar() {
  choice({});
  sequence({});
}

Rule Grammar::add(Node node) {
  if (std::ssize(nodes_) == kMostRules) fail("the schema needs more than {} grammar rules; simplify it", kMostRules);
  nodes_.push_back(std::move(node));
  return static_cast<Rule>(nodes_.size() - 1);
}

Rule Grammar::text(std::string_view bytes) {
  return bytes.empty() ? kEmpty : add({.kind = Node::Kind::Text, .text = std::string(bytes)});
}

Rule Grammar::byte_range(uint8_t lowest, uint8_t highest) {
  if (lowest > highest) return kNever;
  return add({.kind = Node::Kind::Bytes, .bytes = ~ByteSet() >> (255 - highest + lowest) << lowest});
}

Rule Grammar::byte_among(std::string_view bytes) {
  Node node{.kind = Node::Kind::Bytes};
  for (const char byte : bytes) node.bytes.set(static_cast<uint8_t>(byte));
  return add(std::move(node));
}

Rule Grammar::marker(Token token) { return add({.kind = Node::Kind::Marker, .marker = token}); }

Rule Grammar::sequence(std::vector<Rule> parts) {
  return add({.kind = Node::Kind::Sequence, .children = std::move(parts)});
}

Rule Grammar::choice(std::vector<Rule> alternatives) {
  return add({.kind = Node::Kind::Choice, .children = std::move(alternatives)});
}

Rule Grammar::repeat(Rule rule, CountRange count) {
  return count.least > count.most ? kNever : add({.kind = Node::Kind::Repeat, .count = count, .children = {rule}});
}

void Grammar::add_alternative(Rule choice, Rule alternative) {
  assert(choice != kNever && nodes_[choice].kind == Node::Kind::Choice);
  nodes_[choice].children.push_back(alternative);
}

Rule Grammar::taking_plain_text(Rule rule) {
  nodes_[rule].takes_plain_text = rule != kNever;
  return rule;
}

std::vector<bool> Grammar::satisfiable_rules() const {
  std::vector<std::vector<Rule>> users(nodes_.size());
  std::vector<int64_t> missing(nodes_.size());  // how many more of its children must prove satisfiable
  std::vector<Rule> proven;
  for (Rule rule = 0; rule < std::ssize(nodes_); ++rule) {
    const Node& node = nodes_[rule];
    for (const Rule child : node.children) users[child].push_back(rule);
    missing[rule] = node.kind == Node::Kind::Sequence ? std::ssize(node.children)
                                                      : node.kind == Node::Kind::Choice || node.count.least > 0;
    if (missing[rule] == 0) proven.push_back(rule);
  }
  std::vector<bool> satisfiable(nodes_.size());
  while (!proven.empty()) {
    const Rule rule = proven.back();
    proven.pop_back();
    satisfiable[rule] = true;
    for (const Rule user : users[rule]) {
      if (--missing[user] == 0) proven.push_back(user);
    }
  }
  return satisfiable;
}

void Grammar::require_satisfiable(Rule rule) const {
  if (!satisfiable_rules()[rule]) fail("no value satisfies the schema; look for conflicting bounds or endless nesting");
}

bool has_reserved_text(std::string_view text) {
  return std::ranges::any_of(kReservedTexts, [&](std::string_view reserved) { return text.contains(reserved); });
}

}  // namespace lockstep
