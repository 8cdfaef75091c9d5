#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>
#include <future>

#include "base/file_io.h"
#include "serving/stepper.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/golden_cases.h"
#include "support/placements.h"
#include "support/wrapped_placement.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

struct AnotherArithmetic : ForwardingDevice {
  using ForwardingDevice::ForwardingDevice;
  std::string arithmetic() const override { return "another"; }
};

class OnDisk : public testing::Test {
 protected:
  // With no extension given, all of them.
  std::vector<fs::path> files(std::string_view extension = {}) const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(cache.directory)) {
      const bool is_wanted = extension.empty() || entry.path().extension() == extension;
      if (entry.is_regular_file() && is_wanted) found.push_back(entry.path());
    }
    std::ranges::sort(found);
    return found;
  }

  int64_t bytes() const {
    int64_t total = 0;
    for (const fs::path& file : files()) total += static_cast<int64_t>(fs::file_size(file));
    return total;
  }

  // Starts a scheduler on the folder for one request, checks its reply and stops it.
  int64_t cached_after_restart(const ServedModel& served, const GenerationRequest& asked) const {
    const Heard heard = served.answer(asked, cache);
    served.expect_cold_reply(asked, heard);
    return heard.cached;
  }
  int64_t cached_after_restart() const { return cached_after_restart(model, request); }

  TempDir folder;
  CacheOptions cache{.directory = folder / "cache"};
  ServedModel model{"deepseek4"};
  GenerationRequest request = request_for(words(200));
};

TEST_F(OnDisk, AStalledDiskHoldsNoMorePagesThanWerePlanned) {
  const Workload workload{.context_tokens = 1024, .chunk_tokens = kChunk, .snapshots = kMostSnapshots};
  const int64_t planned = make_plan(model.loaded.file, sim_machine(0), workload).uses[0].state;
  cache.device_bytes = {{model.loaded.model.streams()[0].device, planned}};
  cache.queue_bytes = 0;
  Stepper stepper(model, {.parallel = 1, .cache = cache});
  {
    // As another server does while it writes.
    const Descriptor ledger(open((cache.directory / "lockstep-rows/ledger").c_str(), O_RDWR | O_CREAT, 0600));
    ASSERT_EQ(flock(ledger.number(), LOCK_EX), 0);
    for (uint64_t seed = 10; seed < 16; ++seed) {
      stepper.add(request_for(words(600, seed)));
      while (stepper.batch.size() > 0) {
        stepper.step();
        stepper.batch.cache().pump();
        ASSERT_LE(model.pages.bytes_held(), planned);
      }
    }
  }
  stepper.answer(request);
  stepper.batch.cache().flush();
  EXPECT_EQ(cached_after_restart(), 199);
}

class Restart : public OnDisk, public testing::WithParamInterface<const char*> {};

TEST_P(Restart, KeepsAConversationAndWritesEachPageOnce) {
  const ServedModel served(GetParam(), {TensorType::Q8_0, TensorType::Q8_0});
  GenerationRequest first = request_for(words(330), 10);
  first.snapshot_positions = {270};
  const Heard reply = served.answer(first, cache);
  const std::vector<fs::path> pages = files(".page");
  ASSERT_EQ(pages.size(), 5);
  // A second name shows whether a file is ever replaced.
  for (const fs::path& page : pages) fs::create_hard_link(page, folder.path() / page.filename());

  EXPECT_EQ(cached_after_restart(served, first), 329);
  EXPECT_EQ(cached_after_restart(served, request_for(joined(words(270), {255, 255}))), 270);
  EXPECT_EQ(cached_after_restart(served, request_for(joined(joined(first.prompt, reply.tokens), words(60, 2)))), 339);
  EXPECT_EQ(files(".page").size(), 6);
  for (const fs::path& page : pages) EXPECT_EQ(fs::hard_link_count(page), 2);
}

INSTANTIATE_TEST_SUITE_P(Goldens, Restart, testing::Values("llama", "deepseek32", "deepseek4", "deepseek41"),
                         golden_name);

