#include "format/metadata.h"

#include "base/error.h"

namespace lockstep {
namespace {

const Value& value_of(const Metadata::Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  if (found == entries.end()) fail("the file's metadata lacks the key {}", key);
  return found->second;
}

template <class Item>
const std::vector<Item>& items_of(const Value& value, std::string_view key, std::string_view kind) {
  const auto* items = std::get_if<std::vector<Item>>(&value.items);
  if (items == nullptr) {
    constexpr std::string_view kKinds[] = {"integers", "real numbers", "text"};
    fail("the metadata key {} must hold {}, but holds {}", key, kind, kKinds[value.items.index()]);
  }
  return *items;
}

template <class Item>
const Item& only_item(const std::vector<Item>& items, std::string_view key) {
  if (items.size() != 1) fail("the metadata key {} must hold one value, but holds {}", key, items.size());
  return items.front();
}

}  // namespace

bool Metadata::contains(std::string_view key) const { return entries_.contains(key); }

int64_t Metadata::integer(std::string_view key) const { return only_item(integers(key), key); }

int64_t Metadata::integer(std::string_view key, int64_t fallback) const {
  return contains(key) ? integer(key) : fallback;
}

double Metadata::real(std::string_view key) const { return only_item(reals(key), key); }

double Metadata::real(std::string_view key, double fallback) const { return contains(key) ? real(key) : fallback; }

bool Metadata::boolean(std::string_view key, bool fallback) const { return integer(key, fallback) != 0; }

const std::string& Metadata::string(std::string_view key) const { return only_item(strings(key), key); }

std::string Metadata::string(std::string_view key, std::string_view fallback) const {
  return contains(key) ? string(key) : std::string(fallback);
}

const std::vector<int64_t>& Metadata::integers(std::string_view key) const {
  return items_of<int64_t>(value_of(entries_, key), key, "integers");
}

std::vector<double> Metadata::reals(std::string_view key) const {
  const Value& value = value_of(entries_, key);
  if (const auto* whole = std::get_if<std::vector<int64_t>>(&value.items)) return {whole->begin(), whole->end()};
  return items_of<double>(value, key, "numbers");
}

const std::vector<std::string>& Metadata::strings(std::string_view key) const {
  return items_of<std::string>(value_of(entries_, key), key, "text");
}

void Metadata::set(std::string_view key, Value value) { entries_.insert_or_assign(std::string(key), std::move(value)); }

void Metadata::set_integer(std::string_view key, int64_t value, ValueType type) {
  set(key, {.type = type, .items = std::vector{value}});
}

void Metadata::set_real(std::string_view key, double value) {
  set(key, {.type = ValueType::F32, .items = std::vector<double>{static_cast<float>(value)}});
}

void Metadata::set_boolean(std::string_view key, bool value) { set_integer(key, value, ValueType::Bool); }

void Metadata::set_string(std::string_view key, std::string value) {
  set(key, {.type = ValueType::String, .items = std::vector{std::move(value)}});
}

void Metadata::erase(std::string_view key) { entries_.erase(std::string(key)); }

}  // namespace lockstep
