#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

struct XXH3_state_s;

namespace lockstep {

// XXH3 with seed 0 of all the bytes added so far. It finds accidents, not forgeries.
class Checksum {
 public:
  Checksum();

  void add(std::span<const std::byte> bytes);
  void add_number(int64_t number) { add(std::as_bytes(std::span(&number, 1))); }
  void add_text(std::string_view text);  // its length, then its bytes

  uint64_t value() const;
  std::array<uint64_t, 2> wide_value() const;  // low half first

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

uint64_t checksum_of(std::span<const std::byte> bytes);

}  // namespace lockstep
