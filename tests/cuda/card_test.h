#pragma once

#include <gtest/gtest.h>

#include "backend/cuda/cuda_device.h"
#include "backend/reference/reference_device.h"
#include "random_data.h"
#include "support/models.h"

namespace lockstep::test {

// A test of the first card, skipped without one.
class CardTest : public testing::Test {
 protected:
  void SetUp() override {
    static const std::vector<CudaCard> cards = find_cuda_cards();
    if (cards.empty()) GTEST_SKIP() << "needs a CUDA card and a build with CUDA";
    index = cards[0].index;
    card = make_cuda_device(index);
  }

  Random random{1};
  int index = 0;
  std::unique_ptr<Accelerator> card;
  std::unique_ptr<Device> reference = make_reference_device();
};

template <class Parameter>
class CardTestWith : public CardTest, public testing::WithParamInterface<Parameter> {};

inline std::string type_test_name(const testing::TestParamInfo<TensorType>& info) {
  return std::string(type_info(info.param).name);
}

}  // namespace lockstep::test
