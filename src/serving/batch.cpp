#include "serving/batch.h"

#include "base/error.h"
#include "base/failure_text.h"
#include "base/log.h"

namespace lockstep {
namespace {

// Makes an exception the task's outcome.
template <class Work>
void on_behalf_of(Task& task, const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    task.outcome = Failure{Failure::Kind::Internal, failure_text(error)};
  }
}

// The same for all of a flight. The engine delivers no more of a pass that has thrown.
void on_behalf_of_all(auto& flight, const auto& work) {
  try {
    work();
  } catch (const std::exception& error) {
    flight.owed_rows = 0;
    for (const auto& turn : flight.turns) turn.task->outcome = Failure{Failure::Kind::Internal, failure_text(error)};
  }
}

}  // namespace

Batch::Batch(const Engine& engine, const SchedulerOptions& options, std::function<bool()> others_wait)
    : engine_(engine),
      others_wait_(std::move(others_wait)),
      store_(engine),
      cache_(engine, store_.owner(), options),
      pacer_(engine.options().chunk_tokens, options.shared_step_seconds),
      draft_policy_(options.drafting),
      slots_(options.parallel) {}

bool Batch::is_busy(int slot) const {
  return std::ranges::any_of(tasks_, [&](const auto& task) { return task->slot == slot; });
}

void Batch::add(std::unique_ptr<Task> task) {
  task->slot = std::max(0, task->request().slot);
  while (task->request().slot < 0 && is_busy(task->slot)) ++task->slot;
  tasks_.push_back(std::move(task));
}

void Batch::keep(const Sequence& sequence, int slot, int64_t prompt_tokens) {
  slots_[slot] = {{sequence.tokens().begin(), sequence.tokens().end()}, is_foreign(sequence), prompt_tokens};
  cache_.keep(sequence);
}

// Only for the very same prompt: how many guesses were right would otherwise tell of the rest of another client's.
std::span<const Token> Batch::earlier_reply(std::span<const Token> prompt) const {
  const auto slot = std::ranges::find_if(slots_, [&](const Slot& last) {
    return last.prompt_tokens == std::ssize(prompt) && std::ranges::starts_with(last.tokens, prompt);
  });
  return slot == slots_.end() ? std::span<const Token>() : std::span(slot->tokens).subspan(prompt.size());
}

Resumption Batch::find(std::span<const Token> prefix, int named_slot, int64_t length) {
  std::vector<const Sequence*> running;
  for (const auto& task : tasks_) {
    if (task->has_started() && !task->outcome) running.push_back(&task->sequence());
  }
  Resumption resumption(engine_.model(), prefix, named_slot >= 0 && slots_[named_slot].is_foreign);
  cache_.offer_to(resumption, running, [&] { leave_room(length); });
  return resumption;
}

void Batch::leave_room(int64_t extra_length) {
  std::vector<int64_t> lengths;
  std::vector<const Sequence*> running;
  for (const auto& task : tasks_) {
    if (!task->has_started()) continue;
    // With a draft, or without one, so that drafting does not change what stays cached.
    lengths.push_back(std::min(std::ssize(task->tokens()) + kMostDraftedTokens, engine_.options().context_tokens));
    running.push_back(&task->sequence());
  }
  if (extra_length > 0) lengths.push_back(extra_length);
  cache_.leave_room_for(lengths, running);
}

void Batch::start_if_ready(Task& task) {
  const std::span<const Token> prefix = task.request().reuse_prefix ? task.reusable() : std::span<const Token>();
  const auto reads_for_it = [&](const auto& other) { return !other->outcome && other->will_read_for(prefix); };
  if (std::ranges::any_of(tasks_, reads_for_it)) return;
  task.start_clock();
  task.start(find(prefix, task.request().slot, std::ssize(task.tokens())));
  if (task.request().reuse_prefix) task.expect(earlier_reply(task.tokens()));
  totals_.cached_tokens += task.usage().cached_tokens;
}

std::vector<Batch::Turn> Batch::plan_step() {
  for (const auto& task : tasks_) {
    if (!task->has_started()) on_behalf_of(*task, [&] { start_if_ready(*task); });
  }
  std::vector<Turn> turns;
  std::vector<Pacer::Demand> demands;
  for (const auto& task : tasks_) {
    if (!task->has_started() || task->outcome || is_in_flight(*task)) continue;
    turns.push_back({task.get(), 0, task->usage()});
    demands.push_back({task->job().remaining(), task->is_generating()});
  }
  const std::vector<int64_t> shares = pacer_.divide(demands);
  for (size_t i = 0; i < turns.size(); ++i) turns[i].tokens = shares[i];
  std::erase_if(turns, [](const Turn& turn) { return turn.tokens == 0; });
  return turns;
}

