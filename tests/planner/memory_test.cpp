// The plan against the memory that a full context and the largest batch really take.

#include <gtest/gtest.h>

#include "backend/cpu/cpu_device.h"
#include "support/errors.h"
#include "support/golden_cases.h"
#include "support/placements.h"

namespace lockstep::test {
namespace {

// Counts state and scratch: what is allocated after the model has been loaded.
class MeteredCpu : public CpuDevice {
 public:
  MeteredCpu() : CpuDevice(1) {}

  Buffer allocate(int64_t bytes) override {
    const Buffer memory = CpuDevice::allocate(bytes);
    peak = std::max(peak, *used += bytes);
    return {memory.get(), [used = used, memory, bytes](std::byte*) { *used -= bytes; }};
  }

  std::shared_ptr<int64_t> used = std::make_shared<int64_t>();
  int64_t peak = 0;
};

void fill_contexts(const Model& model, const Plan& plan) {
  const Engine engine(model, plan.engine_options());
  std::vector<Token> tokens(plan.workload.context_tokens);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<Token>(i * 7919 % model.vocabulary_size());
  std::vector<Sequence> sequences(plan.workload.sequences, engine.new_sequence());
  // Chunks then end just past a page and a group, where tails take the most pages, and the last chunk is whole.
  const int64_t head = plan.workload.context_tokens % plan.workload.chunk_tokens;
  for (const std::span<const Token> part : {std::span(tokens).first(head), std::span(tokens).subspan(head)}) {
    std::vector<Request> requests;
    requests.reserve(sequences.size());
    for (Sequence& sequence : sequences) requests.push_back({&sequence, part, std::ssize(part)});
    engine.evaluate(requests, [](int, int64_t, std::span<const float>) {});
  }
}

void expect_close_bound(int64_t planned, int64_t measured) {
  EXPECT_GE(planned, measured);
  EXPECT_LE(static_cast<double>(planned), 1.05 * static_cast<double>(measured));
}

class PlannedGolden : public testing::TestWithParam<const char*> {
 protected:
  // Scratch is reserved only for a second run, so that the first shows what is needed.
  void check(int sims, const Workload& workload, const Constraints& constraints) const {
    const Plan plan = make_plan(file, sim_machine(sims), workload, constraints);
    std::vector<std::unique_ptr<Device>> devices;
    devices.push_back(std::make_unique<MeteredCpu>());
    auto& cpu = static_cast<MeteredCpu&>(*devices[0]);
    for (int number = 1; number <= sims; ++number) devices.push_back(plan.machine.devices[number].open(INT64_MAX));
    LivePlacement unreserved(plan.layout, std::move(devices), even_division(DivisionOptions().wave_rows));
    fill_contexts(Model(file, unreserved, workload.cache_types), plan);
    for (int number = 0; number <= sims; ++number) {
      const int64_t needed = unreserved.numbered(number).scratch().peak();
      EXPECT_GE(plan.uses[number].scratch, needed);
      // How many of the divided experts' rows the CPU gets depends on the rates.
      if (number > 0 || unreserved.buses().empty()) expect_close_bound(plan.uses[number].scratch, needed);
    }
    if (sims == 0) {
      const Model model(file, unreserved, workload.cache_types);
      fill_contexts(model, plan);
      const int64_t loaded = cpu.peak = *cpu.used;
      fill_contexts(model, plan);
      expect_close_bound(plan.uses[0].state + plan.uses[0].scratch, cpu.peak - loaded + cpu.scratch().peak());
      return;
    }

    Plan tight = plan;
    for (int number = 1; number <= sims; ++number) tight.machine.devices[number].available = plan.uses[number].total();
    const auto placement = open_plan(tight);
    fill_contexts(Model(file, *placement, workload.cache_types), plan);
    for (int number = 1; number <= sims; ++number) {
      SCOPED_TRACE(plan.machine.devices[number].name);
      if (plan.layout.uses(number))
        expect_close_bound(plan.uses[number].total(), sim_memory(*placement, number).peak());
    }
  }

  const Gguf file{Golden(GetParam()).model};
};

TEST_P(PlannedGolden, BoundsTheCpuClosely) { check(0, {{}, 397, 128}, {}); }

TEST_P(PlannedGolden, BoundsThreeDevicesClosely) { check(3, {{}, 397, 128}, {}); }

TEST_P(PlannedGolden, BoundsACacheAndTwoSequencesClosely) {
  check(1, {{TensorType::Q8_0, TensorType::Q8_0}, 269, 128, 2}, {.expert_cache_bytes = 600'000});
}

TEST_P(PlannedGolden, BoundsStateAndExpertsOnTheCpuClosely) {
  check(2, {{}, 200, 128}, {.state_on_cpu = true, .expert_cache_bytes = 0});
}

// Memory runs out a little later each time: in loading, in the scratch, in the state.
TEST_P(PlannedGolden, FailsCleanlyWhereMemoryRunsOut) {
  const Golden golden(GetParam());
  const std::span<const Token> tokens = std::span(golden.tokens).first(130);
  const Plan plan = make_plan(file, sim_machine(2, 16 << 20), {{}, 130, 32}, {.expert_cache_bytes = 600'000});
  const LoadedModel on_cpu(golden.model);
  const Engine cpu_engine(on_cpu.model, {});
  Sequence cpu_sequence = cpu_engine.new_sequence();
  const std::vector<float> expected = cpu_engine.next_logits(cpu_sequence, tokens);

  const auto placement = open_plan(plan);
  Device& sim = placement->numbered(1);
  const auto take_all_but = [&](int64_t bytes) {
    return sim.allocate(plan.machine.devices[1].available - sim_memory(*placement, 1).used() - bytes);
  };
  int failures = 0;
  for (const int64_t left : {int64_t{0}, plan.uses[1].weights / 2}) {
    const Buffer hog = take_all_but(left);
    EXPECT_ERROR(Model(file, *placement, {}), "sim0 is out of memory");
  }
  const Model model(file, *placement, {});
  const Engine engine(model, plan.engine_options());
  for (const int64_t left : {int64_t{0}, int64_t{1}, plan.uses[1].state / 4, plan.uses[1].state / 2}) {
    Sequence sequence = engine.new_sequence();
    if (left > 0) engine.next_logits(sequence, tokens.first(3));
    const int64_t before = sequence.size();
    try {
      const Buffer hog = take_all_but(left);
      EXPECT_TRUE(same_bits(engine.next_logits(sequence, tokens.subspan(before)), expected));
    } catch (const Error& error) {
      ++failures;
      EXPECT_THAT(error.what(), testing::HasSubstr("sim0 is out of memory"));
      ASSERT_EQ(sequence.size(), before);
      EXPECT_TRUE(same_bits(engine.next_logits(sequence, tokens.subspan(before)), expected));
    }
  }
  EXPECT_GE(failures, 2);
}

INSTANTIATE_TEST_SUITE_P(, PlannedGolden, testing::ValuesIn(kAllGoldens), golden_name);

}  // namespace
}  // namespace lockstep::test
