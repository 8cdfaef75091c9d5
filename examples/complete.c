// Reads a prompt once, and continues it in two ways from forks of it.
// Usage: complete MODEL.gguf PROMPT

#include <lockstep.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kContinuations = 2, kMostTokens = 32 };

static void check(lockstep_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "complete: %s\n", lockstep_error_message(error));
  lockstep_error_free(error);
  exit(1);
}

static void read_prompt(const lockstep_model* model, lockstep_sequence* sequence, const char* text) {
  const unsigned flags = LOCKSTEP_ADD_BOS | LOCKSTEP_SPECIAL;
  size_t count = 0;
  check(lockstep_tokenize(model, text, strlen(text), flags, NULL, 0, &count));
  lockstep_token* tokens = calloc(count, sizeof *tokens);
  check(lockstep_tokenize(model, text, strlen(text), flags, tokens, count, &count));
  check(lockstep_evaluate(sequence, tokens, count));
  free(tokens);
}

static void generate(const lockstep_model* model, lockstep_sequence* sequence, uint64_t seed) {
  lockstep_sampling sampling = lockstep_default_sampling(model);
  sampling.seed = seed;
  for (int i = 0; i < kMostTokens; ++i) {
    lockstep_token token = 0;
    check(lockstep_sample(sequence, &sampling, NULL, 0, &token));
    if (lockstep_token_ends_text(model, token)) break;

    char piece[1024];
    size_t length = 0;
    check(lockstep_detokenize(model, &token, 1, 0, piece, sizeof piece, &length));
    fwrite(piece, 1, length, stdout);
    fflush(stdout);
    check(lockstep_evaluate(sequence, &token, 1));
  }
}

int main(int count, char** arguments) {
  if (count != 3) {
    fputs("Usage: complete MODEL.gguf PROMPT\n", stderr);
    return 2;
  }
  const lockstep_model_options options = {.sequences = 2};
  lockstep_model* model = NULL;
  check(lockstep_model_load(arguments[1], &options, &model));
  fputs(lockstep_model_describe(model).notes, stderr);

  lockstep_sequence* prompt = NULL;
  check(lockstep_sequence_new(model, &prompt));
  read_prompt(model, prompt, arguments[2]);
  for (uint64_t seed = 1; seed <= kContinuations; ++seed) {
    lockstep_sequence* fork = NULL;
    check(lockstep_sequence_fork(prompt, &fork));
    fputs(arguments[2], stdout);
    generate(model, fork, seed);
    putchar('\n');
    lockstep_sequence_free(fork);
  }
  lockstep_sequence_free(prompt);
  lockstep_model_free(model);
  return 0;
}
