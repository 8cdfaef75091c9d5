#include "capi/handles.h"
#include "sampling/recommended.h"

namespace lockstep::capi {
namespace {

constexpr int64_t kMostSequences = 1024;
constexpr int64_t kMostBytes = int64_t{1} << 56;

int64_t option_in_range(int64_t value, int64_t most, const char* name) {
  if (value < 0 || value > most) fail("{} is {}; it must be from 1 to {}, or 0 for the default", name, value, most);
  return value;
}

PlanOptions plan_options_of(const lockstep_model_options& given) {
  PlanOptions options;
  options.threads = option_in_range(given.threads, kMostThreads, "threads");
  options.context_tokens = option_in_range(given.context_tokens, kLongestContext, "context_tokens");
  options.micro_batch_tokens = option_in_range(given.chunk_tokens, kLongestContext, "chunk_tokens");
  if (option_in_range(given.sequences, kMostSequences, "sequences") > 0) options.sequences = given.sequences;
  if (option_in_range(given.ram_bytes, kMostBytes, "ram_bytes") > 0) options.machine.ram = given.ram_bytes;
  if (option_in_range(given.vram_bytes, kMostBytes, "vram_bytes") > 0) options.machine.vram = given.vram_bytes;
  if (given.devices != nullptr) options.machine.accelerators = accelerators_named(given.devices);
  if (given.key_type != nullptr) options.cache_types.keys = cache_type_named(given.key_type);
  if (given.value_type != nullptr) options.cache_types.values = cache_type_named(given.value_type);
  return options;
}

void check_flags(unsigned flags, unsigned known) {
  if ((flags & ~known) != 0) refuse(LOCKSTEP_BAD_ARGUMENT, "this function has no flag {:#x}", flags & ~known);
}

std::vector<Token> encode_with_flags(const Tokenizer& tokenizer, std::string_view text, unsigned flags) {
  const bool adds_bos = (flags & LOCKSTEP_ADD_BOS) != 0;
  if ((flags & LOCKSTEP_SPECIAL) != 0) return adds_bos ? tokenizer.encode_prompt(text) : tokenizer.encode(text, true);
  const TextSpan plain{std::string(text)};
  std::vector<Token> tokens = tokenizer.encode_spans({&plain, 1});
  if (adds_bos) {
    const std::vector<Token> start = tokenizer.encode_prompt("");
    tokens.insert(tokens.begin(), start.begin(), start.end());
  }
  return tokens;
}

std::string decode_with_flags(const Tokenizer& tokenizer, std::span<const Token> tokens, unsigned flags) {
  std::string text;
  for (const Token token : tokens) {
    if ((flags & LOCKSTEP_SPECIAL) != 0 || !tokenizer.is_control(token)) text += tokenizer.piece(token);
  }
  return text;
}

}  // namespace

SharedModel::SharedModel(const std::filesystem::path& path, const PlanOptions& options)
    : loaded_(path, options, note_taker()), sampling_(recommended_sampling(loaded_.file.metadata(), note_taker())) {
  try {
    tokenizer_.emplace(loaded_.file.metadata());
  } catch (const Error& error) {  // token ids work without one
    why_no_tokenizer_ = error.what();
    note_taker()(why_no_tokenizer_);
  }
}

const StateStore& SharedModel::store() { return store_ ? *store_ : store_.emplace(engine()); }

size_t SharedModel::drawable_tokens() const {
  return tokenizer_ ? std::min<size_t>(tokenizer_->size(), vocabulary_size()) : vocabulary_size();
}

const Tokenizer& SharedModel::tokenizer() const {
  if (!tokenizer_) throw Error(why_no_tokenizer_);
  return *tokenizer_;
}

bool SharedModel::ends_text(Token token) const { return tokenizer_ && tokenizer_->ends_generation(token); }

}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_error* lockstep_model_load(const char* path, const lockstep_model_options* options, lockstep_model** model) {
  return guarded([&] {
    lockstep_model*& made = cleared(model, "model");
    const PlanOptions plan_options =
        blame_argument([&] { return options ? plan_options_of(*options) : PlanOptions(); });
    made = new lockstep_model{std::make_shared<SharedModel>(required(path, "path"), plan_options)};
  });
}

lockstep_model_info lockstep_model_describe(const lockstep_model* model) {
  if (model == nullptr) return {0, 0, ""};
  return {model->shared->vocabulary_size(), model->shared->context_tokens(), model->shared->notes().c_str()};
}

void lockstep_model_free(lockstep_model* model) { delete model; }

lockstep_error* lockstep_tokenize(const lockstep_model* model, const char* text, size_t length, unsigned flags,
                                  lockstep_token* tokens, size_t capacity, size_t* count) {
  return guarded([&] {
    const Tokenizer& tokenizer = required(model, "model")->shared->tokenizer();
    check_flags(flags, LOCKSTEP_ADD_BOS | LOCKSTEP_SPECIAL);
    const std::span<const char> bytes = array_of(text, length, "text");
    const auto encode = [&] { return encode_with_flags(tokenizer, {bytes.data(), bytes.size()}, flags); };
    Output<Token>{tokens, capacity, count, "tokens"}.write(blame_argument(encode));
  });
}

lockstep_error* lockstep_detokenize(const lockstep_model* model, const lockstep_token* tokens, size_t count,
                                    unsigned flags, char* text, size_t capacity, size_t* length) {
  return guarded([&] {
    const Tokenizer& tokenizer = required(model, "model")->shared->tokenizer();
    check_flags(flags, LOCKSTEP_SPECIAL);
    const auto decode = [&] { return decode_with_flags(tokenizer, array_of(tokens, count, "tokens"), flags); };
    Output<char>{text, capacity, length, "text"}.write(blame_argument(decode));
  });
}

bool lockstep_token_ends_text(const lockstep_model* model, lockstep_token token) {
  return model != nullptr && model->shared->ends_text(token);
}
