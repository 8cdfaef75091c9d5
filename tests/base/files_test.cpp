#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>

#include "base/file_io.h"
#include "base/mapped_file.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

void write_text(AtomicFile& file, std::string_view text) { file.write(std::as_bytes(std::span(text))); }

void replace_with(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  write_text(file, text);
  file.commit();
}

int64_t entry_count(const TempDir& folder) { return std::distance(fs::directory_iterator(folder.path()), {}); }

fs::path stream_path(const Descriptor& stream) { return "/dev/fd/" + std::to_string(stream.number()); }

TEST(ReadFile, GivesExactBytesOrNamesTheCause) {
  const TempDir folder;
  const std::string bytes = std::string(200'000, '\0') + "\r\n\xFF";
  write_file(folder / "a", bytes);
  EXPECT_EQ(read_file(folder / "a"), bytes);
  EXPECT_ERROR(read_file(folder / "absent"), "absent: No such file");
  EXPECT_ERROR(read_file(folder.path()), "Is a directory");
}

TEST(AtomicFile, ReplacesOnlyAtCommitAndKeepsPermissions) {
  const TempDir folder;
  constexpr auto kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  write_file(folder / "a", "old");
  fs::permissions(folder / "a", kPrivate);
  AtomicFile file(folder / "a");
  write_text(file, "new");
  EXPECT_EQ(read_file(folder / "a"), "old");
  file.commit();
  EXPECT_EQ(read_file(folder / "a"), "new");
  EXPECT_EQ(fs::status(folder / "a").permissions(), kPrivate);
  EXPECT_EQ(entry_count(folder), 1);
}

TEST(AtomicFile, LeavesNothingWhenAbandoned) {
  const TempDir folder;
  {
    AtomicFile file(folder / "a");
    write_text(file, "half");
  }
  EXPECT_EQ(entry_count(folder), 0);
}

TEST(AtomicFile, LeavesNothingWhenKilled) {
  const TempDir folder;
  if (!Descriptor(open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600)).is_open()) {
    GTEST_SKIP() << "the temporary folder's file system has no O_TMPFILE";
  }
  const auto die_while_writing = [&] {
    AtomicFile file(folder / "a");
    write_text(file, "half");
    raise(SIGKILL);
  };
  EXPECT_EXIT(die_while_writing(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(entry_count(folder), 0);
}

TEST(AtomicFile, FollowsALink) {
  const TempDir folder;
  fs::create_symlink("target", folder / "link");
  replace_with(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "target"), "new");
}

TEST(AtomicFile, WritesIntoAPipe) {
  const TempDir folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const Descriptor reader(open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK));
  replace_with(folder / "pipe", "text");
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
  std::string received(4, ' ');
  EXPECT_EQ(read(reader.number(), received.data(), received.size()), 4);
  EXPECT_EQ(received, "text");
}

// As /dev/stdout is when the shell has sent it to a file.
TEST(AtomicFile, AppendsToAnOpenStream) {
  const TempDir folder;
  write_file(folder / "log", "old ");
  const Descriptor stream(open((folder / "log").c_str(), O_WRONLY | O_APPEND));
  fs::create_symlink(stream_path(stream), folder / "stdout");
  replace_with(folder / "stdout", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "stdout"));
  EXPECT_EQ(read_file(folder / "log"), "old new");
}

TEST(AtomicFile, RefusesABadPathAtOnce) {
  const TempDir folder;
  EXPECT_ERROR(AtomicFile(folder / "absent/a"), "absent/a: No such file");
  EXPECT_ERROR(AtomicFile{folder.path()}, "Is a directory");
}

TEST(MappedFile, StaysReadableUnderAnyAdvice) {
  const TempDir folder;
  write_file(folder / "a", std::string(20'000, 'x'));
  const MappedFile file(folder / "a");
  for (const auto advise : {fetch_pages, prefetch_pages, release_pages, expect_random_reads}) {
    advise(file.bytes().subspan(5001, 9000));
    advise({});
    EXPECT_EQ(std::ranges::count(file.bytes(), std::byte{'x'}), 20'000);
  }
}

TEST(MappedFile, ReportsAFileThatShrank) {
  if (madvise(nullptr, 0, MADV_POPULATE_READ) != 0) GTEST_SKIP() << "this kernel has no MADV_POPULATE_READ";
  const TempDir folder;
  write_file(folder / "a", std::string(200'000, 'x'));
  const MappedFile file(folder / "a");
  fs::resize_file(folder / "a", 10);
  EXPECT_ERROR(fetch_pages(file.bytes().subspan(100'001)), (folder / "a").string() + " has become shorter");
}

TEST(MappedFile, RefusesAPipeWithoutWaiting) {
  const TempDir folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(MappedFile(folder / "pipe"), "not a regular file");
}

}  // namespace
}  // namespace lockstep::test
