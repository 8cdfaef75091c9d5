#include <unistd.h>

#include "base/error.h"
#include "sampling/sampler.h"
#include "verify/cases.h"

namespace lockstep::cases {
namespace {

class TemporaryFile {
 public:
  TemporaryFile() : name_((std::filesystem::temp_directory_path() / "lockstep-verify-XXXXXX").string()) {
    if (!Descriptor(mkstemp(name_.data())).is_open()) fail_with_errno("cannot create {}", name_);
  }
  ~TemporaryFile() { unlink(name_.c_str()); }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  std::filesystem::path path() const { return name_; }

 private:
  std::string name_;
};

// The prompt and 16 tokens drawn after it.
const Reference& story(Trial& trial) {
  if (trial.subject.story != nullptr) return *trial.subject.story;
  constexpr int kSteps = 16;
  const Engine& engine = trial.subject.engine();
  Sampler sampler({.seed = 1});
  Sequence sequence = trial.empty();
  std::vector<float> logits = engine.next_logits(sequence, trial.prompt().tokens);
  for (int step = 0; step < kSteps; ++step) {
    const Token token = sampler.sample(logits, sequence.tokens());
    logits = engine.next_logits(sequence, {&token, 1});
  }
  trial.subject.story = &trial.subject.reference({sequence.tokens().begin(), sequence.tokens().end()});
  return *trial.subject.story;
}

void finish_story(Trial& trial, Sequence& sequence) {
  const Reference& text = story(trial);
  trial.feed_singly(sequence, text, text.size());
  trial.expect_state(sequence, text.state);
}

// The prompt, of which all but the last token has been through a file.
Sequence prompt_from_file(Trial& trial) {
  const Reference& prompt = trial.prompt();
  const TemporaryFile file;
  Sequence sequence = trial.read(prompt, prompt.size() - 1);
  trial.subject.store().save(sequence, file.path());
  sequence = trial.empty();
  sequence = trial.subject.store().restore(file.path());
  trial.feed(sequence, prompt, prompt.size());
  return sequence;
}

// Wipes the sequence, has another take the memory that it freed, and brings it back from a snapshot.
void move_through_snapshot(Trial& trial, Sequence& sequence, bool by_host) {
  const StateBytes bytes = by_host ? trial.save(sequence) : StateBytes();
  const Sequence fork = by_host ? trial.empty() : sequence;
  sequence.cut(0);
  trial.feed_noise(sequence, 2);
  sequence = by_host ? trial.restore(bytes) : fork;
}

void copy_to_another(Trial& trial, bool by_host) {
  Sequence sequence = prompt_from_file(trial);
  move_through_snapshot(trial, sequence, by_host);
  finish_story(trial, sequence);
}

// Two sequences grow in turns: by single tokens, and then by enough to mix their pages.
void copy_scattered(Trial& trial, bool by_host) {
  const Reference& prompt = trial.prompt();
  for (const int64_t stride : {int64_t{1}, (prompt.size() - 1) / 3}) {
    std::array sequences = {trial.empty(), trial.empty()};
    for (const int turn : {0, 0, 1, 1, 0, 1}) {
      trial.feed({{&sequences[turn], &prompt, sequences[turn].size() + stride, 1}});
    }
    const StateBytes before = trial.save(sequences[1]);
    sequences[0] = trial.empty();
    move_through_snapshot(trial, sequences[1], by_host);
    trial.expect_state(sequences[1], before);
    trial.feed(sequences[1], prompt, 3 * stride + 1);
  }
}

}  // namespace

void baseline(Trial& trial) {
  const Reference& prompt = trial.prompt();
  const TemporaryFile file;
  Sequence sequence = trial.read(prompt, prompt.size() - 1);
  trial.subject.store().save(sequence, file.path());
  finish_story(trial, sequence);
}

void remove_one(Trial& trial) {
  const Reference& prompt = trial.prompt();
  Sequence removed = trial.read(prompt, prompt.size());
  Sequence kept = trial.read(prompt, prompt.size());
  trial.expect_state(kept, prompt.state);
  removed = trial.empty();
  trial.feed_noise(removed, 2);
  trial.expect_state(kept, prompt.state);
}

void load_file(Trial& trial) {
  Sequence sequence = prompt_from_file(trial);
  finish_story(trial, sequence);
}

void copy_by_host(Trial& trial) { copy_to_another(trial, true); }
void copy_by_device(Trial& trial) { copy_to_another(trial, false); }
void copy_scattered_by_host(Trial& trial) { copy_scattered(trial, true); }
void copy_scattered_by_device(Trial& trial) { copy_scattered(trial, false); }

void round_trip(Trial& trial) {
  Sequence sequence = trial.read(trial.prompt(), trial.prompt().size());
  move_through_snapshot(trial, sequence, true);
  trial.expect_state(sequence, trial.prompt().state);
}

void partial_size(Trial& trial) {
  const Reference& prompt = trial.prompt();
  Sequence sequence = trial.empty();
  int64_t bound = 0;  // zero for a model without tails
  for (const StreamSpec& spec : sequence.specs()) {
    if (spec.is_tail()) bound += (spec.group - 1 + spec.reach) * spec.row_size();
  }
  for (const int64_t end : {prompt.size() / 2, prompt.size()}) {
    trial.feed({{&sequence, &prompt, end, 1}});
    const StateLayout layout(sequence.specs(), end);
    expect(layout.bytes == std::ssize(trial.save(sequence)), "a saved state does not have its announced size");
    expect(layout.tail_bytes <= std::min(bound, layout.bytes), "the partial size exceeds the windows or the full size");
  }
}

void failed_restore(Trial& trial) {
  const Reference& prompt = trial.prompt();
  const Reference& ending = trial.subject.reference({prompt.tokens.end() - 8, prompt.tokens.end()});
  Sequence bystander = trial.read(prompt, 24);
  const StateBytes sound = trial.save(bystander);
  const int64_t size = std::ssize(sound);

  StateBytes overwritten = sound;
  std::fill(overwritten.begin() + std::min<int64_t>(4096, size / 2), overwritten.end() - size / 4, kNanFill);
  StateBytes flipped = sound;
  flipped[(StateLayout(bystander.specs(), 24).streams.front().offset + size) / 2] ^= std::byte{1};
  const StateBytes cut(sound.begin(), sound.end() - size / 4);

  const TemporaryFile file;
  const int64_t held = trial.subject.pages().bytes_held();
  using Damage = std::pair<std::string_view, const StateBytes*>;
  for (const Damage& damage : {Damage{"an overwritten state", &overwritten}, Damage{"a flipped bit", &flipped},
                               Damage{"a state cut short", &cut}}) {
    AtomicFile writer(file.path());
    writer.write(*damage.second);
    writer.commit();
    expect_refusal(damage.first, [&] { trial.restore(*damage.second); });
    expect_refusal(damage.first, [&] { trial.subject.store().restore(file.path()); });
    expect(trial.subject.pages().bytes_held() == held, "a failed restore kept memory");
    trial.expect_state(bystander, sound);
    Sequence other = trial.empty();
    trial.feed(other, ending, ending.size());
  }
}

void other_encoding(Trial& trial) {
  const VerifySetup& setup = trial.subject.setup();
  const StateBytes usual = trial.prompt().state;
  const TensorType type = setup.cache_types.keys == TensorType::Q8_0 ? TensorType::Q4_0 : TensorType::Q8_0;
  StateBytes other;
  trial.subject.reload(setup.threads, {type, type});
  try {
    Sequence sequence = trial.empty();
    trial.feed_noise(sequence, 1);
    other = trial.save(sequence);
    sequence = trial.restore(other);
    trial.expect_state(sequence, other);
    expect_refusal("a state of another cache type", [&] { trial.restore(usual); });
  } catch (const Error&) {
    trial.subject.reload(setup.threads, setup.cache_types);
    throw;
  }
  trial.subject.reload(setup.threads, setup.cache_types);
  expect_refusal("a state of another cache type", [&] { trial.restore(other); });
}

void planned_memory(Trial& trial) {
  const Reference& prompt = trial.prompt();
  Sequence sequence = trial.empty();
  expect(trial.subject.pages().bytes_held() == 0, "memory was taken before there were tokens");
  int64_t planned = 0;
  for (const StreamSpec& spec : sequence.specs()) {
    planned += (ceil_div(spec.rows_after(prompt.size()), kPageRows) -
                spec.first_needed(prompt.size() - kRollbackReserve) / kPageRows) *
               spec.page_size();
  }
  trial.feed(sequence, prompt, prompt.size());
  for (const Sequence::Mirror& mirror : sequence.mirrors()) {
    const StreamSpec& spec = sequence.specs()[mirror.stream];
    planned += ceil_div(spec.rows_after(prompt.size()), kPageRows) * spec.page_size();
  }
  const int64_t held = trial.subject.pages().bytes_held();
  if (planned == 0 || held != planned) fail("{} bytes of state were planned, and {} taken", planned, held);
}

void fragmented(Trial& trial) {
  const Reference& prompt = trial.prompt();
  const int64_t length = prompt.size() - 30;
  std::array sequences = {trial.empty(), trial.empty(), trial.empty()};
  for (const int64_t end : {length / 2, length}) {
    trial.feed({{&sequences[0], &prompt, end, 1}, {&sequences[1], &prompt, end, 1}, {&sequences[2], &prompt, end, 1}});
  }
  const StateBytes before = trial.save(sequences[1]);
  move_through_snapshot(trial, sequences[1], true);
  trial.expect_state(sequences[1], before);
  trial.feed({{&sequences[1], &prompt, length + 1}, {&sequences[2], &prompt, length + 1}});
}

}  // namespace lockstep::cases
