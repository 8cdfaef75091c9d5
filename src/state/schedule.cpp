#include "state/schedule.h"

namespace lockstep {

Schedule::Schedule(Sequence& sequence, int layers, int64_t end, int64_t first_logit) : input_from_(layers + 1) {
  assert(first_logit >= 0 && first_logit <= end && sequence.size() <= end);
  const std::span<const StreamSpec> specs = sequence.specs();
  assert(std::ranges::is_sorted(specs, {}, &StreamSpec::layer));

  input_from_[layers] = first_logit;
  int index = static_cast<int>(specs.size()) - 1;
  for (int layer = layers - 1; layer >= 0; --layer) {
    const int64_t output_from = input_from_[layer + 1];
    input_from_[layer] = output_from;
    for (; index >= 0 && specs[index].layer == layer; --index) {
      const StreamSpec& spec = specs[index];
      int64_t owed_from = sequence.size();
      if (spec.is_tail()) {
        const int64_t first_reader = spec.kind == StreamSpec::Kind::Window ? output_from : sequence.size();
        // One window without its reserve would make a short rollback replay every layer below it.
        const int64_t reserve_from = std::max(sequence.size(), spec.first_needed(end - kRollbackReserve));
        sequence.recall_tail(index, std::min(spec.first_needed(first_reader), reserve_from));
        owed_from = sequence.stream(index).end();
      }
      input_from_[layer] = std::min(input_from_[layer], owed_from);
    }
  }
  // Passes are also what adds the tokens to the sequence.
  input_from_[0] = std::min(input_from_[0], sequence.size());
}

}  // namespace lockstep
