#include "constraint/matcher.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace lockstep {
namespace {

using NodeKind = Grammar::Node::Kind;

// An ambiguous, recursive grammar doubles its readings at each level. Every reading can be completed by itself, so
// dropping the later ones narrows what may be written and never lets a wrong text through.
constexpr size_t kMostReadings = 1024;
// Other replies wait while a mask is computed. This many take a fraction of a second.
constexpr size_t kMostUnfoldedFramesPerToken = 500'000;
constexpr size_t kMostRememberedStates = 2048;
constexpr size_t kMostRememberedFrames = 200'000;

// The longest end of `text` that a reserved text begins with, as a view of that one.
std::string_view reserved_beginning(std::string_view text) {
  for (; !text.empty(); text.remove_prefix(1)) {
    for (const std::string_view reserved : kReservedTexts) {
      if (reserved.starts_with(text)) return reserved.substr(0, text.size());
    }
  }
  return {};
}

const ByteSet kReservedBytes = [] {
  ByteSet bytes;
  for (const std::string_view reserved : kReservedTexts) {
    for (const char byte : reserved) bytes.set(static_cast<uint8_t>(byte));
  }
  return bytes;
}();

}  // namespace

size_t Matcher::FrameHash::operator()(const Frame& frame) const {
  constexpr size_t kOdd = 0x9E3779B97F4A7C15;
  return (frame.rule * kOdd + frame.position) * kOdd + frame.below;
}

Matcher::Matcher(Grammar grammar, Rule root)
    : grammar_(std::move(grammar)), root_(root), satisfiable_(grammar_.satisfiable_rules()) {
  forget();
}

void Matcher::forget() {
  frames_.clear();
  stack_of_frame_.clear();
  states_.clear();
  state_of_origins_.clear();
  steps_.clear();
  state_of({});  // becomes kDead
}

Matcher::State Matcher::start() { return satisfiable_[root_] ? state_of({push(root_, 0, kBottom)}) : kDead; }

Matcher::Stack Matcher::push(Rule rule, int32_t position, Stack below) {
  const auto [entry, is_new] = stack_of_frame_.try_emplace({rule, position, below}, frames_.size());
  if (is_new) frames_.push_back(entry->first);
  return entry->second;
}

Matcher::State Matcher::state_of(const std::vector<Stack>& origins, std::string_view reserved_so_far) {
  const auto [entry, is_new] = state_of_origins_.try_emplace({origins, reserved_so_far}, states_.size());
  if (is_new) {
    Readings& readings = states_.emplace_back(unfold(origins));
    readings.reserved_so_far = reserved_so_far;
    if (!reserved_so_far.empty()) readings.plain_room = 0;
    steps_.resize(states_.size() * kStepsPerState, kUnknown);
  }
  return entry->second;
}

Matcher::Readings Matcher::unfold(const std::vector<Stack>& origins) {
  Readings readings{.origins = origins};
  std::vector<Stack> pending(origins.rbegin(), origins.rend());
  std::unordered_set<Stack> seen;
  while (!pending.empty() && readings.waiting.size() < kMostReadings) {
    const Stack stack = pending.back();
    pending.pop_back();
    if (stack == kBottom) readings.complete = true;
    if (stack == kBottom || !seen.insert(stack).second) continue;

    const auto [rule, position, below] = frames_[stack];
    if (!satisfiable_[rule]) continue;
    const Grammar::Node& node = grammar_[rule];
    const bool unlimited = node.count.most == CountRange::kUnlimited;
    if (node.takes_plain_text) readings.plain_room = std::max(readings.plain_room, node.count.most - position);
    switch (node.kind) {
      case NodeKind::Choice:
        for (size_t i = node.children.size(); i-- > 0;) pending.push_back(push(node.children[i], 0, below));
        break;
      case NodeKind::Sequence: {
        // The last part takes its sequence's place, so that a rule which ends in itself does not deepen the stack.
        const Stack rest = position + 1 < std::ssize(node.children) ? push(rule, position + 1, below) : below;
        pending.push_back(node.children.empty() ? below : push(node.children[position], 0, rest));
        break;
      }
      case NodeKind::Repeat:
        if (position >= node.count.least) pending.push_back(below);
        if (position < node.count.most) {
          // Counting stops once it can make no difference, so that a long string stays in one state.
          const int32_t done = unlimited && position >= node.count.least ? position : position + 1;
          pending.push_back(push(node.children[0], 0, push(rule, done, below)));
        }
        break;
      default:
        readings.waiting.push_back(stack);
    }
  }
  unfolded_frames_ += seen.size();
  if (unfolded_frames_ > kMostUnfoldedFramesPerToken) fail("too many of the schema's alternatives overlap; merge them");
  return readings;
}

Matcher::State Matcher::work_out_step(State state, uint8_t byte) {
  std::vector<Stack> origins;
  const std::string_view reserved = reserved_beginning(std::string(states_[state].reserved_so_far) + char(byte));
  const bool completes_reserved = std::ranges::contains(kReservedTexts, reserved);
  ByteSet alike =
      kReservedBytes[byte] ? ByteSet().set(byte) : ~kReservedBytes;  // the bytes that lead where this one does
  for (const Stack stack : states_[state].waiting) {
    const auto [rule, position, below] = frames_[stack];
    const Grammar::Node& node = grammar_[rule];
    ByteSet taken = completes_reserved ? ByteSet() : node.bytes;
    if (node.kind == NodeKind::Text) taken.set(static_cast<uint8_t>(node.text[position]));
    alike &= taken[byte] ? taken : ~taken;
    if (taken[byte]) origins.push_back(position + 1 < std::ssize(node.text) ? push(rule, position + 1, below) : below);
  }
  const State next = origins.empty() ? kDead : state_of(origins, reserved);
  for (size_t other = 0; other < kStepsPerState; ++other) {
    if (alike[other]) steps_[state * kStepsPerState + other] = next;
  }
  return next;
}

Matcher::State Matcher::after_marker(State state, Token token) {
  std::vector<Stack> origins;
  for (const Stack stack : states_[state].waiting) {
    const Grammar::Node& node = grammar_[frames_[stack].rule];
    if (node.kind == NodeKind::Marker && node.marker == token) origins.push_back(frames_[stack].below);
  }
  return state_of(origins);
}

std::vector<Token> Matcher::next_markers(State state) const {
  std::vector<Token> tokens;
  for (const Stack stack : states_[state].waiting) {
    const Grammar::Node& node = grammar_[frames_[stack].rule];
    if (node.kind == NodeKind::Marker) tokens.push_back(node.marker);
  }
  return tokens;
}

Matcher::State Matcher::keep_only(State state) {
  unfolded_frames_ = 0;
  if (states_.size() < kMostRememberedStates && frames_.size() < kMostRememberedFrames) return state;
  const std::vector<Frame> old_frames = std::move(frames_);
  std::vector<Stack> origins = std::move(states_[state].origins);
  const std::string_view reserved_so_far = states_[state].reserved_so_far;
  forget();
  for (Stack& stack : origins) {
    std::vector<Frame> from_top;
    for (; stack != kBottom; stack = old_frames[stack].below) from_top.push_back(old_frames[stack]);
    for (size_t i = from_top.size(); i-- > 0;) stack = push(from_top[i].rule, from_top[i].position, stack);
  }
  return state_of(origins, reserved_so_far);
}

}  // namespace lockstep
