#include <cmath>
#include <numeric>

#include "base/file_io.h"
#include "model/settings.h"
#include "quality/importance_collector.h"
#include "quality/scorer.h"
#include "quality/tensor_roles.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/gguf_edit.h"
#include "support/models.h"
#include "support/placements.h"
#include "support/random_weights.h"

namespace lockstep::test {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kVocabulary = 288;  // of every golden

ChunkedText random_text(int64_t chunks, int64_t length) {
  Random random(5);
  std::vector<Token> tokens(chunks * length + 3);
  for (Token& token : tokens) token = static_cast<Token>(random_integer(random, 1, kVocabulary - 1));
  return {tokens, 0, {.length = length}};
}

Scores score(const Model& model, const ChunkedText& text, int64_t pass, ChunkRun run = {}, Scorer::Base base = {}) {
  ThreadPool workers(static_cast<int>(run.sequences));
  Scorer scorer(text, kVocabulary, workers, base);
  run.on_logits = [&](int64_t, int64_t, std::span<const float> logits) { scorer.add(logits); };
  run_chunks(Engine(model, {.chunk_tokens = pass}), text, run);
  return scorer.scores();
}

// [scored positions, vocabulary], from the definition.
std::vector<std::vector<double>> log_softmaxes(const LoadedModel& loaded, const ChunkedText& text) {
  std::vector<std::vector<double>> rows;
  for (int64_t chunk = 0; chunk < text.count(); ++chunk) {
    const std::vector<float> logits = loaded.logits(text.input(chunk));
    for (int64_t position = text.length() / 2; position + 1 < text.length(); ++position) {
      auto& row = rows.emplace_back(&logits[position * kVocabulary], &logits[(position + 1) * kVocabulary]);
      double sum = 0;
      for (const double logit : row) sum += std::exp(logit);
      for (double& logit : row) logit -= std::log(sum);
    }
  }
  return rows;
}

TEST(Chunks, AreCutAsLlamaPerplexityCutsThem) {
  std::vector<Token> tokens(27);
  std::iota(tokens.begin(), tokens.end(), 100);
  const ChunkedText plain(tokens, 1, {.length = 8});
  EXPECT_EQ(plain.count(), 3);
  EXPECT_EQ(plain.input(1), (std::vector<Token>{1, 109, 110, 111, 112, 113, 114, 115}));
  EXPECT_EQ(plain.first_scored(), 4);
  EXPECT_EQ(plain.scored_per_chunk(), 3);

  const ChunkedText strided(tokens, {}, {.length = 8, .stride = 2, .skipped = 3, .most = 4});
  EXPECT_EQ(strided.count(), 4);
  EXPECT_EQ(strided.input(1).front(), 108);
  EXPECT_EQ(strided.scored_per_chunk(), 2);

  EXPECT_ERROR(ChunkedText(tokens, {}, {.length = 28}), "27 tokens, and a chunk takes 28");
  EXPECT_ERROR(ChunkedText(tokens, {}, {.length = 2}), "none to score");
  EXPECT_ERROR(ChunkedText(tokens, {}, {.length = 8, .stride = 8}), "stride");
  EXPECT_ERROR(ChunkedText(tokens, {}, {.length = 8, .skipped = 3}), "cannot be skipped");
}

TEST(Perplexity, IsTheMeanLossOfEachChunksSecondHalf) {
  const LoadedModel loaded(Golden("llama").model);
  const ChunkedText text = random_text(3, 21);
  std::vector<double> losses;
  for (const std::vector<double>& row : log_softmaxes(loaded, text)) {
    const int64_t index = std::ssize(losses);
    losses.push_back(-row[text.original(index / 10)[11 + index % 10]]);
  }
  const double mean = std::accumulate(losses.begin(), losses.end(), 0.0) / 30;
  double variance = 0;
  for (const double loss : losses) variance += (loss - mean) * (loss - mean) / 29;

  const Scores scores = score(loaded.model, text, 512);
  EXPECT_EQ(scores.loss.count(), 30);
  EXPECT_NEAR(scores.loss.value(), mean, 1e-6);
  EXPECT_NEAR(scores.loss.error(), std::sqrt(variance / 30), 1e-6);
}

TEST(Perplexity, KeepsEveryBitAcrossPassesAndPlacements) {
  const ChunkedText text = random_text(3, 40);
  for (const char* name : {"deepseek2-q4km", "deepseek41"}) {
    const Gguf file(Golden(name).model);
    const double expected = score(LoadedModel(file.path()).model, text, 512).loss.value();
    for (const int seed : {1, 2, 3}) {
      const LoadedModel placed(file.path(), {}, random_placement(file, seed));
      const ChunkRun run{.sequences = seed, .every_position = seed == 2};
      EXPECT_EQ(score(placed.model, text, 7 * seed * seed, run).loss.value(), expected) << name << " " << seed;
    }
  }
}

TEST(Perplexity, NamesTheChunkAndLayerOfAFault) {
  const TempDir folder;
  EditableGguf edited(Golden("llama").model);
  OwnedTensor& table = edited.tensor("token_embd.weight");
  store_unaligned(&table.bytes[7 * row_bytes(table.type, table.shape[0])], float_to_half(NAN));
  edited.write(folder / "damaged.gguf");
  std::vector<Token> tokens(32, 5);
  tokens[2 * 8 + 3] = 7;
  const LoadedModel loaded(folder / "damaged.gguf");
  EXPECT_ERROR(score(loaded.model, {tokens, {}, {.length = 8}}, 512, {.sequences = 4}), "chunk 3: layer 0");
}

TEST(Divergence, FollowsItsDefinition) {
  const TempDir folder;
  const ChunkedText text = random_text(2, 32);
  const LoadedModel base(Golden("llama").model);
  BaseWriter writer(folder / "base", text, kVocabulary);
  score(base.model, text, 512, {}, {.to_write = &writer});
  writer.commit();
  const BaseFile recorded(folder / "base");
  const ChunkedText same_text(recorded.tokens(), 0, {.length = recorded.chunk_length()});

  const Scores itself = score(base.model, same_text, 9, {}, {.to_compare = &recorded});
  EXPECT_NEAR(itself.divergence.value(), 0, 1e-4);
  EXPECT_EQ(itself.same_top.value(), 1);

  const LoadedModel coarse(Golden("llama").model, {TensorType::Q4_0, TensorType::Q4_0});
  const auto p = log_softmaxes(base, text);
  const auto q = log_softmaxes(coarse, text);
  Mean divergence;
  Mean same_top;
  for (size_t row = 0; row < p.size(); ++row) {
    double sum = 0;
    for (int64_t i = 0; i < kVocabulary; ++i) sum += std::exp(p[row][i]) * (p[row][i] - q[row][i]);
    divergence.add(sum);
    same_top.add(std::ranges::max_element(p[row]) - p[row].begin() ==
                 std::ranges::max_element(q[row]) - q[row].begin());
  }
  const Scores scores = score(coarse.model, same_text, 512, {.sequences = 2}, {.to_compare = &recorded});
  ASSERT_GT(divergence.value(), 1e-3);
  EXPECT_NEAR(scores.divergence.value(), divergence.value(), 1e-4);  // a record's step is up to 2.4e-4
  EXPECT_NEAR(scores.divergence.error(), divergence.error(), 1e-4);
  EXPECT_EQ(scores.same_top.value(), same_top.value());

  const std::string bytes = read_file(folder / "base");
  write_file(folder / "short", bytes.substr(0, bytes.size() - 1));
  EXPECT_ERROR(BaseFile(folder / "short"), "cut short");
  EXPECT_ERROR(BaseFile(Golden("llama").model), "holds no base model's logits");
}

// On the CPU, or with the first two layers on a simulated device.
Importance collect(const std::filesystem::path& path, const ChunkedText& text, int64_t pass, int threads = 1,
                   bool on_sim = false) {
  const Gguf file(path);
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(make_cpu_device(threads));
  devices.push_back(std::make_unique<SimDevice>("sim0", INT64_MAX, 1));
  LivePlacement placement({.layers = std::vector<Layout::Layer>(on_sim ? 2 : 0, {1, Layout::kCpu})},
                          std::move(devices));
  ImportanceCollector collector(file, placement, dynamic_cast<CpuDevice&>(placement.numbered(0)), false);
  const Model model(file, collector, {});
  run_chunks(Engine(model, {.chunk_tokens = pass}), text, {.sequences = threads, .every_position = true});
  return collector.importance();
}

TEST(Importance, CoversEveryMatrixAndKeepsEveryBitAcrossPassesAndPlacements) {
  const ChunkedText text = random_text(3, 32);
  for (const char* name : {"deepseek2-q4km", "deepseek2-v3", "deepseek32", "deepseek4", "deepseek41", "qwen3moe"}) {
    const Gguf file(Golden(name).model);
    const Importance whole = collect(file.path(), text, 512, 2);
    const Importance pieces = collect(file.path(), text, 7, 3, true);
    ASSERT_EQ(whole.tensors.size(), pieces.tensors.size());
    for (const auto& [tensor, importance] : whole.tensors) {
      EXPECT_EQ(importance.sums, pieces.tensors.at(tensor).sums) << name << " " << tensor;
      EXPECT_EQ(importance.counts, pieces.tensors.at(tensor).counts) << name << " " << tensor;
    }
    const Settings settings(file.metadata());
    for (const Tensor& tensor : file.tensors()) {
      const int64_t layer = layer_of(tensor.name);
      const int64_t layers = settings.count("block_count") - settings.integer("nextn_predict_layers", 0, 9, 0);
      // An indexer asks nothing while every row is attended to.
      if (layer < 0 || layer >= layers || tensor.name.contains(".indexer.")) continue;
      if (role_of(tensor, file) == TensorRole::Fixed) continue;
      ASSERT_TRUE(whole.tensors.contains(tensor.name)) << name << " " << tensor.name;
      const TensorImportance& importance = whole.tensors.at(tensor.name);
      EXPECT_EQ(std::ssize(importance.sums), tensor.columns() * tensor.shape[2]) << name << " " << tensor.name;
      if (!tensor.name.ends_with("_exps.weight")) continue;
      EXPECT_EQ(std::accumulate(importance.counts.begin(), importance.counts.end(), 0.0),
                96 * settings.count("expert_used_count"));
    }
  }
}

TEST(Importance, OfAnIndexerCountsTheTokensThatSelect) {
  const Gguf file(Golden("deepseek32").model);
  const int64_t top_k = Settings(file.metadata()).count("attention.indexer.top_k");
  const Importance importance = collect(file.path(), random_text(3, top_k + 5), 512, 3);
  EXPECT_EQ(importance.tensors.at("blk.0.indexer.attn_q_b.weight").counts, std::vector<float>{3 * 5});
}

// One token's sums are its squares, and the signs that they lose do not matter to a matrix with one entry in each row.
TEST(Importance, OfADownMatrixIsItsOwnExpertsHiddenLayer) {
  const TempDir folder;
  EditableGguf edited(Golden("qwen3moe").model);
  constexpr int64_t kWidth = 96;
  constexpr int64_t kHidden = 64;
  constexpr int64_t kExperts = 12;
  std::vector<float> gate(kExperts * kHidden * kWidth);
  std::vector<float> up(gate.size());
  for (int64_t row = 0; row < kExperts * kHidden; ++row) {
    gate[row * kWidth + row % kHidden] = 1.0f / 4096;  // where silu(x) is x / 2
    const int64_t expert = row / kHidden;
    up[row * kWidth + row % kHidden + 1] = static_cast<float>(1 + expert);
  }
  edited.set_floats("blk.0.ffn_gate_exps.weight", TensorType::F32, {kWidth, kHidden, kExperts}, gate);
  edited.set_floats("blk.0.ffn_up_exps.weight", TensorType::F32, {kWidth, kHidden, kExperts}, up);
  edited.write(folder / "model.gguf");
  // Equal tokens attend to equal values, so all three positions give the first layer's experts one input.
  const Importance importance = collect(folder / "model.gguf", {{9, 9, 9}, {}, {.length = 3}}, 2);

  const std::vector<float> x = importance.tensors.at("blk.0.ffn_gate_inp.weight").weights();
  const TensorImportance& input = importance.tensors.at("blk.0.ffn_up_exps.weight");
  const TensorImportance& hidden = importance.tensors.at("blk.0.ffn_down_exps.weight");
  std::string unreached;
  for (int64_t e = 0; e < kExperts; ++e) {
    if (hidden.counts[e] == 0) unreached += " " + std::to_string(e);
    for (int64_t c = 0; c < kHidden; ++c) {
      const double expected = hidden.counts[e] * x[c] * x[c + 1] * std::pow((1.0 + e) / 8192, 2);
      ASSERT_NEAR(hidden.sums[e * kHidden + c], expected, expected / 100) << e << " " << c;
      ASSERT_NEAR(input.sums[e * kWidth + c], input.counts[e] * x[c], x[c] / 100) << e << " " << c;
    }
  }
  EXPECT_THAT(importance.coverage_report(), HasSubstr("layer 0:" + unreached + "\n"));
}

TEST(Importance, SurvivesBothFileFormsAndAddsUp) {
  const TempDir folder;
  Importance importance{.datasets = {"a.txt"}, .chunks = 4, .chunk_length = 512};
  importance.tensors["blk.0.ffn_down_exps.weight"] = {{2, 0, 8, 0, 0, 0}, {2, 0}};
  const std::vector<float> weights = {1, 1, 4, 1, 1, 1};
  for (const ImportanceFormat format : {ImportanceFormat::Dat, ImportanceFormat::Gguf}) {
    write_importance(folder / "file", importance, format);
    const Importance read = read_importance(folder / "file");
    EXPECT_EQ(read.tensors.begin()->second.weights(), weights);
    EXPECT_EQ(read.chunks, 4);
    EXPECT_EQ(read.datasets, importance.datasets);
    EXPECT_EQ(read.coverage_report(), format == ImportanceFormat::Dat ? "" : importance.coverage_report());
    write_file(folder / "short", read_file(folder / "file").substr(0, 50));
    EXPECT_ERROR(read_importance(folder / "short"), "cut short");
  }
  importance.add(read_importance(folder / "file"));
  EXPECT_EQ(importance.tensors.begin()->second.counts, (std::vector<float>{4, 0}));
  EXPECT_EQ(importance.tensors.begin()->second.weights(), weights);
  EXPECT_ERROR(importance.add("blk.0.ffn_down_exps.weight", {{1}, {1}}), "different models");

  importance.tensors.begin()->second.counts[0] = 1e-44F;  // the means overflow
  write_importance(folder / "file", importance, ImportanceFormat::Gguf);
  EXPECT_ERROR(read_importance(folder / "file"), "not finite");
  importance.tensors.begin()->second.counts[0] = 4;
  importance.tensors.begin()->second.sums[0] = NAN;
  write_importance(folder / "file", importance, ImportanceFormat::Gguf);
  EXPECT_ERROR(read_importance(folder / "file"), "not finite");
  EXPECT_ERROR(read_importance(Golden("llama").model), "no importance matrix");
}

}  // namespace
}  // namespace lockstep::test
