#pragma once

// A stretch of a sequence as bytes, in the format of docs/prefix-cache.md.

#include <array>
#include <optional>

#include "state/sequence.h"

namespace lockstep {

// Stands for a model, its cache types, its arithmetic and a list of tokens.
using PrefixKey = std::array<uint64_t, 2>;

// The tokens from `first` on with their history rows, and any rows of the tails.
struct CacheFile {
  struct Rows {
    int64_t first = 0;
    int64_t end = 0;

    bool operator==(const Rows&) const = default;
  };

  static constexpr int64_t kMostTokens = kPageRows + kRollbackReserve;

  // Describes the sequence's tokens [first, end). With tails, they must be its last.
  static CacheFile describe(const Sequence& sequence, PrefixKey parent, int64_t first, int64_t end, bool with_tails);
  // Nothing unless a file of these streams can begin so. It takes at most most_head_bytes().
  static std::optional<CacheFile> parse_head(std::span<const StreamSpec> specs, std::span<const std::byte> bytes);
  static int64_t most_head_bytes(std::span<const StreamSpec> specs);

  int64_t end() const { return first + std::ssize(tokens); }
  int64_t file_bytes(std::span<const StreamSpec> specs) const;

  std::vector<std::byte> encode(const Sequence& sequence) const;
  bool is_intact(std::span<const StreamSpec> specs, std::span<const std::byte> bytes) const;
  // Gives a sequence what it lacks up to `end`, and replaces the tails that the file has. It must reach `first`, and
  // agree with the file's tokens. It is of no use after an exception.
  void add_to(Sequence& sequence, int64_t end, std::span<const std::byte> bytes) const;

  bool operator==(const CacheFile&) const = default;

  PrefixKey parent{};  // of the tokens before `first`
  int64_t first = 0;
  std::vector<Token> tokens;
  std::vector<Rows> rows;  // by stream
};

}  // namespace lockstep
