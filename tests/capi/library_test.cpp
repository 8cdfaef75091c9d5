#include <lockstep.h>

#include <cfenv>
#include <cmath>
#include <thread>

#include "base/file_io.h"
#include "cli/expectations.h"
#include "support/gguf_edit.h"
#include "support/models.h"
#include "support/npy.h"

namespace lockstep::test {
namespace {

using ModelHandle = std::unique_ptr<lockstep_model, decltype(&lockstep_model_free)>;
using SequenceHandle = std::unique_ptr<lockstep_sequence, decltype(&lockstep_sequence_free)>;
using Tokens = std::vector<Token>;
using Floats = std::vector<float>;

// Takes the error, and frees it.
testing::AssertionResult gives(lockstep_error* error, lockstep_status status, const std::string& text = "") {
  const lockstep_status found = lockstep_error_status(error);
  const std::string message = lockstep_error_message(error);
  lockstep_error_free(error);
  if (found == status && message.contains(text)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << found << ": " << message;
}

void ok(lockstep_error* error) {
  if (const auto result = gives(error, LOCKSTEP_OK); !result) throw std::runtime_error(result.message());
}

void bad(lockstep_error* error, const std::string& text) {
  EXPECT_TRUE(gives(error, LOCKSTEP_BAD_ARGUMENT, text)) << text;
}

ModelHandle load(const std::string& path, lockstep_model_options options = {}) {
  lockstep_model* model = nullptr;
  options.threads = 2;
  if (options.devices == nullptr) options.devices = "none";
  ok(lockstep_model_load(path.c_str(), &options, &model));
  return {model, lockstep_model_free};
}

// The sequence that a function with these first arguments makes.
template <class Function, class... Args>
SequenceHandle made_by(Function function, Args... args) {
  lockstep_sequence* sequence = nullptr;
  ok(function(args..., &sequence));
  return {sequence, lockstep_sequence_free};
}

SequenceHandle evaluated(const ModelHandle& model, std::span<const Token> tokens) {
  SequenceHandle sequence = made_by(lockstep_sequence_new, model.get());
  ok(lockstep_evaluate(sequence.get(), tokens.data(), tokens.size()));
  return sequence;
}

// What a function with these first arguments writes to (buffer, capacity, count).
template <class Container, class Function, class... Args>
Container result_of(Function function, Args... args) {
  size_t count = 0;
  ok(function(args..., nullptr, 0, &count));
  Container result(count, 0);
  ok(function(args..., result.data(), count, &count));
  return result;
}

Tokens tokens_of(const SequenceHandle& sequence) { return result_of<Tokens>(lockstep_sequence_tokens, sequence.get()); }

Floats logits_of(const SequenceHandle& sequence, size_t width) {
  Floats row(width);
  ok(lockstep_logits(sequence.get(), row.data(), width));
  return row;
}

size_t width_of(const ModelHandle& model) { return lockstep_model_describe(model.get()).vocabulary_size; }

// A golden's tokens, with what `lockstep logits` makes of them.
struct Expected {
  explicit Expected(const std::string& name, const Arguments& flags = {}) : tokens(Golden(name).tokens) {
    const std::string token_file = test_data("golden") / name / "tokens.txt";
    const Arguments command = {"logits", "-m",  golden_model(name), "--token-file", token_file, "-t", "1",
                               "-dev",   "none"};
    EXPECT_THAT(run_lockstep(command + flags + Arguments{"-o", folder / "npy", "--save-state", folder / "state"}),
                Succeeds());
    logits = read_npy(folder / "npy").values;
    width = logits.size() / tokens.size();
  }

  bool follows(const SequenceHandle& sequence, size_t length) const {
    return same_bits(logits_of(sequence, width), std::span(logits).subspan((length - 1) * width, width)) &&
           std::ranges::equal(tokens_of(sequence), std::span(tokens).first(length));
  }

  TempDir folder;
  Tokens tokens;
  Floats logits;
  size_t width;
};

class LibraryOn : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Goldens, LibraryOn,
                         testing::Values("llama", "deepseek2-q4km", "deepseek32", "deepseek4", "deepseek41"));

TEST_P(LibraryOn, GivesTheCommandsBitsThroughForksCutsAndRestores) {
  const Expected expected(GetParam());
  const Tokens& tokens = expected.tokens;
  const size_t all = tokens.size();
  const ModelHandle model = load(golden_model(GetParam()), {.chunk_tokens = 37, .sequences = 4});
  ASSERT_EQ(width_of(model), expected.width);

  const SequenceHandle whole = evaluated(model, {});
  const SequenceHandle half = evaluated(model, std::span(tokens).first(5));
  const SequenceHandle idle = made_by(lockstep_sequence_fork, half.get());
  Floats rows(expected.logits.size());
  Floats three(3 * expected.width);
  const std::array<lockstep_request, 3> batch = {{{idle.get()},
                                                  {half.get(), &tokens[5], all / 2 - 5, 3, three.data(), three.size()},
                                                  {whole.get(), tokens.data(), all, all, rows.data(), rows.size()}}};
  ok(lockstep_evaluate_batch(batch.data(), batch.size()));
  EXPECT_TRUE(same_bits(rows, expected.logits));
  EXPECT_TRUE(same_bits(three, std::span(expected.logits).subspan((all / 2 - 3) * expected.width, three.size())));
  EXPECT_TRUE(expected.follows(idle, 5));
  EXPECT_TRUE(expected.follows(half, all / 2));

  for (const size_t length : {all, all - 1, all / 3, size_t{1}}) {
    const SequenceHandle fork = made_by(lockstep_sequence_fork, whole.get());
    ok(lockstep_sequence_cut(fork.get(), length));
    const auto bytes = result_of<std::string>(lockstep_save, fork.get());
    EXPECT_TRUE(expected.follows(fork, length)) << length;
    const SequenceHandle restored = made_by(lockstep_restore, model.get(), bytes.data(), bytes.size());
    ok(lockstep_evaluate(restored.get(), tokens.data() + length, all - length));
    EXPECT_TRUE(expected.follows(restored, all)) << length;
  }
  EXPECT_TRUE(expected.follows(whole, all));

  const std::string theirs = expected.folder / "state";
  const std::string ours = expected.folder / "état";
  ok(lockstep_save_file(whole.get(), ours.c_str()));
  EXPECT_TRUE(read_file(ours) == read_file(theirs));
  EXPECT_TRUE(result_of<std::string>(lockstep_save, whole.get()) == read_file(theirs));
  const SequenceHandle restored = made_by(lockstep_restore_file, model.get(), theirs.c_str());
  EXPECT_TRUE(lockstep_sequence_is_exact(restored.get()));
  EXPECT_TRUE(expected.follows(restored, all));
}

TEST(Library, PassesItsOptionsOn) {
  const Expected expected("qwen3moe", {"-ctk", "q8_0", "-ctv", "q4_0"});
  const ModelHandle model =
      load(golden_model("qwen3moe"),
           {.context_tokens = 50000, .devices = "sim0,sim1", .key_type = "q8_0", .value_type = "q4_0"});
  EXPECT_TRUE(expected.follows(evaluated(model, expected.tokens), expected.tokens.size()));
  EXPECT_EQ(lockstep_model_describe(model.get()).context_tokens, 50000);
  EXPECT_THAT(lockstep_model_describe(model.get()).notes, testing::HasSubstr("was trained for"));
  const ModelHandle cramped = load(golden_model("qwen3moe"), {.vram_bytes = 1, .devices = "sim0"});
  EXPECT_THAT(lockstep_model_describe(cramped.get()).notes, testing::HasSubstr("no accelerator has room"));
}

TEST(Library, IgnoresAndKeepsTheCallersRounding) {
  const Expected expected("deepseek2-q4km");
  std::fesetround(FE_UPWARD);
  const SequenceHandle sequence = evaluated(load(golden_model("deepseek2-q4km")), expected.tokens);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(expected.follows(sequence, expected.tokens.size())) << "and the sequence outlives its model's handle";
}

TEST(Library, ServesSeveralThreads) {
  const Expected expected("deepseek4");
  const ModelHandle model = load(golden_model("deepseek4"), {.sequences = 8});
  const SequenceHandle root = evaluated(model, std::span(expected.tokens).first(10));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      SequenceHandle sequence = made_by(lockstep_sequence_fork, root.get());
      for (size_t length = 10; length < 30; ++length) {
        sequence = made_by(lockstep_sequence_fork, sequence.get());
        ok(lockstep_evaluate(sequence.get(), &expected.tokens[length], 1));
        EXPECT_TRUE(expected.follows(sequence, length + 1));
      }
    });
  }
}

