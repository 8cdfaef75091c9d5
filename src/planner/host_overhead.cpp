#include "planner/host_overhead.h"

#include "model/settings.h"

namespace lockstep {
namespace {

constexpr std::string_view kEngramTable = "per_layer_token_embd.weight";

}  // namespace

bool is_host_table(const Tensor& tensor) {
  return tensor.name == "token_embd.weight" || tensor.name == kEngramTable || tensor.name.ends_with("_tid2eid.weight");
}

int64_t host_table_bytes(const Gguf& file) {
  int64_t bytes = 0;
  for (const Tensor& tensor : file.tensors()) {
    if (is_host_table(tensor) && tensor.name != kEngramTable) bytes += std::ssize(tensor.bytes);
  }
  return bytes;
}

int64_t packing_bytes(int64_t expert_bytes, int layers, int threads) {
  constexpr int64_t kLargestPage = 2 << 20;
  return std::min(expert_bytes, kLargestPage * (24 + 2 * (int64_t{layers} + threads)));
}

int64_t message_bytes(const Gguf& file, const Workload& workload) {
  constexpr int64_t kTransportBytes = 24 << 20;
  constexpr int64_t kWaitingChunks = 3;
  const Settings settings(file.metadata());
  const int64_t width = settings.count("embedding_length") * settings.count("hyper_connection.count", 1);
  const int64_t tokens = std::min(workload.chunk_tokens, workload.context_tokens * workload.sequences);
  return kTransportBytes + kWaitingChunks * tokens * width * int64_t{sizeof(float)};
}

int64_t program_bytes(const Gguf& file, int threads, const Workload& workload, bool ranks_rows) {
  constexpr int64_t kCodeBytes = 20 << 20;
  constexpr int64_t kBytesPerVocabularyEntry = 320;
  constexpr int64_t kBytesPerThread = 256 << 10;
  constexpr int64_t kBytesPerRankedRow = 32;  // the CPU's indexer scores it for eight tokens at a time
  constexpr int64_t kBytesPerChunkToken = 512;
  const int64_t tokens = workload.context_tokens * workload.sequences;
  return kCodeBytes + kBytesPerVocabularyEntry * file.tensor("token_embd.weight").rows() +
         threads * (kBytesPerThread + (ranks_rows ? kBytesPerRankedRow * workload.context_tokens : 0)) +
         kBytesPerChunkToken * std::min(workload.chunk_tokens, tokens) + 2 * int64_t{sizeof(Token)} * tokens;
}

}  // namespace lockstep
