#include "cluster/orders.h"

#include <sys/utsname.h>

#include <cstring>

#include "base/log.h"

namespace lockstep {

std::string machine_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

static_assert(std::is_trivially_copyable_v<Workload>);

void write_workload(MessageWriter& message, const Workload& workload) {
  message.bytes(std::as_bytes(std::span(&workload, 1)));
}

Workload read_workload(MessageReader& message) {
  Workload workload{};
  std::memcpy(&workload, message.bytes(sizeof(workload)), sizeof(workload));
  return workload;
}

StageReport::StageReport(const Plan& plan) : is_in_ram(!plan.layout.streaming) {
  for (int device = 0; device < std::ssize(plan.uses); ++device) {
    rooms.push_back({plan.uses[device].state, spare_for_state(plan, device)});
    if (!plan.layout.uses(device)) continue;
    summary += fmt::format("{} on {}, ", size_text(plan.uses[device].total()), plan.machine.devices[device].name);
    is_in_ram = is_in_ram && device == Layout::kCpu;
  }
  summary += fmt::format("{} thread{}", plan.machine.threads, plan.machine.threads == 1 ? "" : "s");
  for (int layer = 0; layer < plan.model.layers; ++layer)
    state_devices.push_back(plan.layout.state_on_cpu ? Layout::kCpu : plan.layout.layer(layer).device);
}

StageReport::StageReport(MessageReader& message) : summary(message.text()), is_in_ram(message.number<bool>()) {
  state_devices.resize(message.number());
  for (int& device : state_devices) message.read(device);
  rooms.resize(message.number());
  for (StateRoom& room : rooms) message.read(room.planned, room.spare);
}

void StageReport::write(MessageWriter& message) const {
  message.text(summary).numbers(is_in_ram, state_devices.size());
  for (const int device : state_devices) message.numbers(device);
  message.numbers(rooms.size());
  for (const StateRoom& room : rooms) message.numbers(room.planned, room.spare);
}

}  // namespace lockstep
