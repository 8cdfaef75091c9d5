#include "cli/chunk_options.h"

#include "base/log.h"
#include "cli/output.h"

namespace lockstep {

void ChunkOptions::declare(Flags& flags) {
  model.context_tokens = Chunking().length;
  model.declare(flags, "The tokens in a chunk");
  input.declare(flags);
  flags.add({"--chunks", "N", "The most chunks of -c tokens (default: -1, for all)", [this](const std::string& value) {
               chunking.most = parse_integer(value, -1, INT32_MAX);
               if (chunking.most == 0) fail("it must not be 0");
             }});
  flags.add(
      {"-s,--seed", "N", "", [](const std::string&) {}});  // published command lines have one, and nothing is drawn
}

ChunkedText ChunkOptions::cut(const std::string& text, const Gguf& file, bool parses_control) const {
  if (model.context_tokens == 0) throw UsageError("-c is the length of a chunk here, so it must not be 0");
  const std::string origin = input.file.value_or("the prompt");
  if (text.empty()) fail("{} is empty", origin);
  const Tokenizer tokenizer(file.metadata());
  const std::optional<Token> bos = leading_token(tokenizer);
  Chunking whole = chunking;
  whole.length = model.context_tokens + chunking.stride / 2;
  try {
    std::vector<Token> tokens = tokenizer.encode(text, parses_control);
    if (bos) tokens.insert(tokens.begin(), *bos);
    return {std::move(tokens), bos, whole};
  } catch (const Error& error) {
    fail("{}: {}", origin, error.what());
  }
}

ModelOptions ChunkOptions::for_chunks_of(const ChunkedText& text) const {
  ModelOptions options = model;
  options.context_tokens = text.length();
  options.sequences = std::clamp<int64_t>(model.pass_tokens() / text.length(), 1, text.count());
  options.takes_fewer_sequences = true;
  return options;
}

ChunkProgress::ChunkProgress(const std::string& label, const ChunkedText& text, const ChunkRun& run)
    : progress_(label, text.count() * (text.length() - (run.every_position ? 0 : 1)), 0, ProgressUnit::Tokens) {
  log_line("{} chunks of {} tokens, {} at a time", text.count(), text.length(), run.sequences);
}

void ChunkProgress::write_above(std::string_view line) {
  progress_.hide();
  write_output(line);
}

void log_chunk_rate(int64_t tokens, double seconds) {
  log_line("{} tokens in {:.2f} s, {:.1f} a second", tokens, seconds, static_cast<double>(tokens) / seconds);
}

std::string running_perplexity(int64_t chunks, double perplexity) {
  return fmt::format("[{}]{:.4f},\n", chunks, perplexity);
}

}  // namespace lockstep