TEST(Library, KeepsTextAsTextUnlessAsked) {
  const ModelHandle model = load(golden_model("llama"));
  const std::string text("a\0\xFF<|eot_id|>", 13);
  const auto encode = [&](unsigned flags) {
    return result_of<Tokens>(lockstep_tokenize, model.get(), text.data(), text.size(), flags);
  };
  const auto decode = [&](const Tokens& tokens, unsigned flags) {
    return result_of<std::string>(lockstep_detokenize, model.get(), tokens.data(), tokens.size(), flags);
  };
  EXPECT_EQ(decode(encode(0), 0), text);
  EXPECT_EQ(decode(encode(LOCKSTEP_ADD_BOS), LOCKSTEP_SPECIAL), "<|begin_of_text|>" + text);
  EXPECT_EQ(decode(encode(LOCKSTEP_SPECIAL), LOCKSTEP_SPECIAL), text);
  const Tokens prompt = encode(LOCKSTEP_ADD_BOS | LOCKSTEP_SPECIAL);
  EXPECT_THAT(prompt, testing::ElementsAre(0, 101, testing::_, testing::_, 1));
  EXPECT_EQ(decode(prompt, 0), text.substr(0, 3));
  EXPECT_TRUE(lockstep_token_ends_text(model.get(), 1));
  for (const Token token : {101, -1, INT32_MAX}) EXPECT_FALSE(lockstep_token_ends_text(model.get(), token));
}

