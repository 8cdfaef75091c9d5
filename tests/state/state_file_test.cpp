#include <sys/resource.h>

#include <csignal>
#include <numeric>

#include "state/checksum.h"
#include "state/stateful_model.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/gguf_edit.h"
#include "support/wrapped_placement.h"

namespace lockstep::test {
namespace {

constexpr int64_t kHeaderBytes = 48;

// Recomputes the three checksums, as a hostile writer would.
void seal(StateBytes& bytes, const StateLayout& layout) {
  for (const int64_t offset : {kHeaderBytes, layout.streams[0].offset - 8, layout.bytes - 8}) {
    store_unaligned(&bytes[offset], checksum_of(std::span(bytes).first(offset)));
  }
}

class StateFile : public testing::Test {
 protected:
  const Golden golden{"deepseek41"};
  const StatefulModel model{golden.model};
  Sequence sequence = model.read(21);
  const StateBytes sound = model.store.save(sequence);
  const StateLayout layout{sequence.specs(), sequence.size()};
  const TempDir folder;

  template <class Number>
  StateBytes forged(int64_t offset, Number value) const {
    StateBytes bytes = sound;
    store_unaligned(&bytes[offset], value);
    seal(bytes, layout);
    return bytes;
  }

  // Every byte before the rows, and both ends of every stream and of the file.
  std::vector<int64_t> offsets_in_every_region() const {
    std::vector<int64_t> offsets(layout.streams[0].offset);
    std::iota(offsets.begin(), offsets.end(), 0);
    for (const StateLayout::Rows& rows : layout.streams) offsets.insert(offsets.end(), {rows.offset - 1, rows.offset});
    for (int64_t offset = layout.bytes - 9; offset < layout.bytes; ++offset) offsets.push_back(offset);
    return offsets;
  }

