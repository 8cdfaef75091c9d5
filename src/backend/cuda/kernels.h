#pragma once

// The Device operations other than products, as work on a queue whose card is selected.

#include "backend/cuda/queue.h"
#include "backend/operations.h"

namespace lockstep::gpu {

// To or from pinned memory.
void fetch_words(Queue& queue, const void* from, void* to, int64_t count);

void copy(Queue& queue, View from, View to);
void add(Queue& queue, View from, View to);
void normalise(Queue& queue, View x, const Norm& norm, View out);
void rotate(Queue& queue, View x, const Rotation& rotation);
void swiglu(Queue& queue, View gate, View up, float limit);
void route(Queue& queue, View logits, const Routing& routing, IndexView chosen, View weights);

void store(Queue& queue, View x, const CachedRows& rows);
void attend(Queue& queue, const Attention& attention, View out);
void select(Queue& queue, const Indexing& indexing, IndexView selection);
void pool(Queue& queue, const Pooling& pooling, View out);

void stream_coefficients(Queue& queue, View logits, const StreamMixing& mixing);
void read_streams(Queue& queue, View streams, View coefficients, View out);
void write_streams(Queue& queue, View y, View coefficients, View streams);
void add_engram(Queue& queue, View memory, const float* gate, float epsilon, View streams);

}  // namespace lockstep::gpu
