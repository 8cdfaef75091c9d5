#include "state/state_file.h"

#include <bit>

#include "base/error.h"
#include "state/checksum.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kMagic = {'L', 'O', 'C', 'K', 'S', 'T', 'A', 'T'};
constexpr uint32_t kVersion = 1;
constexpr uint64_t kMixedArithmetic = 0;
// Small enough to stay in a core's cache between the copy, the checksum and the system call.
constexpr int64_t kBatchBytes = 256 << 10;

struct FileHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t streams;
  Fingerprint model;
  uint64_t arithmetic;
  uint64_t tokens;
};
static_assert(sizeof(FileHeader) == 48);

struct StreamEntry {
  uint32_t layer;
  uint32_t type;
  uint64_t width;
  uint64_t first_row;
  uint64_t rows;

  bool operator==(const StreamEntry&) const = default;
};
static_assert(sizeof(StreamEntry) == 32);

std::vector<StreamEntry> stream_table(std::span<const StreamSpec> specs, const StateLayout& layout) {
  std::vector<StreamEntry> table(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    const StateLayout::Rows& rows = layout.streams[i];
    table[i] = {static_cast<uint32_t>(specs[i].layer), type_id(specs[i].type), static_cast<uint64_t>(specs[i].width),
                static_cast<uint64_t>(rows.first), static_cast<uint64_t>(rows.end - rows.first)};
  }
  return table;
}

// Calls visit(first, end) for the pieces of [first, end) between multiples of `unit`.
template <class Visit>
void for_each_piece(int64_t first, int64_t end, int64_t unit, const Visit& visit) {
  while (first < end) {
    const int64_t stop = std::min(end, round_up(first + 1, unit));
    visit(first, stop);
    first = stop;
  }
}

int64_t batch_rows(const StreamSpec& spec) { return ceil_div(kBatchBytes, spec.page_size()) * kPageRows; }

class StateWriter {
 public:
  explicit StateWriter(const ByteSink& sink) : sink_(sink) {}

  template <class T>
  void write(std::span<T> items) {
    sum_.add(std::as_bytes(items));
    sink_(std::as_bytes(items));
  }

  void end_section() {
    const uint64_t sum = sum_.value();
    write(std::span(&sum, 1));
  }

  void write_rows(const StreamSpec& spec, const Stream& stream, const StateLayout::Rows& rows) {
    for_each_piece(rows.first, rows.end, batch_rows(spec), [&](int64_t first, int64_t end) {
      batch_.resize((end - first) * spec.row_size());
      stream.download(spec, first, end, batch_.data());
      write(std::span(batch_));
    });
  }

 private:
  const ByteSink& sink_;
  Checksum sum_;
  std::vector<std::byte> batch_;
};

class StateReader {
 public:
  StateReader(const StateOwner& owner, const ByteSource& source, std::string_view name)
      : owner_(owner), source_(source), name_(name) {}

  Sequence read_sequence() {
    const FileHeader header = read_header();
    const auto size = static_cast<int64_t>(header.tokens);
    const StateLayout layout(owner_.specs, size);
    std::vector<StreamEntry> table(owner_.specs.size());
    read(std::span(table));
    Sequence sequence(owner_.specs);
    for_each_piece(0, size, kBatchBytes, [&](int64_t first, int64_t end) {
      std::vector<Token> tokens(end - first);
      read(std::span(tokens));
      sequence.append(tokens);
    });
    end_section("tokens");
    check_table(table, stream_table(owner_.specs, layout));
    for (const Token token : sequence.tokens()) {
      if (token < 0 || token >= owner_.vocabulary_size) fail("{} holds the unknown token id {}", name_, token);
    }

    for (int i = 0; i < std::ssize(table); ++i) read_rows(owner_.specs[i], sequence.stream(i), layout.streams[i]);
    end_section("rows");
    if (std::byte extra{}; source_({&extra, 1}) > 0) fail("{} is damaged: it goes on after its last checksum", name_);
    if (header.arithmetic != owner_.arithmetic) sequence.mark_foreign();
    return sequence;
  }

 private:
  // Returns whether there were enough.
  bool try_read(std::span<std::byte> bytes) {
    for (std::span room = bytes; !room.empty();) {
      const size_t count = source_(room);
      if (count == 0) return false;
      position_ += count;
      room = room.subspan(count);
    }
    sum_.add(bytes);
    return true;
  }

