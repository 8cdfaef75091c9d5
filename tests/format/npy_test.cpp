#include "format/npy.h"

#include <gtest/gtest.h>

#include "support/files.h"
#include "support/npy.h"

namespace lockstep::test {
namespace {

TEST(Npy, WritesTheBytesThatNumpyWrites) {
  const auto original = test_data("golden/llama/logits.npy");
  const NpyArray array = read_npy(original);
  ASSERT_EQ(array.shape, (std::vector<int64_t>{160, 288}));

  const TempDir folder;
  NpyWriter writer(folder / "copy.npy", 160, 288);
  for (int64_t row = 0; row < 160; ++row) writer.write_row(std::span(array.values).subspan(row * 288, 288));
  writer.commit();
  EXPECT_TRUE(read_file(folder / "copy.npy") == read_file(original));
}

}  // namespace
}  // namespace lockstep::test
