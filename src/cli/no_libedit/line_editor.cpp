#include "cli/line_input.h"

namespace lockstep {

LineReader make_line_editor() { return read_plain_line; }

}  // namespace lockstep
