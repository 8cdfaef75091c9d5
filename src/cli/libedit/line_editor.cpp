#include <histedit.h>

#include <clocale>
#include <cwchar>
#include <memory>

#include "base/error.h"
#include "cli/line_input.h"

namespace lockstep {
namespace {

constexpr int kRememberedLines = 1000;

// libedit's own reader would go back to waiting after a signal.
int read_character(EditLine* /*editor*/, wchar_t* character) {
  std::mbstate_t state{};
  while (const std::optional<char> byte = read_input_byte()) {
    const size_t length = std::mbrtowc(character, &*byte, 1, &state);
    if (length <= 1) return 1;
    if (length == static_cast<size_t>(-1)) state = {};
  }
  return 0;
}

class LineEditor {
 public:
  LineEditor() {
    if (!editor_ || !history_) fail("cannot start the line editor");
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kRememberedLines);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, prompt_of);
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_wset(editor_.get(), EL_GETCFN, read_character);
    el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);
    el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor_.get(), EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_source(editor_.get(), nullptr);
  }

  std::optional<std::string> read(const char* prompt) {
    prompt_ = prompt;
    el_resize(editor_.get());
    int length = 0;
    const char* text = el_gets(editor_.get(), &length);
    if (text == nullptr) return std::nullopt;
    std::string line = text;
    if (line.ends_with('\n')) line.pop_back();
    HistEvent event;
    if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

 private:
  static const char* prompt_of(EditLine* editor) {
    LineEditor* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return self->prompt_;
  }

  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{el_init("lockstep", stdin, stderr, stderr), el_end};
  const char* prompt_ = "";
};

}  // namespace

LineReader make_line_editor() {
  // Models speak UTF-8, and under any other locale libedit would drop what is not ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  return [editor = std::make_shared<LineEditor>()](const char* prompt) { return editor->read(prompt); };
}

}  // namespace lockstep
