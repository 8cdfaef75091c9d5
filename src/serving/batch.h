#pragma once

#include <deque>

#include "serving/pacer.h"
#include "serving/prefix_cache.h"
#include "serving/task.h"

namespace lockstep {

// The running requests, and the slots that name their conversations. For the engine's thread.
class Batch {
 public:
  using Tasks = std::vector<std::unique_ptr<Task>>;

  // `others_wait` says whether anything outside the batch needs the engine.
  Batch(const Engine& engine, const SchedulerOptions& options, std::function<bool()> others_wait);

  int64_t size() const { return std::ssize(tasks_); }
  void add(std::unique_ptr<Task> task);

  // One pass for all. Whatever goes wrong becomes the outcome of the request that it belongs to.
  void step();
  void fail_all(const Failure& failure);
  // Takes out those that have an outcome or have lost their client, and caches what they have read.
  Tasks retire();

  SlotTransfer save_slot(int slot, const std::filesystem::path& file);
  SlotTransfer restore_slot(int slot, const std::filesystem::path& file);
  int64_t erase_slot(int slot);
  void check_slot(int slot) const;  // for any thread

  PrefixCache& cache() { return cache_; }
  const PrefixCache& cache() const { return cache_; }
  SchedulerMetrics metrics() const;
  std::vector<SlotStatus> slots() const;

 private:
  struct Turn {
    Task* task;
    int64_t tokens;
    Usage before;
  };

  // A pass that is still with the engine's other processes.
  struct Flight {
    std::vector<Turn> turns;
    int64_t owed_rows;  // of logits
  };

  struct Slot {
    std::vector<Token> tokens;
    bool is_foreign = false;    // only then may a request that names the slot use state of another arithmetic
    int64_t prompt_tokens = 0;  // of the request that left these tokens, if one did
  };

  void keep(const Sequence& sequence, int slot, int64_t prompt_tokens = 0);
  std::span<const Token> earlier_reply(std::span<const Token> prompt) const;
  // `length` is that of the sequence that will grow from it.
  Resumption find(std::span<const Token> prefix, int named_slot, int64_t length);
  bool is_busy(int slot) const;
  void leave_room(int64_t extra_length = 0);
  void start_if_ready(Task& task);
  std::vector<Turn> plan_step();
  int64_t add_drafts(std::span<Turn> turns);
  double run_pass(std::span<const Turn> turns);
  bool is_in_flight(const Task& task) const;
  void stagger(std::vector<Turn> turns);
  void land_oldest();
  void conclude(std::span<const Turn> turns);
  void advance(Task& task);
  void count(const Turn& turn);

  const Engine& engine_;
  std::function<bool()> others_wait_;
  StateStore store_;
  PrefixCache cache_;
  Pacer pacer_;
  DraftPolicy draft_policy_;
  Tasks tasks_;
  std::deque<Flight> flights_;
  std::vector<Slot> slots_;
  SchedulerMetrics totals_;
};

}  // namespace lockstep
