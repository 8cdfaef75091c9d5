#include "quality/scorer.h"

#include <cmath>

#include "base/error.h"

namespace lockstep {

Scorer::Scorer(const ChunkedText& text, int64_t vocabulary, ThreadPool& workers, Base base)
    : text_(text),
      vocabulary_(vocabulary),
      workers_(workers),
      base_(base),
      most_rows_(std::min(4 * workers.threads(), 64)) {}

bool Scorer::add(std::span<const float> logits) {
  assert(std::ssize(logits) == vocabulary_);
  waiting_.append_range(logits);
  const int64_t rows = std::ssize(waiting_) / vocabulary_;
  const bool ends_chunk = (scores_.loss.count() + rows) % text_.scored_per_chunk() == 0;
  if (ends_chunk || rows == most_rows_) score_waiting_rows();
  return ends_chunk;
}

void Scorer::score_waiting_rows() {
  const int64_t rows = std::ssize(waiting_) / vocabulary_;
  const int64_t done = scores_.loss.count();
  const int64_t chunk = done / text_.scored_per_chunk();
  const auto next = text_.original(chunk).subspan(text_.first_scored() + 1 + done % text_.scored_per_chunk());
  const int64_t record_bytes = LogProbabilities::record_bytes(vocabulary_);
  const auto base = base_.to_compare != nullptr ? base_.to_compare->records(done, rows) : std::span<const std::byte>();
  if (base_.to_write != nullptr) records_.resize(rows * record_bytes);

  std::vector<double> losses(rows);
  std::vector<Comparison> comparisons(rows);
  fetch_pages(base);
  workers_.run(rows, [&](int64_t row, int) {
    const LogProbabilities distribution({&waiting_[row * vocabulary_], static_cast<size_t>(vocabulary_)});
    losses[row] = -distribution.of(next[row]);
    if (!records_.empty()) distribution.write_record(&records_[row * record_bytes]);
    if (!base.empty()) comparisons[row] = distribution.compare(&base[row * record_bytes], next[row]);
  });
  release_pages(base);
  waiting_.clear();

  if (base_.to_write != nullptr) base_.to_write->append(records_);
  for (int64_t row = 0; row < rows; ++row) {
    if (!std::isfinite(comparisons[row].base_loss + comparisons[row].divergence)) {
      fail("chunk {} of {} holds a value that is not finite; make the file again", chunk + 1,
           base_.to_compare->path().string());
    }
    base.empty() ? scores_.loss.add(losses[row]) : scores_.add(losses[row], comparisons[row]);
  }
}

}  // namespace lockstep
