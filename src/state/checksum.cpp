#include "state/checksum.h"

#include <xxhash.h>

#include <new>

namespace lockstep {

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::add(std::span<const std::byte> bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

void Checksum::add_text(std::string_view text) {
  add_number(std::ssize(text));
  add(std::as_bytes(std::span(text)));
}

uint64_t Checksum::value() const { return XXH3_64bits_digest(state_.get()); }

std::array<uint64_t, 2> Checksum::wide_value() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return {hash.low64, hash.high64};
}

uint64_t checksum_of(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace lockstep
