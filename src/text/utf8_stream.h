#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// Turns tokens' bytes into text as they arrive. Every result is valid UTF-8, with U+FFFD in place of bad bytes, and the
// whole text does not depend on where the bytes were cut.
class Utf8Stream {
 public:
  // Holds back an unfinished character.
  std::string push(std::string_view bytes);
  // U+FFFD if a character is unfinished. The stream is then as new.
  std::string finish();

 private:
  std::string held_;
};

}  // namespace lockstep
