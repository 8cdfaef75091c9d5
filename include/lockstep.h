// Lockstep's C library, for C99 and C++. A position's logits depend on the tokens up to it and on nothing else: not on
// how they were divided into calls, nor on threads, batch-mates, forks, cuts or restores.
//
// Errors. A function that can fail returns NULL, or an error that the caller frees. After an error every sequence holds
// the tokens that it held before, and a handle that was to be made is NULL. Every argument is checked, as far as C
// allows: a pointer that is not NULL must be live, and reach as far as its count says.
//
// Ownership. What the library makes has a free function, which accepts NULL. Sequences keep their model alive, so the
// two may be freed in any order. No pointer of the caller's is kept after a call.
//
// Buffers. A result of unknown length goes to (buffer, capacity, count), which count elements. *count is set to the
// result's length even if it does not fit. A NULL buffer with a capacity of 0 asks for the length alone.
//
// Threads. Any thread may make any call, except that a handle must not be freed during another call on it. Calls on one
// model's sequences take turns, so lockstep_evaluate_batch is the way to run several at once.

#ifndef LOCKSTEP_H
#define LOCKSTEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lockstep_error lockstep_error;
typedef struct lockstep_model lockstep_model;
typedef struct lockstep_sequence lockstep_sequence;  // a list of tokens, and all that the model keeps of it
typedef int32_t lockstep_token;

// Such as "0.1.0".
const char* lockstep_version(void);

// Errors

typedef enum lockstep_status {
  LOCKSTEP_OK = 0,
  LOCKSTEP_BAD_ARGUMENT = 1,
  LOCKSTEP_BUFFER_TOO_SMALL = 2,
  LOCKSTEP_CONTEXT_FULL = 3,
  LOCKSTEP_OUT_OF_MEMORY = 4,
  LOCKSTEP_FAILED = 5,  // a file, a state or a device is at fault, or the model does not fit
} lockstep_status;

// For NULL these give LOCKSTEP_OK and "". The message lives as long as the error, and may quote a file's bytes.
lockstep_status lockstep_error_status(const lockstep_error* error);
const char* lockstep_error_message(const lockstep_error* error);
void lockstep_error_free(lockstep_error* error);

// Models

// A field that is 0 or NULL has the default of the command-line flag beside it. Messages name these flags.
typedef struct lockstep_model_options {
  int64_t threads;         // -t
  int64_t context_tokens;  // -c: the most in one sequence
  int64_t chunk_tokens;    // -ub: the most in one pass
  int64_t sequences;       // -np: how many full ones to set memory aside for, forks included; 1 by default
  int64_t ram_bytes;       // --ram
  int64_t vram_bytes;      // --vram: of each accelerator
  const char* devices;     // -dev: "none", or a list such as "CUDA0,CUDA1"
  const char* key_type;    // -ctk: "f16", "f32", "q8_0" or "q4_0"
  const char* value_type;  // -ctv
} lockstep_model_options;

typedef struct lockstep_model_info {
  size_t vocabulary_size;  // the length of a row of logits
  size_t context_tokens;   // as planned
  const char* notes;       // a line for each way in which the load is not what was asked; lives as long as the model
} lockstep_model_info;

// `path` is a GGUF file or any part of a split set, which must not change while the model lives. `options` may be NULL.
lockstep_error* lockstep_model_load(const char* path, const lockstep_model_options* options, lockstep_model** model);
// For NULL, zeros and "".
lockstep_model_info lockstep_model_describe(const lockstep_model* model);
void lockstep_model_free(lockstep_model* model);

// Text

enum {
  LOCKSTEP_ADD_BOS = 1,  // begin with the token that begins a text, if the model asks for one
  LOCKSTEP_SPECIAL = 2,  // read special tokens' spellings as those tokens, or write control tokens' spellings
};

// Takes any bytes. With both flags it gives what `lockstep run` makes of a prompt; with neither, text stays text.
lockstep_error* lockstep_tokenize(const lockstep_model* model, const char* text, size_t length, unsigned flags,
                                  lockstep_token* tokens, size_t capacity, size_t* count);
