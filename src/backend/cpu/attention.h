#pragma once

// Attention and the indexer on the CPU, divided among threads.

#include "backend/cpu/cpu_device.h"

namespace lockstep {

int64_t attention_scratch_bytes(const Attention& attention, View out, int threads);
void attend_on_cpu(CpuDevice& device, const Attention& attention, View out);

int64_t selection_scratch_bytes(const Indexing& indexing, int threads);
void select_on_cpu(CpuDevice& device, const Indexing& indexing, IndexView selection);

}  // namespace lockstep
