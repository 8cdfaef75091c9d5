#include "placement/expert_reader.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"

namespace lockstep {
namespace {

// Small enough that a piece is packed from the core's cache, and that all threads share even a single expert.
constexpr int64_t kPieceBytes = 1 << 20;

// A thread mostly waits for the disk, and the most keep enough reads under way for the fastest SSD.
int64_t reading_threads(int64_t buffers) { return std::min<int64_t>(16, 2 * buffers); }

int64_t piece_rows(const MatrixSource& source) {
  return std::min(source.rows, kTileRows * std::max<int64_t>(1, kPieceBytes / tile_bytes(source.type, source.columns)));
}

}  // namespace

ExpertReader::ExpertReader(Device& host, int64_t buffers, int64_t buffer_bytes)
    : host_(host), buffers_(buffers), buffer_bytes_(buffer_bytes), memory_(host, buffers * buffer_bytes) {
  try {
    for (int64_t thread = 0; thread < reading_threads(buffers); ++thread)
      threads_.emplace_back([this, thread] { work(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start the threads that read experts: {}", error.what());
  }
}

ExpertReader::~ExpertReader() { stop(); }

void ExpertReader::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  asked_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

int64_t ExpertReader::staging_bytes(int64_t buffers, const ExpertSources& sources) {
  int64_t largest = 0;
  for (const MatrixSource* source : {&sources.gate, &sources.up, &sources.down})
    largest = std::max(largest, piece_rows(*source) * row_bytes(source->type, source->columns));
  return reading_threads(buffers) * DirectFile::buffer_bytes(largest);
}

void ExpertReader::open(const ExpertSources& sources) {
  assert(sources.gate.mapped && ExpertLayout(sources).bytes <= buffer_bytes_);
  for (const MatrixSource* source : {&sources.gate, &sources.up, &sources.down}) {
    if (file_of(*source) == nullptr) files_.emplace_back(source->data);
  }
  const int64_t bytes = staging_bytes(buffers_, sources);
  if (!staging_ || std::ssize(staging_->bytes()) < bytes) staging_.emplace(host_, bytes);
}

const DirectFile* ExpertReader::file_of(const MatrixSource& source) const {
  const auto found = std::ranges::find_if(files_, [&](const DirectFile& file) { return file.holds(source.data); });
  return found == files_.end() ? nullptr : &*found;
}

ExpertReader::Ticket ExpertReader::start(const HostExperts& layer, int32_t expert, std::byte* to) {
  std::unique_lock lock(mutex_);
  const Ticket ticket = std::ssize(pieces_left_);
  int64_t& pieces = pieces_left_.emplace_back(0);
  const auto add = [&](const MatrixSource& source, const ExpertLayout::Part& part) {
    const DirectFile* file = file_of(source);
    for (int64_t first = 0; first < source.rows; first += piece_rows(source), ++pieces) {
      MatrixSource rows = source;
      rows.data = source.row_range(expert, first, 0).data();
      rows.rows = std::min(piece_rows(source), source.rows - first);
      rows.groups = 1;
      waiting_.push_back({ticket, file, rows, to + part.offset + packed_bytes(source.type, source.columns, first)});
    }
  };
  add(layer.sources().gate, layer.layout().gate);
  add(layer.sources().up, layer.layout().up);
  add(layer.sources().down, layer.layout().down);
  lock.unlock();
  asked_.notify_all();
  return ticket;
}

bool ExpertReader::has_arrived(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  return pieces_left_[ticket] == 0;
}

void ExpertReader::wait(Ticket ticket) {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return pieces_left_[ticket] == 0 || failure_; });
  if (failure_) std::rethrow_exception(failure_);
}

void ExpertReader::settle() {
  std::unique_lock lock(mutex_);
  waiting_.clear();
  arrived_.wait(lock, [&] { return busy_threads_ == 0; });
  pieces_left_.clear();
  failure_ = nullptr;
}

void ExpertReader::work(int64_t thread) {
  std::unique_lock lock(mutex_);
  while (true) {
    asked_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    Piece piece = waiting_.front();
    waiting_.pop_front();
    ++busy_threads_;
    lock.unlock();

    std::exception_ptr failure;
    try {
      const int64_t blocks = std::ssize(staging_->bytes()) / DirectFile::kBlockBytes / reading_threads(buffers_);
      const std::span<const std::byte> range = piece.rows.row_range(0, 0, piece.rows.rows);
      piece.rows.data = piece.file->read(range, &staging_->bytes()[thread * blocks * DirectFile::kBlockBytes]);
      piece.rows.mapped = false;
      pack_tiles(piece.rows, 0, 0, tile_count(piece.rows.rows), piece.to);
      bytes_read_ += std::ssize(range);
    } catch (...) {
      failure = std::current_exception();
    }

    lock.lock();
    --busy_threads_;
    if (failure) failure_ = failure;  // and the expert never arrives
    if (failure || --pieces_left_[piece.ticket] == 0 || busy_threads_ == 0) arrived_.notify_one();
  }
}

}  // namespace lockstep
