#pragma once

namespace lockstep {

// Turns the signals that a user, a failing file or a lack of memory can cause into errors and exit statuses.
void handle_signals();

// From now on, the first Ctrl-C or SIGTERM only sets stop_requested(). A later one ends the program.
void defer_first_interrupt();
bool stop_requested();
// Withdraws that request if it came from Ctrl-C, and returns whether it did.
bool forget_ctrl_c();

}  // namespace lockstep
