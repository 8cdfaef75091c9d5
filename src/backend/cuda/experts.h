#pragma once

#include "backend/accelerator.h"
#include "backend/cuda/products.h"

namespace lockstep::gpu {

// All of a layer's experts in the card's memory. The router's choice never leaves the card.
std::unique_ptr<Experts> load_resident_experts(Queue& queue, const ExpertSources& sources);

void run_experts(Queue& queue, const ExpertLayout& layout, std::span<const ExpertJob> jobs, View x, View out);

// Without rows.places, slot s of token t is row t * used + s.
void combine(Queue& queue, const ExpertRows& rows, View out);

// A row for each slot of each token, sorted by expert. The order within an expert varies, and changes no result.
struct SortedRows {
  Batches batches;
  const int32_t* tokens;  // of each row
  IndexView places;       // the row of each slot
};

// In scratch.
SortedRows sort_by_expert(Queue& queue, IndexView chosen, int64_t experts);

}  // namespace lockstep::gpu
