#include "constraint/text_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "text/utf8.h"

namespace lockstep {
namespace {

// The first and last character of each run whose encodings have one length, without the surrogates.
constexpr std::pair<std::string_view, std::string_view> kUtf8Runs[] = {{{"\0", 1}, "\x7F"},
                                                                       {"\u0080", "\u07FF"},
                                                                       {"\u0800", "\uD7FF"},
                                                                       {"\uE000", "\uFFFF"},
                                                                       {"\U00010000", "\U0010FFFF"}};

// The encoding one step up or down, within a run.
std::string neighbour_of(std::string character, int step) {
  size_t last = character.size() - 1;
  const char edge = step > 0 ? '\xBF' : '\x80';
  for (; last > 0 && character[last] == edge; --last) character[last] = step > 0 ? '\x80' : '\xBF';
  character[last] = static_cast<char>(character[last] + step);
  return character;
}

std::vector<std::string> characters_of(std::string_view text) {
  std::vector<std::string> characters;
  for (; !text.empty(); text.remove_prefix(characters.back().size())) {
    characters.emplace_back(text.substr(0, first_utf8_unit(text).length));
  }
  return characters;
}

// Such as <think> and ｜DSML｜, which a model has only seen as single tokens.
bool looks_like_marker(std::string_view piece) {
  return piece.size() > 6 && (piece.starts_with('<') || piece.starts_with("｜"));
}

int64_t power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

// The least count of 1/scale that is not below `bound` once a client has read it.
__int128_t units_from(long double bound, int64_t scale) {
  constexpr long double kLargest = std::numeric_limits<int64_t>::max();
  bound = std::clamp(bound, -kLargest, kLargest + 1);
  if (scale == 1) return static_cast<__int128_t>(std::ceil(bound));
  auto as_double = static_cast<double>(bound);
  if (as_double < bound) as_double = std::nextafter(as_double, HUGE_VAL);
  const long double units = std::round(static_cast<long double>(as_double) * scale);
  return static_cast<__int128_t>(units) + (static_cast<double>(units / scale) < as_double);
}

}  // namespace

// The texts from `low` to `high`, which have one length, in lexical order. Bytes after the first are `digits`.
Rule TextRules::between(std::string_view low, std::string_view high, Digits digits) {
  if (low.empty()) return kEmpty;
  const auto first = static_cast<uint8_t>(low[0]);
  const auto last = static_cast<uint8_t>(high[0]);
  const auto length = static_cast<int32_t>(low.size() - 1);
  const std::string lowest(length, digits.lowest);
  const std::string highest(length, digits.highest);
  const auto led_by = [&](uint8_t lead, std::string_view from, std::string_view to) {
    const Rule rest = between(from, to, digits);
    return sequence({byte_range(lead, lead), digits.may_omit_final_zeros && from == lowest ? optional(rest) : rest});
  };
  if (first == last) return led_by(first, low.substr(1), high.substr(1));

  const bool first_is_partial = low.substr(1) != lowest;
  const bool last_is_partial = high.substr(1) != highest;
  const Rule any_rest =
      repeat(byte_range(digits.lowest, digits.highest), {digits.may_omit_final_zeros ? 0 : length, length});
  return choice({first_is_partial ? led_by(first, low.substr(1), highest) : kNever,
                 sequence({byte_range(first + first_is_partial, last - last_is_partial), any_rest}),
                 last_is_partial ? led_by(last, lowest, high.substr(1)) : kNever});
}

Rule TextRules::character_except(const Characters& excluded) {
  const auto [entry, is_new] = character_rules_.try_emplace(excluded);
  if (!is_new) return entry->second;
  constexpr Digits kContinuation{'\x80', '\xBF'};
  std::vector<Rule> ranges;
  for (const auto& [first, last] : kUtf8Runs) {
    std::string from(first);
    for (auto gap = excluded.lower_bound(from); gap != excluded.end() && *gap <= last; ++gap) {
      if (from < *gap) ranges.push_back(between(from, neighbour_of(*gap, -1), kContinuation));
      from = neighbour_of(*gap, 1);
    }
    if (from <= last) ranges.push_back(between(from, last, kContinuation));
  }
  return entry->second = choice(std::move(ranges));
}

// A trie, so that a long list is not as many readings for the matcher.
Rule TextRules::one_of(std::vector<std::string> texts) {
  std::ranges::sort(texts);
  struct Branch {
    Rule rule;
    std::span<const std::string> texts;
    size_t matched;
  };
  const Rule root = choice({});
  for (std::vector<Branch> pending{{root, texts, 0}}; !pending.empty();) {
    auto [rule, rest, matched] = pending.back();
    pending.pop_back();
    for (; !rest.empty() && rest[0].size() == matched; rest = rest.subspan(1)) add_alternative(rule, kEmpty);
    while (!rest.empty()) {
      size_t count = 1;
      while (count < rest.size() && rest[count][matched] == rest[0][matched]) ++count;
      const size_t shared = std::ranges::mismatch(rest[0], rest[count - 1]).in1 - rest[0].begin();
      const Rule next = choice({});
      add_alternative(rule, sequence({text(rest[0].substr(matched, shared - matched)), next}));
      pending.push_back({next, rest.first(count), shared});
      rest = rest.subspan(count);
    }
  }
  return root;
}

Rule TextRules::none_of(const std::vector<std::string>& names, const Characters& excluded, Rule rest) {
  if (names.empty()) return rest;
  struct Prefix {
    Rule rule;
    bool is_name = false;
    std::map<std::string, size_t> longer;
  };
  std::vector<Prefix> prefixes{{choice({})}};
  for (const std::string& name : names) {
    size_t at = 0;
    std::string spelled;
    for (const std::string& character : characters_of(name)) {
      // From here on it is free text, which cannot complete a reserved one.
      spelled += character;
      if (std::ranges::any_of(kReservedTexts, [&](std::string_view each) { return spelled.ends_with(each); })) break;
      at = prefixes[at].longer.try_emplace(character, prefixes.size()).first->second;
      if (at == prefixes.size()) prefixes.push_back({choice({})});
    }
    prefixes[at].is_name = true;
  }
  for (const Prefix& prefix : prefixes) {
    Characters taken = excluded;
    for (const auto& [character, next] : prefix.longer) {
      if (taken.insert(character).second)
        add_alternative(prefix.rule, sequence({text(character), prefixes[next].rule}));
    }
    add_alternative(prefix.rule, sequence({character_except(taken), rest}));
    if (!prefix.is_name) add_alternative(prefix.rule, kEmpty);
  }
  return prefixes[0].rule;
}

Rule TextRules::markup(std::string_view spelling) {
  std::vector<Rule> parts;
  for (const Token token : tokenizer_.encode(spelling, true)) {
    const std::string_view piece = tokenizer_.piece(token);
    const size_t start = spelling.find(piece);
    if (start == std::string_view::npos || !(tokenizer_.is_control(token) || looks_like_marker(piece))) continue;
    parts.insert(parts.end(), {text(spelling.substr(0, start)), marker(token)});
    spelling.remove_prefix(start + piece.size());
  }
  parts.push_back(text(spelling));
  return sequence(std::move(parts));
}

Rule TextRules::whole_number_between(uint64_t low, uint64_t high) {
  if (low > high) return kNever;
  const std::string first = std::to_string(low);
  const std::string last = std::to_string(high);
  std::vector<Rule> by_length;
  for (size_t length = first.size(); length <= last.size(); ++length) {
    by_length.push_back(between(length == first.size() ? first : "1" + std::string(length - 1, '0'),
                                length == last.size() ? last : std::string(length, '9'), {'0', '9'}));
  }
  return choice(std::move(by_length));
}

// `low` and `high` count units of the last decimal place.
Rule TextRules::magnitude_between(__int128_t low, __int128_t high, int decimals) {
  if (low > high) return kNever;
  const int64_t scale = power_of_ten(decimals);
  const auto first = static_cast<uint64_t>(low / scale);
  const auto last = static_cast<uint64_t>(high / scale);
  if (decimals == 0) return whole_number_between(first, last);

  const auto part = [&](uint64_t whole_from, uint64_t whole_to, __int128_t from, __int128_t to) {
    const auto padded = [&](__int128_t units) { return std::to_string(scale + int64_t(units % scale)).substr(1); };
    const Rule fraction = sequence({text("."), between(padded(from), padded(to), {'0', '9', true})});
    return sequence({whole_number_between(whole_from, whole_to), from % scale == 0 ? optional(fraction) : fraction});
  };
  if (first == last) return part(first, last, low, high);
  return choice(
      {part(first, first, low, scale - 1), part(first + 1, last - 1, 0, scale - 1), part(last, last, 0, high)});
}

Rule TextRules::number_within(NumberRange range, int decimals) {
  const __int128_t low = units_from(range.lowest, power_of_ten(decimals));
  const __int128_t high = -units_from(-range.highest, power_of_ten(decimals));
  return choice({magnitude_between(std::max<__int128_t>(low, 0), high, decimals),
                 sequence({text("-"), magnitude_between(std::max<__int128_t>(-high, 1), -low, decimals)})});
}

}  // namespace lockstep
