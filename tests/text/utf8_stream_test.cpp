#include "text/utf8_stream.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(Utf8Stream, HoldsBackAnUnfinishedCharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x98"), "");
  EXPECT_EQ(stream.push("\x80z\xE4"), "\U0001F600z");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  EXPECT_EQ(stream.finish(), "");
}

TEST(Utf8Stream, ReplacesBadBytesWhereverTheyAreCut) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"\xE4\xB8x\x80\xFF", "\uFFFDx\uFFFD\uFFFD"},
      {"\xC0\x80", "\uFFFD\uFFFD"},
      {"\xE0\x9F\xBF", "\uFFFD\uFFFD\uFFFD"},
      {"\xED\xA0\x80", "\uFFFD\uFFFD\uFFFD"},
      {"\xF0\x8F", "\uFFFD\uFFFD"},
      {"\xF4\x90\xF5", "\uFFFD\uFFFD\uFFFD"},
      {"\u0080\u0800\uD7FF\U00010000\U0010FFFF", "\u0080\u0800\uD7FF\U00010000\U0010FFFF"}};
  for (const auto& [bytes, expected] : cases) {
    for (size_t cut = 0; cut <= bytes.size(); ++cut) {
      Utf8Stream stream;
      std::string text = stream.push(bytes.substr(0, cut));
      text += stream.push(bytes.substr(cut));
      EXPECT_EQ(text + stream.finish(), expected);
    }
  }
}

}  // namespace
}  // namespace lockstep
