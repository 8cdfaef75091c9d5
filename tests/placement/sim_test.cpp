#include <gtest/gtest.h>

#include <cmath>
#include <csignal>

#include "backend/cpu/cpu_device.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/placements.h"

namespace lockstep::test {
namespace {

using Queue = Accelerator::Queue;

TEST(Sim, HandsOutNaNsThatTheHostCannotRead) {
  SimDevice sim("sim0", 1024, 1);
  const Buffer buffer = sim.allocate(4);
  float value = 0;
  sim.download(buffer.get(), &value, 4);
  EXPECT_TRUE(std::isnan(value));
  const auto read_on_host = [&] {
    std::signal(SIGSEGV, SIG_DFL);  // or a sanitizer would report it
    value = *reinterpret_cast<volatile float*>(buffer.get());
  };
  EXPECT_DEATH(read_on_host(), "");
}

TEST(Sim, HasLimitedMemory) {
  SimDevice sim("sim0", 1024, 1);
  Buffer first = sim.allocate(1000);
  EXPECT_ERROR(sim.allocate(25), "sim0 is out of memory");
  first.reset();
  EXPECT_NE(sim.allocate(1024), nullptr);
}

TEST(Sim, RefusesMemoryThatIsNotItsOwn) {
  SimDevice sim("sim0", 1024, 1);
  SimDevice other("sim1", 1024, 1);
  const Buffer own = sim.allocate(16);
  const Buffer foreign = other.allocate(16);
  std::array<std::byte, 32> host{};
  const auto view = [](std::byte* data, int64_t width) {
    return View::dense(reinterpret_cast<float*>(data), 1, 1, width);
  };
  sim.add(view(own.get(), 4), view(own.get(), 4));
  EXPECT_ERROR(sim.add(view(foreign.get(), 4), view(own.get(), 4)), "not its own");
  EXPECT_ERROR(sim.add(view(host.data(), 4), view(own.get(), 4)), "not its own");
  EXPECT_ERROR(sim.add(view(own.get(), 5), view(own.get(), 5)), "not its own");
  std::byte* const freed = sim.allocate(16).get();
  EXPECT_ERROR(sim.upload(host.data(), freed, 16), "not its own");
}

TEST(Sim, OrdersItsQueuesOnlyWhenToldTo) {
  const auto arrivals = [](bool holds) {
    int count = 0;
    for (uint64_t seed = 1; seed <= 50; ++seed) {
      SimDevice sim("sim0", 1024, seed * 7919);
      const Buffer buffer = sim.allocate(4);
      const float sent = 1;
      float received = 0;
      sim.start_upload(&sent, buffer.get(), 4);
      if (holds) sim.hold(Queue::Operations, sim.mark(Queue::Copies));
      sim.download(buffer.get(), &received, 4);
      count += received == sent ? 1 : 0;
    }
    return count;
  };
  EXPECT_EQ(arrivals(true), 50);
  EXPECT_THAT(arrivals(false), testing::AllOf(testing::Gt(0), testing::Lt(50)));
}

// Spoils one kind of operation.
class FaultySim : public SimDevice {
 public:
  explicit FaultySim(std::string_view fault) : SimDevice("sim0", INT64_MAX, 1), fault_(fault) {}

  void multiply(View x, std::span<const Product> products) override {
    SimDevice::multiply(x, products);
    if (fault_ == "Q4_K products" && products[0].matrix->type == TensorType::Q4_K) flip_last_bit(products[0].out);
  }
  void combine(const ExpertRows& rows, View out) override {
    SimDevice::combine(rows, out);
    if (fault_ == "experts") flip_last_bit(out);
  }
  void attend(const Attention& attention, View out) override {
    if (fault_ != "attention") return SimDevice::attend(attention, out);
    Attention sharper = attention;
    sharper.scale *= 1.05f;
    SimDevice::attend(sharper, out);
  }
  void rotate(View x, const Rotation& rotation) override {
    SimDevice::rotate(x, {rotation.angles, rotation.pairing, rotation.inverse || fault_ == "row operations"});
  }

 private:
  void flip_last_bit(View out) {
    uint32_t bits = 0;
    download(out.data, &bits, 4);
    bits ^= 1;
    upload(&bits, out.data, 4);
  }

  std::string_view fault_;
};

TEST(SelfCheck, StopsAFaultyDeviceBeforeItLoadsAnything) {
  const Gguf file(Golden("deepseek2-q4km").model);
  Plan plan = make_plan(file, sim_machine(1), {{}, 64, 64}, {.cpu_expert_layers = INT32_MAX});
  for (const char* fault : {"Q4_K products", "experts", "attention", "row operations"}) {
    plan.machine.devices[1].open = [&](int64_t) { return std::make_unique<FaultySim>(fault); };
    EXPECT_ERROR(open_plan(plan), "sim0 differs from the CPU");
    EXPECT_ERROR(open_plan(plan), fault);
  }
  plan.machine.devices[1].open = [](int64_t) { return std::make_unique<FaultySim>("none"); };
  EXPECT_NO_THROW(open_plan(plan));
}

}  // namespace
}  // namespace lockstep::test