TEST(Library, SamplesFromItsOwnLogitsOrTheCallers) {
  const ModelHandle model = load(golden_model("llama"));
  const SequenceHandle sequence = evaluated(model, Tokens{0, 101});
  Floats row = logits_of(sequence, width_of(model));
  lockstep_sampling greedy = lockstep_default_sampling(model.get());
  greedy.temperature = 0;
  Token best = -1;
  Token second = -1;
  ok(lockstep_sample(sequence.get(), &greedy, nullptr, 0, &best));
  ASSERT_EQ(best, std::ranges::max_element(row) - row.begin());
  row[best] = -INFINITY;
  ok(lockstep_sample(sequence.get(), &greedy, row.data(), row.size(), &second));
  EXPECT_EQ(second, std::ranges::max_element(row) - row.begin());

  bad(lockstep_sample(sequence.get(), &greedy, row.data(), 3, &best), "3 logits");
  row[7] = NAN;
  bad(lockstep_sample(sequence.get(), nullptr, row.data(), row.size(), &best), "sample");
  greedy.top_p = 2;
  bad(lockstep_sample(sequence.get(), &greedy, nullptr, 0, &best), "top-p");
}

TEST(Library, SamplesAsTheFileRecommends) {
  const TempDir folder;
  EditableGguf file(golden_model("llama"));
  file.metadata.set_integer("general.sampling.top_k", 1);
  file.write(folder / "sound.gguf");
  const ModelHandle model = load(folder / "sound.gguf");
  EXPECT_EQ(lockstep_default_sampling(model.get()).top_k, 1);
  const SequenceHandle sequence = evaluated(model, Tokens{0, 101});
  Floats level(width_of(model));
  level[7] = 0.01f;
  Token token = -1;
  ok(lockstep_sample(sequence.get(), nullptr, level.data(), level.size(), &token));
  EXPECT_EQ(token, 7);

  file.metadata.set_real("general.sampling.top_p", 3);
  file.write(folder / "unsound.gguf");
  const ModelHandle unsound = load(folder / "unsound.gguf");
  EXPECT_EQ(lockstep_default_sampling(unsound.get()).top_k, lockstep_default_sampling(nullptr).top_k);
  EXPECT_THAT(lockstep_model_describe(unsound.get()).notes, testing::HasSubstr("top-p is 3"));
}

TEST(Library, TakesIdsForAModelWithoutATokenizer) {
  const TempDir folder;
  EditableGguf file(golden_model("llama"));
  file.metadata.set_string("tokenizer.ggml.model", "none");
  file.write(folder / "m.gguf");
  const ModelHandle model = load(folder / "m.gguf");
  size_t count = 0;
  EXPECT_TRUE(gives(lockstep_tokenize(model.get(), "a", 1, 0, nullptr, 0, &count), LOCKSTEP_FAILED, "no tokenizer"));
  Token token = -1;
  ok(lockstep_sample(evaluated(model, Tokens{0, 101}).get(), nullptr, nullptr, 0, &token));
  EXPECT_GE(token, 0);
}

