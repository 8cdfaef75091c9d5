#include "serving/cache_file.h"

#include "state/checksum.h"

namespace lockstep {
namespace {

constexpr std::array<char, 8> kCacheMagic = {'L', 'O', 'C', 'K', 'R', 'O', 'W', 'S'};
constexpr int64_t kSumBytes = sizeof(uint64_t);

struct CacheHeader {
  std::array<char, 8> magic;
  PrefixKey parent;
  int64_t first;
  int64_t tokens;
};
static_assert(sizeof(CacheHeader) == 40);

int64_t head_bytes(size_t streams, size_t tokens) {
  return static_cast<int64_t>(sizeof(CacheHeader) + tokens * sizeof(Token) + streams * sizeof(CacheFile::Rows));
}

// A history's rows exactly, and the most of a tail's.
CacheFile::Rows rows_of_stretch(const StreamSpec& spec, int64_t first, int64_t end) {
  if (!spec.is_tail()) return {spec.rows_after(first), spec.rows_after(end)};
  return {spec.first_needed(std::max<int64_t>(0, end - kRollbackReserve)), end};
}

}  // namespace

CacheFile CacheFile::describe(const Sequence& sequence, PrefixKey parent, int64_t first, int64_t end, bool with_tails) {
  assert(end - first <= kMostTokens && (!with_tails || end == sequence.size()));
  CacheFile file{parent, first, {sequence.tokens().begin() + first, sequence.tokens().begin() + end}};
  for (int index = 0; const StreamSpec& spec : sequence.specs()) {
    const Stream& stream = sequence.stream(index++);
    const Rows wanted = rows_of_stretch(spec, first, end);
    const Rows held{std::max(wanted.first, stream.first()), std::min(wanted.end, stream.end())};
    file.rows.push_back(!spec.is_tail() ? wanted : with_tails && held.first < held.end ? held : Rows{});
  }
  return file;
}

int64_t CacheFile::most_head_bytes(std::span<const StreamSpec> specs) { return head_bytes(specs.size(), kMostTokens); }

std::optional<CacheFile> CacheFile::parse_head(std::span<const StreamSpec> specs, std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(CacheHeader)) return {};
  const auto header = load_unaligned<CacheHeader>(bytes.data());
  if (header.magic != kCacheMagic || header.first < 0 || header.first > INT32_MAX) return {};
  if (header.tokens < 1 || header.tokens > kMostTokens) return {};
  if (std::ssize(bytes) < head_bytes(specs.size(), header.tokens)) return {};

  CacheFile file{header.parent, header.first, std::vector<Token>(header.tokens), std::vector<Rows>(specs.size())};
  std::memcpy(file.tokens.data(), &bytes[head_bytes(0, 0)], std::span(file.tokens).size_bytes());
  std::memcpy(file.rows.data(), &bytes[head_bytes(0, header.tokens)], std::span(file.rows).size_bytes());
  for (size_t i = 0; i < specs.size(); ++i) {
    const Rows rows = file.rows[i];
    const Rows most = rows_of_stretch(specs[i], file.first, file.end());
    const bool is_within = most.first <= rows.first && rows.first < rows.end && rows.end <= most.end;
    if (specs[i].is_tail() ? !is_within && rows != Rows{} : rows != most) return {};
  }
  return file;
}

int64_t CacheFile::file_bytes(std::span<const StreamSpec> specs) const {
  int64_t bytes = head_bytes(rows.size(), tokens.size()) + kSumBytes;
  for (size_t i = 0; i < rows.size(); ++i) bytes += (rows[i].end - rows[i].first) * specs[i].row_size();
  return bytes;
}

std::vector<std::byte> CacheFile::encode(const Sequence& sequence) const {
  std::vector<std::byte> bytes(file_bytes(sequence.specs()));
  store_unaligned(bytes.data(), CacheHeader{kCacheMagic, parent, first, std::ssize(tokens)});
  std::memcpy(&bytes[head_bytes(0, 0)], tokens.data(), std::span(tokens).size_bytes());
  std::memcpy(&bytes[head_bytes(0, tokens.size())], rows.data(), std::span(rows).size_bytes());
  std::byte* next = &bytes[head_bytes(rows.size(), tokens.size())];
  for (int i = 0; i < std::ssize(rows); ++i) {
    const StreamSpec& spec = sequence.specs()[i];
    sequence.stream(i).download(spec, rows[i].first, rows[i].end, next);
    next += (rows[i].end - rows[i].first) * spec.row_size();
  }
  store_unaligned(next, checksum_of({bytes.data(), next}));
  return bytes;
}

bool CacheFile::is_intact(std::span<const StreamSpec> specs, std::span<const std::byte> bytes) const {
  return std::ssize(bytes) == file_bytes(specs) &&
         load_unaligned<uint64_t>(bytes.last(kSumBytes).data()) == checksum_of(bytes.first(bytes.size() - kSumBytes));
}

void CacheFile::add_to(Sequence& sequence, int64_t end, std::span<const std::byte> bytes) const {
  assert(sequence.size() >= first && end <= this->end());
  if (end > sequence.size()) sequence.append(std::span(tokens).first(end - first).subspan(sequence.size() - first));
  const std::byte* next = &bytes[head_bytes(rows.size(), tokens.size())];
  for (int i = 0; i < std::ssize(rows); ++i) {
    const StreamSpec& spec = sequence.specs()[i];
    Stream& stream = sequence.stream(i);
    const int64_t last = std::min(rows[i].end, spec.rows_after(end));
    if (spec.is_tail() && rows[i].first < last) stream.restart(rows[i].first);
    if (rows[i].first < last && stream.end() < last) {
      stream.upload(spec, last, next + (stream.end() - rows[i].first) * spec.row_size());
    }
    next += (rows[i].end - rows[i].first) * spec.row_size();
  }
}

}  // namespace lockstep
