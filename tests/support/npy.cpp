#include "support/npy.h"

#include <sstream>

#include "base/error.h"
#include "base/file_io.h"
#include "base/numbers.h"

namespace lockstep::test {

NpyArray read_npy(const std::filesystem::path& path) {
  constexpr std::string_view kDescription = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  constexpr size_t kTextStart = 10;
  const std::string file = read_file(path);
  if (!file.starts_with("\x93NUMPY\1") || file.find(kDescription) != kTextStart) {
    fail("{} is not a float32 .npy file in C order", path.string());
  }
  const size_t data_start = kTextStart + load_unaligned<uint16_t>(&file[8]);

  NpyArray array;
  size_t count = 1;
  std::istringstream lengths(file.substr(0, data_start).substr(kTextStart + kDescription.size()));
  for (int64_t length = 0; lengths >> length; lengths.ignore()) {
    array.shape.push_back(length);
    count *= length;
  }
  if (file.size() != data_start + count * sizeof(float)) fail("{} does not hold {} values", path.string(), count);
  array.values.resize(count);
  file.copy(reinterpret_cast<char*>(array.values.data()), count * sizeof(float), data_start);
  return array;
}

}  // namespace lockstep::test
