#pragma once

#include <cassert>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "cluster/transport.h"

namespace lockstep {

// Numbers take seven bits to a byte, since most of those that go with each token are small.
class MessageWriter {
 public:
  template <class... Numbers>
  MessageWriter& numbers(Numbers... values) {
    (add_number(static_cast<uint64_t>(values)), ...);
    return *this;
  }
  MessageWriter& text(std::string_view text) { return numbers(text.size()).bytes(std::as_bytes(std::span(text))); }
  // The reader must know how many.
  MessageWriter& bytes(std::span<const std::byte> bytes) {
    bytes_.append_range(bytes);
    return *this;
  }
  // To be filled before the next call.
  std::byte* room(int64_t count) {
    bytes_.resize(bytes_.size() + count);
    return bytes_.data() + (size() - count);
  }
  void reserve(int64_t count) { bytes_.reserve(bytes_.size() + count); }

  int64_t size() const { return std::ssize(bytes_); }
  MessageBytes take() { return std::exchange(bytes_, {}); }

 private:
  void add_number(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<std::byte>(value | 0x80));
    bytes_.push_back(static_cast<std::byte>(value));
  }

  MessageBytes bytes_;
};

class MessageReader {
 public:
  explicit MessageReader(MessageBytes bytes) : bytes_(std::move(bytes)) {}

  template <class Number = int64_t>
  Number number() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = static_cast<uint64_t>(*bytes(1));
      value |= (byte & 0x7F) << shift;
      if (byte < 0x80) return static_cast<Number>(value);
    }
  }
  template <class... Numbers>
  void read(Numbers&... values) {
    ((values = number<Numbers>()), ...);
  }
  std::string text() {
    const auto size = number<size_t>();
    return {reinterpret_cast<const char*>(bytes(static_cast<int64_t>(size))), size};
  }
  // Not aligned.
  const std::byte* bytes(int64_t count) {
    assert(count >= 0 && count <= std::ssize(bytes_) - position_);
    return bytes_.data() + std::exchange(position_, position_ + count);
  }

  bool at_end() const { return position_ == std::ssize(bytes_); }

 private:
  MessageBytes bytes_;
  int64_t position_ = 0;
};

}  // namespace lockstep
