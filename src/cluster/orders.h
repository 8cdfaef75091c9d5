#pragma once

// What rank 0 tells the others, which carry it out in order. A message holds any number of orders. After the arrow is
// the reply, if there is one; it starts with an error's text, and goes on only if that is empty.

#include "cluster/message.h"
#include "planner/planned_engine.h"

namespace lockstep {

enum class Order {
  // → version_text(), the model's fingerprint, its path, the machine's name and its memory. This one never changes.
  Introduce,
  Quit,

  Plan,            // a Stage, if fewer sequences do, a Workload → notes, a refusal, context, chunk, sequences
  Fit,             // a Workload → a StageReport
  Load,            // more threads than usual, the cache types → each layer's arithmetic
  PrepareExperts,  // →
  PrepareWhenIdle,
  Unload,

  // A place is a page's number and an offset in it.
  Allocate,     // a page, its device, bytes
  Release,      // a page
  Upload,       // a place, a count, the bytes
  Download,     // a place, a count → the bytes
  Copy,         // a place, a count, the place to copy to
  SendRows,     // a place, a count, a rank
  ReceiveRows,  // a place, a count, a rank

  BeginPass,  // see lent_pass.h for these three
  RunLayer,
  EndPass,
};

// Equal on ranks that can work together: the version and a digest of the sources. version_text.cmake writes it.
std::string version_text();
std::string machine_name();

void write_workload(MessageWriter& message, const Workload& workload);
Workload read_workload(MessageReader& message);

// What rank 0 needs to know of a rank's plan.
struct StageReport {
  struct StateRoom {
    int64_t planned;
    int64_t spare;
  };

  explicit StageReport(const Plan& plan);
  explicit StageReport(MessageReader& message);
  void write(MessageWriter& message) const;

  std::string summary;             // "5.1 GiB on CPU, 16 threads"
  bool is_in_ram;                  // whether the CPU runs all its layers, from RAM
  std::vector<int> state_devices;  // by layer of the model
  std::vector<StateRoom> rooms;    // by device
};

}  // namespace lockstep