  std::string file_bytes() const { return {reinterpret_cast<const char*>(sound.data()), sound.size()}; }
};

TEST_F(StateFile, IsTheSameInMemoryAndOnDisk) {
  model.store.save(sequence, folder / "s");
  EXPECT_EQ(read_file(folder / "s"), file_bytes());
  Sequence restored = model.store.restore(folder / "s");
  EXPECT_EQ(restored.foreign_tokens(), 0);
  EXPECT_EQ(model.store.save(restored), sound);
  EXPECT_EQ(layout.bytes, std::ssize(sound));
}

TEST_F(StateFile, HoldsAnEmptySequence) {
  Sequence empty = model.engine.new_sequence();
  Sequence restored = model.store.restore(model.store.save(empty));
  model.engine.next_logits(restored, StatefulModel::text(21));
  EXPECT_EQ(model.store.save(restored), sound);
}

TEST_F(StateFile, ShowsNoTraceOfHowTheStateCameAbout) {
  StatefulModel other(golden.model, {}, {.chunk_tokens = 5}, host_placement(3));
  other.pages.fill_with(kPlausibleFill);
  Sequence roundabout = other.read(10);
  roundabout.snapshot();
  other.engine.next_logits(roundabout, StatefulModel::text(150, 10));
  roundabout.cut(21);
  EXPECT_EQ(other.store.save(roundabout), sound);
}

TEST_F(StateFile, IsRefusedWithAnyBitFlipped) {
  const int64_t held = model.pages.bytes_held();
  for (const int64_t offset : offsets_in_every_region()) {
    StateBytes bytes = sound;
    bytes[offset] ^= std::byte{1} << (offset % 8);
    EXPECT_ERROR(model.store.restore(bytes), offset < 8 ? "is not a Lockstep state" : "is damaged") << offset;
  }
  EXPECT_EQ(model.pages.bytes_held(), held);
  EXPECT_EQ(model.store.save(sequence), sound);
}

TEST_F(StateFile, IsRefusedAtAnyOtherLength) {
  for (const int64_t length : offsets_in_every_region()) {
    EXPECT_ERROR(model.store.restore(std::span(sound).first(length)), "is cut short after " + std::to_string(length));
  }
  StateBytes longer = sound;
  longer.emplace_back();
  EXPECT_ERROR(model.store.restore(longer), "goes on after its last checksum");
}

TEST_F(StateFile, IsCheckedBeyondItsChecksums) {
  const int64_t table = kHeaderBytes + 8;
  const int64_t last_token = layout.streams[0].offset - 12;
  const int64_t pages = model.pages.pages_made();
  EXPECT_ERROR(model.store.restore(forged(8, uint32_t{2})), "format version 2");
  EXPECT_ERROR(model.store.restore(forged(12, UINT32_MAX)), "kinds of rows");
  EXPECT_ERROR(model.store.restore(forged(40, UINT64_MAX)), "do not fit the context");
  EXPECT_ERROR(model.store.restore(forged(40, uint64_t{16000})), "cut short");
  EXPECT_ERROR(model.store.restore(forged(table + 4, uint32_t{999})), "this model's rows for blk.0.");
  EXPECT_ERROR(model.store.restore(forged(table + 24, uint64_t{1} << 60)), "this model's rows for blk.0.");
  EXPECT_ERROR(model.store.restore(forged(last_token, Token{288})), "unknown token id 288");
  EXPECT_ERROR(model.store.restore(forged(last_token, Token{-1})), "unknown token id -1");
  EXPECT_EQ(model.pages.pages_made(), pages);
}

TEST_F(StateFile, NamesAFileThatIsNoState) {
  EXPECT_ERROR(model.store.restore(golden.model), "model.gguf is not a Lockstep state");
  EXPECT_ERROR(model.store.restore(folder / "absent"), "No such file");
  EXPECT_ERROR(model.store.restore(folder.path()), "Is a directory");
}

TEST_F(StateFile, IsRefusedWithAnotherCacheType) {
  const StatefulModel other(golden.model, {TensorType::Q8_0, TensorType::Q8_0});
  EXPECT_ERROR(other.store.restore(sound), "cache type F16 for blk.0.window, where this run has Q8_0");

  const StatefulModel dense(Golden("llama").model);
  const StatefulModel other_values(Golden("llama").model, {TensorType::F16, TensorType::Q4_0});
  Sequence keys_and_values = dense.read(3);
  EXPECT_ERROR(other_values.store.restore(dense.store.save(keys_and_values)), "blk.0.values, where this run has Q4_0");
}

TEST_F(StateFile, IsRefusedWithOtherWeightsOrSettings) {
  EditableGguf weights(golden.model);
  std::vector<std::byte>& bytes = weights.tensor("blk.3.ffn_up_exps.weight").bytes;
  bytes[bytes.size() / 3] ^= std::byte{1};
  weights.write(folder / "weights.gguf");
  EXPECT_ERROR(StatefulModel(folder / "weights.gguf").store.restore(sound), "another model");

  EditableGguf settings(golden.model);
  settings.metadata.set_real("deepseek41.rope.freq_base", 101);
  settings.write(folder / "settings.gguf");
  EXPECT_ERROR(StatefulModel(folder / "settings.gguf").store.restore(sound), "another model");
}

TEST_F(StateFile, FitsTheSameModelRenamedReorderedAndSplit) {
  EditableGguf same(golden.model);
  same.metadata.set_string("general.name", "another name");
  same.metadata.set_string("tokenizer.chat_template", "a mended template");
  std::ranges::reverse(same.tensors);
  const StatefulModel split(same.write_split(folder / "split", 4)[2]);
  Sequence restored = split.store.restore(sound);
  EXPECT_EQ(split.store.save(restored), sound);
}

TEST_F(StateFile, OfALargeModelNoticesTheEndsAndTheInsideOfEveryTensor) {
  EditableGguf large(golden.model);
  large.set({"padding", TensorType::I8, {1 << 20, 33}, std::vector<std::byte>(33 << 20)});
  const auto fingerprint = [&] {
    large.write(folder / "large.gguf");
    return fingerprint_of(Gguf(folder / "large.gguf"));
  };
  Fingerprint before = fingerprint();
  for (const int64_t offset : {0, (33 << 20) * 3 / 7, (33 << 20) - 1}) {
    large.tensor("padding").bytes[offset] = std::byte{1};
    const Fingerprint after = fingerprint();
    EXPECT_NE(std::exchange(before, after), after) << offset;
  }
}

struct OtherArithmetic : ForwardingDevice {
  using ForwardingDevice::ForwardingDevice;
  std::string arithmetic() const override { return "other"; }
};

TEST_F(StateFile, OfAnotherArithmeticIsAcceptedAndStaysMarked) {
  const StatefulModel other(golden.model, {}, {}, std::make_unique<WrappedPlacement<OtherArithmetic>>(4));
  Sequence restored = other.store.restore(sound);
  EXPECT_EQ(restored.foreign_tokens(), 21);
  other.engine.next_logits(restored, StatefulModel::text(2));
  const StateBytes mixed = other.store.save(restored);
  EXPECT_GT(other.store.restore(mixed).foreign_tokens(), 0);
  EXPECT_GT(model.store.restore(mixed).foreign_tokens(), 0);
  restored.cut(0);
  EXPECT_EQ(restored.foreign_tokens(), 0);
}

using StateFileDeathTest = StateFile;

// The limit on a file's size stops the save half way: with an error, as a full disk does, or with a kill.
TEST_F(StateFileDeathTest, StaysWholeWhenTheNextSaveFailsOrIsKilled) {
  model.store.save(sequence, folder / "s");
  Sequence longer = model.read(30);
  const auto save_with_limit = [&](void (*on_limit)(int)) {
    const rlimit limit{sound.size() / 2, sound.size() / 2};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, on_limit);
    try {
      model.store.save(longer, folder / "s");
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      _exit(1);
    }
  };
  EXPECT_EXIT(save_with_limit(SIG_IGN), testing::ExitedWithCode(1), "cannot write .*/s: File too large");
  EXPECT_EQ(read_file(folder / "s"), file_bytes());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_EXIT(save_with_limit([](int) { std::raise(SIGKILL); }), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(read_file(folder / "s"), file_bytes());
}

}  // namespace
}  // namespace lockstep::test