// The tokens' bytes end to end, with no final 0. They may end within a UTF-8 character. Takes LOCKSTEP_SPECIAL.
lockstep_error* lockstep_detokenize(const lockstep_model* model, const lockstep_token* tokens, size_t count,
                                    unsigned flags, char* text, size_t capacity, size_t* length);
// Whether the token ends a text or a turn.
bool lockstep_token_ends_text(const lockstep_model* model, lockstep_token token);

// Sequences

lockstep_error* lockstep_sequence_new(const lockstep_model* model, lockstep_sequence** sequence);
// The two share their memory until one of them changes.
lockstep_error* lockstep_sequence_fork(const lockstep_sequence* sequence, lockstep_sequence** fork);
// Keeps the first `length` tokens. Any length up to the sequence's will do, with any architecture.
lockstep_error* lockstep_sequence_cut(lockstep_sequence* sequence, size_t length);
lockstep_error* lockstep_sequence_tokens(const lockstep_sequence* sequence, lockstep_token* tokens, size_t capacity,
                                         size_t* count);
void lockstep_sequence_free(lockstep_sequence* sequence);

// Evaluating

// Adds the tokens to the sequence. A logit that is not finite is an error.
lockstep_error* lockstep_evaluate(lockstep_sequence* sequence, const lockstep_token* tokens, size_t count);

typedef struct lockstep_request {
  lockstep_sequence* sequence;
  const lockstep_token* tokens;
  size_t count;
  size_t logit_rows;       // for this many of the last tokens, which may be 0,
  float* logits;           // [logit_rows, vocabulary_size] is written here
  size_t logits_capacity;  // in floats
} lockstep_request;

// The same in shared passes, for different sequences of one model. Either all of them grow, or none.
lockstep_error* lockstep_evaluate_batch(const lockstep_request* requests, size_t count);

// The vocabulary_size logits that follow the sequence's last token. After a cut or a restore, this function and the
// next evaluate that token again.
lockstep_error* lockstep_logits(lockstep_sequence* sequence, float* logits, size_t capacity);

// In the order in which they apply.
typedef struct lockstep_sampling {
  int64_t repeat_last_n;    // how many tokens are recent; -1 for all
  float repeat_penalty;     // divides a recent token's positive logit and multiplies a negative one; 1 is off
  float frequency_penalty;  // taken off for each recent occurrence
  float presence_penalty;   // taken off once
  int64_t top_k;            // 0 is off
  float top_p;              // 1 is off
  float min_p;              // 0 is off
  float temperature;        // 0 takes the likeliest token
  uint64_t seed;
} lockstep_sampling;

// Those of `lockstep run`, with a seed of 0: what the model's file recommends, and Lockstep's own for the rest or for
// NULL.
lockstep_sampling lockstep_default_sampling(const lockstep_model* model);

// Draws the next token, and does not add it. The random number depends on the seed and the sequence's length alone.
// `sampling` may be NULL for the model's defaults. `logits` may be NULL for the sequence's; in the caller's `count`,
// -INFINITY bans a token.
lockstep_error* lockstep_sample(lockstep_sequence* sequence, const lockstep_sampling* sampling, const float* logits,
                                size_t count, lockstep_token* token);

// Saving and restoring, in the format of --save-state

// The file appears whole or not at all, and never replaces a model.
lockstep_error* lockstep_save_file(lockstep_sequence* sequence, const char* path);
lockstep_error* lockstep_save(lockstep_sequence* sequence, void* bytes, size_t capacity, size_t* count);
// These make a new sequence. A state that is damaged, or of other weights or cache types, is refused.
lockstep_error* lockstep_restore_file(const lockstep_model* model, const char* path, lockstep_sequence** sequence);
lockstep_error* lockstep_restore(const lockstep_model* model, const void* bytes, size_t count,
                                 lockstep_sequence** sequence);
// False while it holds state that another kind of device computed. Its logits are then only close to a fresh run's.
bool lockstep_sequence_is_exact(const lockstep_sequence* sequence);

#ifdef __cplusplus
}
#endif

#endif
