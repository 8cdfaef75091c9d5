#include "placement/expert_rates.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {

ExpertRates ExpertRates::fixed(double bus, double cpu_read, double cpu_row) {
  ExpertRates rates;
  rates.learns_ = false;
  rates.bus_ = 1 / bus;
  rates.cpu_read_ = 1 / cpu_read;
  rates.cpu_row_ = 1 / cpu_row;
  return rates;
}

double ExpertRates::cpu_time(int64_t bytes, int64_t experts, int64_t rows) const {
  return static_cast<double>(bytes) * (cpu_read_ * static_cast<double>(experts) + cpu_row_ * static_cast<double>(rows));
}

int64_t ExpertRates::worth_uploading(int64_t bytes, std::span<const int64_t> rows, double backlog) const {
  const int64_t experts = std::ssize(rows);
  int64_t cpu_rows = std::reduce(rows.begin(), rows.end());
  int64_t count = 0;
  // One more upload helps as long as it ends before the CPU would have.
  while (count < experts &&
         backlog + static_cast<double>(count + 1) * upload_time(bytes) < cpu_time(bytes, experts - count, cpu_rows)) {
    cpu_rows -= rows[count++];
  }
  return count;
}

ExpertRates::Round ExpertRates::divide(int64_t bytes, std::span<const int64_t> rows, double backlog,
                                       double sequel) const {
  int64_t uploads = worth_uploading(bytes, rows, backlog);
  // The host queues nothing while the CPU works, so the bus gets a lead, which the sequel takes back.
  constexpr double kLead = 0.15;
  const double lead = kLead * std::min(sequel, 1.0) * (backlog + static_cast<double>(uploads) * upload_time(bytes));
  uploads = worth_uploading(bytes, rows, backlog - lead);
  const int64_t on_cpu = std::ssize(rows) - uploads;
  // No estimate is exact, so long work that nothing follows is handed out by parts.
  constexpr int64_t kFewExperts = 4;
  if (sequel >= 0.5 || uploads < kFewExperts || on_cpu < kFewExperts || std::ssize(rows) < 3 * kFewExperts)
    return {uploads, on_cpu};
  return {uploads - uploads / 4, on_cpu / 2};
}

void ExpertRates::measured_cpu(int64_t bytes, int64_t experts, int64_t rows, double seconds) {
  if (!learns_) return;
  if (experts == 0) {
    cpu_read_ *= 0.998;
    cpu_row_ *= 0.998;
    return;
  }
  // Each term takes the blame by its share. Early samples count most, and no single one counts for much.
  const double expected = cpu_time(bytes, experts, rows);
  const double read_share = cpu_time(bytes, experts, 0) / expected;
  const double gain = std::max(0.15, 1 / std::sqrt(static_cast<double>(++samples_)));
  const double error = gain * std::log(std::clamp(seconds / expected, 1 / 3.0, 3.0));
  cpu_read_ *= std::exp(error * read_share);
  cpu_row_ *= std::exp(error * (1 - read_share));
}

void ExpertRates::observed_device(bool late) {
  // It settles where one step in six is late.
  if (learns_) lateness_ = std::clamp(lateness_ * (late ? 1.025 : 0.995), 1.0, 16.0);
}

}  // namespace lockstep
