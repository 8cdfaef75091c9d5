#include "format/metadata.h"

#include "support/errors.h"

namespace lockstep::test {
namespace {

TEST(Metadata, FallsBackOnlyForAMissingKey) {
  Metadata metadata;
  metadata.set_string("name", "x");
  EXPECT_EQ(metadata.integer("absent", 7), 7);
  EXPECT_EQ(metadata.string("absent", "y"), "y");
  EXPECT_TRUE(metadata.boolean("absent", true));
  EXPECT_ERROR(metadata.real("absent"), "lacks the key absent");
  EXPECT_ERROR(metadata.integer("name", 7), "name must hold integers, but holds text");
}

TEST(Metadata, WidensIntegersAndSingleValues) {
  Metadata metadata;
  metadata.set_integer("one", 3);
  metadata.set("two", {ValueType::I32, true, std::vector<int64_t>{1, 2}});
  metadata.set_real("real", 0.5);
  EXPECT_EQ(metadata.real("one"), 3.0);
  EXPECT_EQ(metadata.integers("one"), std::vector<int64_t>{3});
  EXPECT_ERROR(metadata.integer("two"), "two must hold one value");
  EXPECT_ERROR(metadata.integer("real"), "real must hold integers");
}

}  // namespace
}  // namespace lockstep::test