// Returns how many tokens were drafted.
int64_t Batch::add_drafts(std::span<Turn> turns) {
  std::vector<std::vector<Guess>> guesses;
  for (const Turn& turn : turns) guesses.push_back(turn.task->guess());
  const std::vector<int64_t> counts = draft_policy_.choose(guesses, engine_.options().chunk_tokens - std::ssize(turns));
  int64_t drafted = 0;
  for (size_t i = 0; i < turns.size(); ++i) {
    if (counts[i] > 0) turns[i].task->draft(std::span(guesses[i]).first(counts[i]));
    turns[i].tokens += counts[i];
    drafted += counts[i];
  }
  return drafted;
}

void Batch::step() {
  std::vector<Turn> turns = plan_step();
  const bool all_generate = std::ranges::all_of(turns, &Task::is_generating, &Turn::task);
  if (engine_.processes() > 1 && all_generate && turns.size() + flights_.size() > 1) return stagger(std::move(turns));
  if (!flights_.empty()) return land_oldest();
  if (turns.empty()) return;
  leave_room();
  try {
    // Beside a prompt, a draft would only take its time, and could not be timed.
    if (all_generate) {
      const int64_t drafted = add_drafts(turns);
      draft_policy_.record(std::ssize(turns), drafted, run_pass(turns));
    } else {
      draft_policy_.forget_plain_passes();
      run_pass(turns);
    }
  } catch (const std::exception&) {
    // The usual cause is a lack of memory. Passes of their own show whose fault it is.
    cache_.free_memory();
    for (const Turn& turn : turns) on_behalf_of(*turn.task, [&] { run_pass({&turn, 1}); });
  }
  conclude(turns);
}

bool Batch::is_in_flight(const Task& task) const {
  return std::ranges::any_of(
      flights_, [&](const Flight& flight) { return std::ranges::count(flight.turns, &task, &Turn::task); });
}

// With a group of replies at work in each process, there is no idle time for a draft to use.
void Batch::stagger(std::vector<Turn> turns) {
  const Stopwatch clock;
  int64_t generating = std::ssize(turns);
  for (const Flight& flight : flights_) generating += std::ssize(flight.turns);
  turns.resize(std::min(std::ssize(turns), engine_.group_size(generating)));
  if (!turns.empty()) {
    leave_room();
    draft_policy_.forget_plain_passes();
    std::vector<Share> shares;
    shares.reserve(turns.size());
    for (const Turn& turn : turns) shares.push_back({&turn.task->job(), turn.tokens});
    Flight& flight = flights_.emplace_back(Flight{turns, std::ssize(turns)});
    on_behalf_of_all(flight, [&] {
      engine_.launch(shares, [&flight](int share, int64_t position, std::span<const float> logits) {
        --flight.owed_rows;
        Task& task = *flight.turns[share].task;
        on_behalf_of(task, [&] { task.take_logits(position, logits); });
      });
    });
    ++totals_.steps;
  }
  if (turns.empty() || std::ssize(flights_) == engine_.processes()) land_oldest();
  totals_.generation_seconds += clock.seconds();
}

// Any call that evaluates may have landed it already, or lost it to an error.
void Batch::land_oldest() {
  Flight& flight = flights_.front();
  on_behalf_of_all(flight, [&] {
    while (flight.owed_rows > 0) {
      if (!engine_.land()) fail("the reply's next token was lost to an error in another request; try again");
    }
  });
  const std::vector<Turn> turns = std::move(flight.turns);
  flights_.pop_front();
  conclude(turns);
}

void Batch::conclude(std::span<const Turn> turns) {
  for (const Turn& turn : turns) {
    if (!turn.task->outcome) on_behalf_of(*turn.task, [&] { advance(*turn.task); });
    count(turn);
  }
}

