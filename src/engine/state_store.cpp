#include "engine/state_store.h"

#include <fcntl.h>

#include <cerrno>

#include "backend/arithmetic.h"
#include "base/error.h"
#include "state/checksum.h"

namespace lockstep {
namespace {

// The output head is left out, since no row depends on it.
uint64_t arithmetic_id(const Model& model) {
  Checksum sum;
  sum.add_number(kArithmeticVersion);
  for (int layer = 0; layer < model.layers(); ++layer) sum.add_text(model.placement().arithmetic(layer));
  return sum.value();
}

}  // namespace

StateStore::StateStore(const Engine& engine)
    : engine_(engine),
      owner_{fingerprint_of(engine.model().file()), arithmetic_id(engine.model()), engine.model().streams(),
             engine.model().vocabulary_size(), engine.options().context_tokens} {}

StateBytes StateStore::save(Sequence& sequence) const {
  engine_.complete_tails(sequence);
  StateBytes bytes;
  bytes.reserve(StateLayout(owner_.specs, sequence.size()).bytes);
  write_state(owner_, sequence, [&](std::span<const std::byte> piece) { bytes.append_range(piece); });
  return bytes;
}

void StateStore::save(Sequence& sequence, AtomicFile& file) const {
  engine_.complete_tails(sequence);
  write_state(owner_, sequence, [&](std::span<const std::byte> piece) { file.write(piece); });
  file.commit();
}

void StateStore::save(Sequence& sequence, const std::filesystem::path& path) const {
  AtomicFile file(path);
  save(sequence, file);
}

Sequence StateStore::restore(std::span<const std::byte> bytes) const {
  const auto take = [&](std::span<std::byte> room) {
    const size_t count = std::min(room.size(), bytes.size());
    std::copy_n(bytes.begin(), count, room.begin());
    bytes = bytes.subspan(count);
    return count;
  };
  return read_state(owner_, take, "the saved state");
}

Sequence StateStore::restore(const std::filesystem::path& path) const {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) fail_with_errno("cannot open {}", path.string());
  const auto take = [&](std::span<std::byte> room) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.number(), room.data(), room.size()));
    if (count < 0) fail_with_errno("cannot read {}", path.string());
    return static_cast<size_t>(count);
  };
  return read_state(owner_, take, path.string());
}

}  // namespace lockstep
