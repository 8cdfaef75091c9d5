#include "support/models.h"

#include <cmath>
#include <cstring>
#include <fstream>
#include <iterator>

#include "backend/cpu/cpu_device.h"
#include "support/files.h"
#include "support/npy.h"

namespace lockstep::test {
namespace {

class SingleDevice : public Placement {
 public:
  explicit SingleDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  Device& device(int /*layer*/) override { return *device_; }
  std::unique_ptr<Experts> load_experts(int /*layer*/, const ExpertSources& sources) override {
    return device_->load_experts(sources);
  }

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace

std::unique_ptr<Placement> place_on(std::unique_ptr<Device> device) {
  return std::make_unique<SingleDevice>(std::move(device));
}

std::unique_ptr<Placement> host_placement(int threads) { return place_on(make_cpu_device(threads)); }

std::vector<float> LoadedModel::logits(std::span<const Token> tokens, int64_t chunk_tokens) const {
  const Engine engine(model, {.chunk_tokens = chunk_tokens, .context_tokens = std::ssize(tokens)});
  Sequence sequence = engine.new_sequence();
  const Request request{&sequence, tokens, std::ssize(tokens)};
  std::vector<float> all;
  engine.evaluate({&request, 1}, [&](int, int64_t, std::span<const float> row) { all.append_range(row); });
  return all;
}

Golden::Golden(const std::string& name) : model(test_data("golden") / name / "model.gguf") {
  std::ifstream ids(model.parent_path() / "tokens.txt");
  tokens.assign(std::istream_iterator<Token>(ids), {});
  logits = read_npy(model.parent_path() / "logits.npy").values;
}

double normalised_error(std::span<const float> got, std::span<const float> expected) {
  if (got.size() != expected.size()) return INFINITY;
  double error = 0;
  double total = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(double{got[i]} - expected[i], 2);
    total += std::pow(double{expected[i]}, 2);
  }
  return error / total;
}

double largest_error(std::span<const float> got, std::span<const float> expected) {
  if (got.size() != expected.size()) return INFINITY;
  double largest = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double error = std::abs(double{got[i]} - expected[i]);
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

}  // namespace lockstep::test