// Returns its seconds.
double Batch::run_pass(std::span<const Turn> turns) {
  std::vector<Share> shares;
  int64_t tokens = 0;
  int64_t prompt_tokens = 0;
  for (const auto& [task, most, before] : turns) {
    shares.push_back({&task->job(), std::min(most, task->job().remaining())});
    tokens += shares.back().tokens;
    if (task->is_reading()) prompt_tokens += shares.back().tokens;
  }
  const Stopwatch clock;
  try {
    engine_.step(shares, [&](int share, int64_t position, std::span<const float> logits) {
      on_behalf_of(*turns[share].task, [&] { turns[share].task->take_logits(position, logits); });
    });
  } catch (...) {
    for (const Turn& turn : turns) turn.task->drop_job();
    throw;
  }
  const double seconds = clock.seconds();
  pacer_.record(prompt_tokens, seconds);
  const double prompt_seconds = seconds * static_cast<double>(prompt_tokens) / static_cast<double>(tokens);
  ++totals_.steps;
  totals_.prompt_tokens += prompt_tokens;
  totals_.prompt_seconds += prompt_seconds;
  totals_.generation_seconds += seconds - prompt_seconds;
  return seconds;
}

void Batch::count(const Turn& turn) {
  const Usage& after = turn.task->usage();
  totals_.generated_tokens += after.generated_tokens - turn.before.generated_tokens;
  totals_.drafted_tokens += after.drafted_tokens - turn.before.drafted_tokens;
  totals_.accepted_tokens += after.accepted_tokens - turn.before.accepted_tokens;
}

void Batch::advance(Task& task) {
  const Task::Reached reached = task.advance();
  if (reached == Task::Reached::BadLogits) {
    engine_.explain_non_finite(task.tokens(),
                               [&] { return size() > 1 || others_wait_() || task.channel().cancelled(); });
  }
  if (reached != Task::Reached::Nothing) cache_.persist(task.sequence(), reached == Task::Reached::Pause);
}

void Batch::fail_all(const Failure& failure) {
  while (!flights_.empty()) land_oldest();
  for (const auto& task : tasks_) {
    if (task->outcome) continue;
    if (task->has_advanced()) cache_.keep(task->sequence());
    task->outcome = failure;
  }
}

Batch::Tasks Batch::retire() {
  Tasks retired;
  for (std::unique_ptr<Task>& task : tasks_) {
    if ((!task->outcome && !task->channel().cancelled()) || is_in_flight(*task)) continue;
    const bool failed = task->outcome && std::holds_alternative<Failure>(*task->outcome);
    ++(failed ? totals_.failed_requests : task->outcome ? totals_.finished_requests : totals_.cancelled_requests);
    if (!failed && task->has_advanced()) keep(task->sequence(), task->slot, task->usage().prompt_tokens);
    retired.push_back(std::move(task));
  }
  std::erase(tasks_, nullptr);
  return retired;
}

void Batch::check_slot(int slot) const {
  if (slot < 0 || slot >= std::ssize(slots_))
    fail("there is no slot {}; they go from 0 to {}", slot, slots_.size() - 1);
}

SlotTransfer Batch::save_slot(int slot, const std::filesystem::path& file) {
  check_slot(slot);
  Sequence sequence = find(slots_[slot].tokens, slot, std::ssize(slots_[slot].tokens)).sequence();
  store_.save(sequence, file);
  return {sequence.size(), StateLayout(sequence.specs(), sequence.size()).bytes};
}

SlotTransfer Batch::restore_slot(int slot, const std::filesystem::path& file) {
  check_slot(slot);
  leave_room(engine_.options().context_tokens);
  const Sequence sequence = store_.restore(file);
  if (is_foreign(sequence)) {
    log_line(
        "note: {} was computed on another kind of device, so only requests that name slot {} use it, and their replies "
        "may differ from a fresh run",
        file.string(), slot);
  }
  keep(sequence, slot);
  return {sequence.size(), StateLayout(sequence.specs(), sequence.size()).bytes};
}

int64_t Batch::erase_slot(int slot) {
  check_slot(slot);
  const std::vector<Token> tokens = std::exchange(slots_[slot], {}).tokens;
  cache_.forget(tokens);
  return std::ssize(tokens);
}

SchedulerMetrics Batch::metrics() const {
  SchedulerMetrics metrics = totals_;
  metrics.running_requests = size();
  cache_.report(metrics);
  return metrics;
}

std::vector<SlotStatus> Batch::slots() const {
  std::vector<SlotStatus> status(slots_.size());
  for (size_t slot = 0; slot < slots_.size(); ++slot) status[slot].tokens = std::ssize(slots_[slot].tokens);
  for (const auto& task : tasks_) status[task->slot] = {true, task->sequence().size()};
  return status;
}

}  // namespace lockstep
