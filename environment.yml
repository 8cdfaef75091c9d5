# Libraries that scripts/setup installs into .deps/, without their dependencies. They use the system's C++ run time, so a
# new pin must be header-only, C, or run on Debian 12's.
channels:
  - conda-forge
dependencies:
  - libhwy=1.4.0
  - nlohmann_json=3.12.0
  - cpp-httplib=0.43.2
  - cli11=2.7.2
  - fmt=12.2.0
  - pcre2=10.47
  - xxhash=0.8.3
  - gtest=1.18.0