TEST(Library, RefusesBadLoads) {
  const std::string path = golden_model("llama");
  const auto try_load = [](const char* file, lockstep_model_options options) {
    auto* model = reinterpret_cast<lockstep_model*>(&options);
    lockstep_error* error = lockstep_model_load(file, &options, &model);
    EXPECT_EQ(model, nullptr);
    return error;
  };
  bad(try_load(nullptr, {}), "path is NULL");
  bad(lockstep_model_load(path.c_str(), nullptr, nullptr), "model is NULL");
  using Options = lockstep_model_options;
  for (int64_t Options::* field : {&Options::threads, &Options::context_tokens, &Options::chunk_tokens,
                                   &Options::sequences, &Options::ram_bytes, &Options::vram_bytes}) {
    for (const int64_t value : {INT64_MIN, int64_t{-1}, INT64_MAX}) {
      Options options{};
      options.*field = value;
      bad(try_load(path.c_str(), options), std::to_string(value));
    }
  }
  bad(try_load(path.c_str(), {.key_type = "q5_1"}), "not a cache type");
  EXPECT_TRUE(gives(try_load(path.c_str(), {.devices = ""}), LOCKSTEP_FAILED, "no device"));
  EXPECT_TRUE(gives(try_load(path.c_str(), {.ram_bytes = 1}), LOCKSTEP_FAILED, "short by"));
  const Options largest{.context_tokens = 1 << 21, .sequences = 1024, .devices = "none"};
  EXPECT_TRUE(gives(try_load(path.c_str(), largest), LOCKSTEP_FAILED, "does not fit"));
  EXPECT_TRUE(gives(try_load("absent.gguf", {}), LOCKSTEP_FAILED, "absent.gguf"));
  EXPECT_TRUE(gives(try_load(test_data("golden/llama/about.md").c_str(), {}), LOCKSTEP_FAILED, "about.md"));
}