  template <class T>
  void read(std::span<T> items) {
    if (!try_read(std::as_writable_bytes(items))) fail("{} is cut short after {} bytes", name_, position_);
  }

  void end_section(std::string_view section) {
    const uint64_t expected = sum_.value();
    uint64_t stored = 0;
    read(std::span(&stored, 1));
    if (stored != expected) fail("{} is damaged: the checksum of its {} does not match", name_, section);
  }

  FileHeader read_header() {
    FileHeader header{};
    const bool whole = try_read(std::as_writable_bytes(std::span(&header, 1)));
    const size_t compared = std::min(position_, kMagic.size());
    if (std::memcmp(header.magic.data(), kMagic.data(), compared) != 0) fail("{} is not a Lockstep state", name_);
    if (!whole) fail("{} is cut short after {} bytes", name_, position_);
    end_section("header");
    if (header.version != kVersion) {
      fail("{} has format version {}, and this Lockstep reads version {}", name_, header.version, kVersion);
    }
    if (header.model != owner_.model) {
      fail("{} was saved with another model, whose weights or settings differ from this one's", name_);
    }
    if (header.streams != owner_.specs.size()) fail("{} does not have this model's kinds of rows", name_);
    if (header.tokens > static_cast<uint64_t>(owner_.context_tokens)) {
      fail("{} holds {} tokens, which do not fit the context of {}; raise --ctx-size", name_, header.tokens,
           owner_.context_tokens);
    }
    return header;
  }

  void check_table(std::span<const StreamEntry> table, std::span<const StreamEntry> expected) const {
    for (size_t i = 0; i < table.size(); ++i) {
      const StreamSpec& spec = owner_.specs[i];
      const std::optional<TensorType> type = type_from_id(table[i].type);
      if (type && *type != spec.type) {
        fail("{} has the cache type {} for {}, where this run has {}; use the -ctk and -ctv that it was saved with",
             name_, type_info(*type).name, spec.name, type_info(spec.type).name);
      }
      if (table[i] != expected[i]) fail("{} does not have this model's rows for {}", name_, spec.name);
    }
  }

  void read_rows(const StreamSpec& spec, Stream& stream, const StateLayout::Rows& rows) {
    stream.restart(rows.first);
    for_each_piece(rows.first, rows.end, batch_rows(spec), [&](int64_t first, int64_t end) {
      batch_.resize((end - first) * spec.row_size());
      read(std::span(batch_));
      stream.upload(spec, end, batch_.data());
    });
  }

  const StateOwner& owner_;
  const ByteSource& source_;
  std::string_view name_;
  size_t position_ = 0;
  Checksum sum_;
  std::vector<std::byte> batch_;
};

}  // namespace

StateLayout::StateLayout(std::span<const StreamSpec> specs, int64_t tokens) {
  constexpr int64_t kChecksumBytes = sizeof(uint64_t);
  bytes = static_cast<int64_t>(sizeof(FileHeader) + specs.size() * sizeof(StreamEntry) + tokens * sizeof(Token));
  bytes += 2 * kChecksumBytes;
  for (const StreamSpec& spec : specs) {
    const Rows& rows = streams.emplace_back(Rows{spec.first_needed(tokens), spec.rows_after(tokens), bytes});
    const int64_t size = (rows.end - rows.first) * spec.row_size();
    bytes += size;
    if (spec.is_tail()) tail_bytes += size;
  }
  bytes += kChecksumBytes;
}

void write_state(const StateOwner& owner, const Sequence& sequence, const ByteSink& sink) {
  const StateLayout layout(owner.specs, sequence.size());
  const std::vector<StreamEntry> table = stream_table(owner.specs, layout);
  const FileHeader header{.magic = kMagic,
                          .version = kVersion,
                          .streams = static_cast<uint32_t>(table.size()),
                          .model = owner.model,
                          .arithmetic = sequence.foreign_tokens() > 0 ? kMixedArithmetic : owner.arithmetic,
                          .tokens = static_cast<uint64_t>(sequence.size())};
  StateWriter writer(sink);
  writer.write(std::span(&header, 1));
  writer.end_section();
  writer.write(std::span(table));
  writer.write(sequence.tokens());
  writer.end_section();
  for (int i = 0; i < std::ssize(table); ++i) writer.write_rows(owner.specs[i], sequence.stream(i), layout.streams[i]);
  writer.end_section();
}

Sequence read_state(const StateOwner& owner, const ByteSource& source, std::string_view name) {
  return StateReader(owner, source, name).read_sequence();
}

}  // namespace lockstep