TEST_F(OnDisk, AnotherModelCacheTypeOrArithmeticMisses) {
  model.answer(request, cache);
  EXPECT_EQ(cached_after_restart(ServedModel("deepseek41"), request), 0);
  EXPECT_EQ(cached_after_restart(ServedModel("deepseek4", {TensorType::F32, TensorType::F32}), request), 0);
  const ServedModel other("deepseek4", {}, std::make_unique<WrappedPlacement<AnotherArithmetic>>(1));
  EXPECT_EQ(cached_after_restart(other, request), 0);
  EXPECT_EQ(cached_after_restart(), 199);
}

TEST_F(OnDisk, AForeignStateServesOnlyRequestsThatNameItsSlot) {
  const ServedModel other("deepseek4", {}, std::make_unique<WrappedPlacement<AnotherArithmetic>>(1));
  Sequence sequence = other.engine.new_sequence();
  other.engine.next_logits(sequence, words(190));
  other.store.save(sequence, folder / "state");

  GenerationRequest named = request;
  named.slot = 2;
  for (const bool asks_unnamed : {false, true}) {
    Scheduler scheduler = model.start({.cache = cache});
    EXPECT_EQ(scheduler.restore_slot(2, folder / "state").tokens, 190);
    EXPECT_EQ(listen_to(scheduler.submit(named)).cached, 190);
    if (asks_unnamed) {
      EXPECT_EQ(listen_to(scheduler.submit(request)).cached, 0);
    }
    scheduler.stop();
    EXPECT_EQ(files(".page").size() + files(".end").size(), asks_unnamed ? 5 : 0);
  }
}

TEST_F(OnDisk, ASavedSlotServesAnyRequestOnceRestored) {
  Scheduler saver = model.start();
  listen_to(saver.submit(request));
  EXPECT_EQ(saver.save_slot(0, folder / "state").tokens, 203);
  EXPECT_EQ(saver.erase_slot(0), 203);
  EXPECT_EQ(saver.metrics().ram_cache_entries, 0);
  saver.restore_slot(1, folder / "state");
  const GenerationRequest next = request_for(joined(joined(request.prompt, model.answer(request).tokens), {255}));
  const Heard heard = listen_to(saver.submit(next));
  EXPECT_EQ(heard.cached, 203);
  model.expect_cold_reply(next, heard);
}

TEST_F(OnDisk, ADamagedFileIsAMissAndIsWrittenAnew) {
  request = request_for(words(170), 1);
  model.answer(request, cache);
  const std::string misplaced = read_file(files(".page")[0]);
  Random random(1);
  for (const fs::path& file : files()) {
    if (!file.has_extension()) continue;
    const std::string sound = read_file(file);
    std::vector<std::string> damaged = {"", sound.substr(0, sound.size() / 2), sound + "x"};
    if (sound != misplaced) damaged.push_back(misplaced);
    // In the header, the tokens, the row ranges and the rows.
    for (const int64_t end : {int64_t{40}, int64_t{200}, int64_t{500}, std::ssize(sound)}) {
      damaged.emplace_back(sound)[random_integer(random, end / 2, end - 1)] ^= 4;
    }
    for (const std::string& content : damaged) {
      write_file(file, content);
      EXPECT_LT(cached_after_restart(), 169) << file;
      ASSERT_EQ(model.answer(request, cache).cached, 169) << file;
    }
  }
}

TEST_F(OnDisk, TheLeastRecentlyUsedGoesAtTheLimit) {
  model.answer(request, cache);
  cache.disk_bytes = bytes() * 3;
  write_file(cache.directory / "notes.txt", "mine");
  for (uint64_t seed = 2; seed < 8; ++seed) {
    model.answer(request_for(words(200, seed)), cache);
    EXPECT_LE(bytes(), cache.disk_bytes);
    EXPECT_EQ(model.answer(request, cache).cached, 199);
  }
  EXPECT_EQ(cached_after_restart(model, request_for(words(200, 7))), 199);
  EXPECT_EQ(cached_after_restart(model, request_for(words(200, 2))), 0);
  EXPECT_EQ(read_file(cache.directory / "notes.txt"), "mine");
}

