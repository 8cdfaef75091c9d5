#pragma once

#include <atomic>
#include <thread>

#include "cluster/leader.h"
#include "cluster/worker.h"

namespace lockstep::test {

// A job whose ranks are threads, so that it needs no MPI. The calling thread is rank 0.
class ThreadJob {
 public:
  // `options` has an entry for each rank.
  ThreadJob(const std::filesystem::path& model, const std::vector<PlanOptions>& options)
      : file(model), options_(options[0]), posted_(options.size()), mailbox_(transport(0)), leader_(mailbox_) {
    for (int rank = 1; rank < std::ssize(options); ++rank) {
      workers_.emplace_back([this, model, rank, own = options[rank]] {
        Mailbox mailbox(transport(rank));
        work_for_leader(mailbox, own, [&] {
          if (workers_lack_memory) throw std::bad_alloc();
          return model;
        });
      });
    }
    options_.others = &leader_;
  }
  ~ThreadJob() { leader_.dismiss(); }

  Plan plan() {
    return options_.plan(file, [&](const std::string& note) { notes.push_back(note); });
  }
  std::unique_ptr<Placement> place() {
    const Plan made = plan();
    return options_.whole_placement(open_plan(made), made);
  }

  Gguf file;
  std::vector<std::string> notes;
  std::atomic<bool> workers_lack_memory = false;
  std::atomic<int64_t> messages_sent = 0;
  std::atomic<int64_t> bytes_sent = 0;

 private:
  class ThreadTransport : public Transport {
   public:
    ThreadTransport(ThreadJob& job, int rank) : job_(job), rank_(rank) {}

    int rank() const override { return rank_; }
    int ranks() const override { return static_cast<int>(job_.posted_.size()); }
    void send(Envelope envelope) override {
      ++job_.messages_sent;
      job_.bytes_sent += std::ssize(envelope.bytes);
      const std::lock_guard lock(job_.mutex_);
      const int to = std::exchange(envelope.rank, rank_);
      job_.posted_[to].push_back(std::move(envelope));
    }
    std::vector<Envelope> poll() override {
      const std::lock_guard lock(job_.mutex_);
      return std::exchange(job_.posted_[rank_], {});
    }
    int64_t unsent_bytes() const override { return 0; }
    bool is_receiving() const override { return false; }
    void finish() override {}

   private:
    ThreadJob& job_;
    int rank_;
  };

  std::unique_ptr<Transport> transport(int rank) { return std::make_unique<ThreadTransport>(*this, rank); }

  PlanOptions options_;
  std::mutex mutex_;
  std::vector<std::vector<Envelope>> posted_;  // by receiver
  Mailbox mailbox_;
  Leader leader_;
  std::vector<std::jthread> workers_;
};

}  // namespace lockstep::test
