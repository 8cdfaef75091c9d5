#include "planner/machine.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "backend/cpu/cpu_device.h"
#include "backend/cuda/cuda_device.h"
#include "backend/sim/sim_device.h"
#include "base/cgroup.h"
#include "base/error.h"

namespace lockstep {
namespace {

// Of a card's total memory, for a desktop and what the driver keeps for itself.
constexpr int64_t kCardReserve = int64_t{1} << 30;
// Of the footprint's fixed bytes, the part that the driver has taken before it tells the free memory.
constexpr int64_t kTakenOnOpening = int64_t{256} << 20;
constexpr int64_t kDefaultSimBytes = int64_t{4} << 30;

int64_t available_ram() {
  std::ifstream file("/proc/meminfo");
  int64_t kibibytes = 0;
  for (std::string word; file >> word;) {
    if (word == "MemAvailable:" && file >> kibibytes) return kibibytes << 10;
  }
  fail("/proc/meminfo does not say how much memory is available; give it with --ram");
}

DeviceOffer offer_cpu(const MachineChoice& choice, int threads) {
  int64_t bytes = choice.ram ? *choice.ram : available_ram();
  std::string description = choice.ram ? "--ram" : "available RAM";
  if (const int64_t limit = cgroup_memory_limit(); limit < bytes && !(choice.ram && choice.may_imagine)) {
    bytes = limit;
    description = "the cgroup's limit";
  }
  if (!choice.ram && choice.processes > 1) {
    bytes /= choice.processes;
    description = "its share of " + description;
  }
  return {"CPU", description, bytes, bytes, make_cpu_footprint(threads), true, {}};
}

// The N of "<kind>N".
std::optional<int> number_after(std::string_view kind, std::string_view name) {
  for (int number = 0; number < 64; ++number) {
    if (name == std::string(kind) + std::to_string(number)) return number;
  }
  return std::nullopt;
}

DeviceOffer offer_sim(const std::string& name, int number, const MachineChoice& choice, int threads) {
  const int64_t bytes = choice.vram.value_or(kDefaultSimBytes);
  const auto open = [name, number, threads](int64_t capacity) {
    return std::make_unique<SimDevice>(name, capacity, number + 1, threads);
  };
  return {name, "simulated", bytes, bytes, std::make_shared<Footprint>(), true, open};
}

DeviceOffer offer_card(const std::string& name, const std::vector<CudaCard>& cards, const MachineChoice& choice) {
  const auto card = std::ranges::find(cards, number_after("CUDA", name), &CudaCard::index);
  const int64_t capacity = card == cards.end() ? -1 : std::max<int64_t>(0, card->total_bytes - kCardReserve);
  const std::shared_ptr<const Footprint> footprint(std::shared_ptr<void>(), &cuda_footprint());
  if (choice.may_imagine && choice.vram && *choice.vram > capacity) {
    return {name, "imagined", *choice.vram, *choice.vram, footprint, false, {}};
  }
  if (card == cards.end()) fail("there is no usable card {}; -dev none runs on the CPU", name);
  const int64_t budget = std::min(capacity, choice.vram.value_or(capacity));
  const int64_t available = std::clamp<int64_t>(card->free_bytes + kTakenOnOpening, 0, budget);
  const auto open = [index = card->index](int64_t) { return make_cuda_device(index); };
  return {name, card->name, budget, available, footprint, false, open};
}

}  // namespace

Machine survey_machine(const MachineChoice& choice, int threads) {
  std::vector<std::string> names = choice.accelerators.value_or(std::vector<std::string>());
  std::set<int> named_cards;
  for (const std::string& name : names) {
    if (const std::optional<int> index = number_after("CUDA", name)) named_cards.insert(*index);
  }
  std::vector<CudaCard> cards;  // looking for them starts the driver, which takes a while
  if (!choice.accelerators || !named_cards.empty()) cards = find_cuda_cards(named_cards);
  if (!choice.accelerators) {
    for (const CudaCard& card : cards) names.push_back("CUDA" + std::to_string(card.index));
    if (names.empty() && choice.may_imagine && choice.vram) names.emplace_back("CUDA0");
  }

  Machine machine{threads, {offer_cpu(choice, threads)}};
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) fail("-dev names {:?} twice", name);
    if (const std::optional<int> number = number_after("sim", name)) {
      machine.devices.push_back(offer_sim(name, *number, choice, threads));
    } else if (number_after("CUDA", name)) {
      machine.devices.push_back(offer_card(name, cards, choice));
    } else {
      fail("there is no device {:?}; -dev takes none, or a list such as CUDA0,CUDA1 or sim0,sim1", name);
    }
  }
  return machine;
}

int64_t lasting_memory(const MachineChoice& choice) {
  const int64_t installed = std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_memory_limit());
  int64_t bytes = choice.ram.value_or(installed / choice.processes);
  const Machine machine = survey_machine(choice, 1);
  for (const DeviceOffer& offer : std::span(machine.devices).subspan(1)) bytes += offer.capacity;
  return bytes;
}

}  // namespace lockstep