TEST_F(OnDisk, TwoSchedulersShareAFolderAndItsLimit) {
  model.answer(request, cache);
  cache.disk_bytes = bytes() * 3;
  cache.ram_bytes = 0;
  const auto serve = [&] {
    const ServedModel own("deepseek4");
    Scheduler scheduler = own.start({.cache = cache});
    std::vector<Heard> replies(12);
    for (uint64_t i = 0; i < replies.size(); ++i)
      replies[i] = listen_to(scheduler.submit(request_for(words(200, 1 + i / 2))));
    return replies;
  };
  auto first = std::async(std::launch::async, serve);
  auto second = std::async(std::launch::async, serve);
  for (const std::vector<Heard>& replies : {first.get(), second.get()}) {
    for (uint64_t i = 0; i < replies.size(); ++i)
      model.expect_cold_reply(request_for(words(200, 1 + i / 2)), replies[i]);
  }
  EXPECT_LE(bytes(), cache.disk_bytes);
  cached_after_restart();
  EXPECT_EQ(cached_after_restart(), 199);
}

TEST_F(OnDisk, TheFolderIsPrivate) {
  model.answer(request, cache);
  const fs::perms others = fs::perms::group_all | fs::perms::others_all;
  EXPECT_EQ(fs::status(cache.directory).permissions() & others, fs::perms::none);
  for (const fs::path& file : files()) EXPECT_EQ(fs::status(file).permissions() & others, fs::perms::none);
  fs::permissions(cache.directory, fs::perms::all);
  EXPECT_ERROR(model.start({.cache = cache}), "other users can write to the cache directory");
}

TEST_F(OnDisk, NothingIsWrittenWhenItIsOff) {
  cache.disk_bytes = 0;
  EXPECT_EQ(cached_after_restart(), 0);
  EXPECT_FALSE(fs::exists(cache.directory));
}

TEST_F(OnDisk, AFolderThatCannotBeMadeCostsOneWarning) {
  write_file(folder / "file", "");
  cache.directory = folder / "file/cache";
  testing::internal::CaptureStderr();
  EXPECT_EQ(cached_after_restart(), 0);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("warning: [^\n]* in memory only: cannot create [^\n]*: Not a directory\n"));
}

// A limit on a file's size stops a write half way: with an error, as a full disk does, or with a kill.
class OnDiskDeathTest : public OnDisk {
 protected:
  void serve_with_limit(rlim_t most_bytes, void (*on_limit)(int)) const {
    const rlimit limit{most_bytes, most_bytes};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, on_limit);
    Scheduler scheduler = model.start({.cache = cache});
    listen_to(scheduler.submit(request));
    const bool is_in_memory = listen_to(scheduler.submit(request)).cached == 199;
    scheduler.stop();
    _exit(is_in_memory ? 0 : 1);
  }
};

TEST_F(OnDiskDeathTest, AFullDiskCostsOneWarning) {
  EXPECT_EXIT(serve_with_limit(4096, SIG_IGN), testing::ExitedWithCode(0), "^warning: [^\n]*File too large\n$");
  EXPECT_EQ(files().size(), 1);  // the ledger
  EXPECT_EQ(cached_after_restart(), 0);
}

TEST_F(OnDiskDeathTest, AKillDuringAWriteLosesOnlyThatFile) {
  model.answer(request, cache);
  const uintmax_t largest_page =
      fs::file_size(std::ranges::max(files(".page"), {}, [](const fs::path& page) { return fs::file_size(page); }));
  for (const uintmax_t most_bytes : {uintmax_t{4096}, largest_page}) {
    fs::remove_all(cache.directory);
    EXPECT_EXIT(serve_with_limit(most_bytes, [](int) { std::raise(SIGKILL); }), testing::KilledBySignal(SIGKILL), "");
    EXPECT_EQ(files(".page").size(), most_bytes == largest_page ? 3 : 0);
    EXPECT_LT(cached_after_restart(), 199);
    EXPECT_EQ(cached_after_restart(), 199);
    EXPECT_EQ(files().size(), 6);  // three pages, two ends and the ledger
  }
}

}  // namespace
}  // namespace lockstep::test
