#pragma once

#include <map>
#include <random>
#include <set>

#include "support/models.h"

namespace lockstep::test {

struct WalkOptions {
  std::filesystem::path model;
  CacheTypes cache_types;
  // Called at the start and whenever the walk moves its sequences to a newly loaded model. All results must have the
  // arithmetic of host_placement(), which makes the fresh runs.
  std::function<std::unique_ptr<Placement>(std::mt19937_64& random)> place;
  uint64_t seed = 1;
  int steps = 1000;
  int64_t longest = 200;  // tokens in a sequence, short of stray ones
};

struct WalkReport {
  std::map<std::string, int64_t> operations;  // how often each was done
  int64_t rows_compared = 0;
  // Of the cuts after which a logit row was compared.
  std::set<int64_t> cut_positions;
  std::set<int64_t> cut_depths;
};

// Random appends, cuts, forks, snapshots, saves, restores, removals, stops and failed evaluations over several
// sequences, on storage filled with NaN. Throws an Error at the first logit row or saved state whose bits are not those
// of a fresh run of the same tokens.
WalkReport walk_states(const WalkOptions& options);

}  // namespace lockstep::test