TEST(Library, RefusesBadArgumentsAndLosesNothing) {
  const TempDir folder;
  const std::string path = folder / "m.gguf";
  std::filesystem::copy_file(golden_model("llama"), path);
  const ModelHandle model_handle = load(path, {.context_tokens = 8});
  const Tokens tokens = {0, 101, 102, 103, 104, 105, 106};
  const SequenceHandle handle = evaluated(model_handle, std::span(tokens).first(2));
  const SequenceHandle empty = evaluated(model_handle, {});
  const SequenceHandle stranger = evaluated(load(golden_model("qwen3")), {});
  const Floats before = logits_of(handle, width_of(model_handle));
  const lockstep_model* model = model_handle.get();
  lockstep_sequence* sequence = handle.get();
  lockstep_sequence* made = nullptr;
  Floats row(before.size());
  size_t count = 0;
  Token token = 0;
  char byte = 0;

  bad(lockstep_tokenize(nullptr, "a", 1, 0, nullptr, 0, &count), "model is NULL");
  bad(lockstep_tokenize(model, nullptr, 1, 0, nullptr, 0, &count), "text is NULL");
  bad(lockstep_tokenize(model, "a", SIZE_MAX, 0, nullptr, 0, &count), "cannot have");
  bad(lockstep_tokenize(model, "a", 1, 4, nullptr, 0, &count), "no flag 0x4");
  bad(lockstep_tokenize(model, "a", 1, 0, nullptr, 1, &count), "tokens is NULL");
  bad(lockstep_tokenize(model, "a", 1, 0, &token, 1, nullptr), "length of tokens");
  EXPECT_TRUE(gives(lockstep_tokenize(model, "\1\2\3", 3, 0, &token, 1, &count), LOCKSTEP_BUFFER_TOO_SMALL, "needs 3"));
  EXPECT_EQ(count, 3);
  bad(lockstep_detokenize(nullptr, &token, 1, 0, nullptr, 0, &count), "model is NULL");
  bad(lockstep_detokenize(model, &token, 1, LOCKSTEP_ADD_BOS, nullptr, 0, &count), "no flag");
  for (const Token outside : {-1, static_cast<Token>(row.size()), INT32_MAX}) {
    bad(lockstep_detokenize(model, &outside, 1, 0, nullptr, 0, &count), "outside the vocabulary");
    bad(lockstep_evaluate(sequence, &outside, 1), "outside the vocabulary");
  }

  bad(lockstep_sequence_new(nullptr, &made), "model is NULL");
  bad(lockstep_sequence_new(model, nullptr), "sequence is NULL");
  bad(lockstep_sequence_fork(sequence, nullptr), "fork is NULL");
  for (lockstep_error* error :
       {lockstep_sequence_fork(nullptr, &made), lockstep_sequence_cut(nullptr, 0),
        lockstep_evaluate(nullptr, &token, 1), lockstep_sequence_tokens(nullptr, nullptr, 0, &count),
        lockstep_logits(nullptr, row.data(), row.size()), lockstep_sample(nullptr, nullptr, nullptr, 0, &token),
        lockstep_save(nullptr, nullptr, 0, &count), lockstep_save_file(nullptr, (folder / "s").c_str())}) {
    bad(error, "sequence is NULL");
  }
  lockstep_sequence_free(nullptr);
  lockstep_model_free(nullptr);
  EXPECT_STREQ(lockstep_model_describe(nullptr).notes, "");
  EXPECT_FALSE(lockstep_sequence_is_exact(nullptr) || lockstep_token_ends_text(nullptr, 1));

  for (const size_t length : {size_t{3}, SIZE_MAX}) bad(lockstep_sequence_cut(sequence, length), "cannot cut");
  bad(lockstep_evaluate(sequence, nullptr, 1), "tokens is NULL");
  bad(lockstep_evaluate(sequence, &token, SIZE_MAX), "cannot have");
  EXPECT_TRUE(gives(lockstep_evaluate(sequence, tokens.data(), 7), LOCKSTEP_CONTEXT_FULL, "9 tokens"));
  const auto beside_a_good_one = [&](lockstep_request request) {
    const std::array<lockstep_request, 2> batch = {{{sequence, &token, 1}, request}};
    return lockstep_evaluate_batch(batch.data(), batch.size());
  };
  bad(lockstep_evaluate_batch(nullptr, 1), "requests is NULL");
  bad(beside_a_good_one({}), "sequence is NULL");
  bad(beside_a_good_one({sequence, &token, 1}), "twice");
  bad(beside_a_good_one({stranger.get(), &token, 1}), "different models");
  bad(beside_a_good_one({empty.get(), &token, 1, 2}), "logit_rows");
  EXPECT_TRUE(gives(beside_a_good_one({empty.get(), &token, 1, 1}), LOCKSTEP_BUFFER_TOO_SMALL));
  EXPECT_TRUE(gives(lockstep_logits(sequence, row.data(), row.size() - 1), LOCKSTEP_BUFFER_TOO_SMALL));
  bad(lockstep_logits(empty.get(), row.data(), row.size()), "empty");
  bad(lockstep_sample(empty.get(), nullptr, nullptr, 0, &token), "empty");
  bad(lockstep_sample(sequence, nullptr, nullptr, 0, nullptr), "token is NULL");

  bad(lockstep_save_file(sequence, nullptr), "path is NULL");
  bad(lockstep_save_file(sequence, ""), "path is empty");
  bad(lockstep_save_file(sequence, path.c_str()), "would replace a model");
  EXPECT_TRUE(gives(lockstep_save_file(sequence, (folder / "no/s").c_str()), LOCKSTEP_FAILED, "cannot write"));
  EXPECT_TRUE(gives(lockstep_save(sequence, &byte, 1, &count), LOCKSTEP_BUFFER_TOO_SMALL));
  bad(lockstep_restore_file(model, nullptr, &made), "path is NULL");
  bad(lockstep_restore(model, nullptr, 1, &made), "bytes is NULL");
  auto state = result_of<std::string>(lockstep_save, sequence);
  const auto foreign = result_of<std::string>(lockstep_save, stranger.get());
  EXPECT_TRUE(gives(lockstep_restore(model, foreign.data(), foreign.size(), &made), LOCKSTEP_FAILED));
  for (const size_t size : {size_t{0}, size_t{9}, state.size() - 1}) {
    EXPECT_TRUE(gives(lockstep_restore(model, state.data(), size, &made), LOCKSTEP_FAILED));
  }
  state[state.size() / 2] ^= 1;
  EXPECT_TRUE(gives(lockstep_restore(model, state.data(), state.size(), &made), LOCKSTEP_FAILED, "damaged"));
  EXPECT_EQ(made, nullptr);

  EXPECT_EQ(tokens_of(handle), (Tokens{0, 101}));
  EXPECT_TRUE(same_bits(logits_of(handle, before.size()), before));
}

TEST(Library, ReportsDamagedWeightsAndKeepsTheSequence) {
  const TempDir folder;
  EditableGguf file(golden_model("qwen3"));
  std::ranges::fill(file.tensor("blk.1.ffn_norm.weight").bytes, std::byte{0xFF});
  file.write(folder / "m.gguf");
  const SequenceHandle sequence = evaluated(load(folder / "m.gguf"), {});
  const Token token = 5;
  EXPECT_TRUE(gives(lockstep_evaluate(sequence.get(), &token, 1), LOCKSTEP_FAILED, "layer 1"));
  EXPECT_THAT(tokens_of(sequence), testing::IsEmpty());
}

}  // namespace
}  // namespace lockstep::test
