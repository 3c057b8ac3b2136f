/* libupmi: lets the processes of a parallel job find each other, under any launcher.
 *
 * Every function that returns a status also describes a failure in `error`, which may be NULL.
 * Any thread may call any function; only upmi_destroy and upmi_request_free must not overlap
 * another call on the same client or request.
 * No function is a cancellation point, and none is async-signal-safe. See libupmi(3). */
#ifndef UPMI_UPMI_H
#define UPMI_UPMI_H

#include <stddef.h>
#include <stdint.h>

#define UPMI_EXPORT __attribute__((visibility("default")))
#define UPMI_NORETURN __attribute__((noreturn))
#ifdef __cplusplus
#define UPMI_NOEXCEPT noexcept
extern "C" {
#else
#define UPMI_NOEXCEPT
#endif

#define UPMI_KEY_MAX 255
#define UPMI_VALUE_MAX 16777216

typedef enum upmi_status {
  UPMI_OK = 0,
  UPMI_EINVAL = 1,    /* a bad argument or setting */
  UPMI_ESTATE = 2,    /* a call out of order, after a fatal error, or in a forked child */
  UPMI_ENOTFOUND = 3, /* no such key */
  UPMI_ERANGE = 4,    /* a buffer is too small, or a limit is exceeded */
  UPMI_ENOMETHOD = 5, /* no method reaches the launcher */
  UPMI_ELAUNCHER = 6, /* the launcher refused, went away or broke the protocol */
  UPMI_ETIMEDOUT = 7,
  UPMI_ESYSTEM = 8, /* out of memory, descriptors or threads */
  UPMI_EBUG = 9
} upmi_status;

typedef struct upmi_error {
  upmi_status status;
  char text[2044];
} upmi_error;

typedef struct upmi_client upmi_client;

/* A timeout of zero or less has run out already, so a deadline minus the time is always safe. */
#define UPMI_NO_TIMEOUT INT64_MAX
#define UPMI_DEFAULT_TIMEOUT INT64_MIN

/* Start from UPMI_OPTIONS_INIT, which holds the defaults. */
typedef struct upmi_options {
  size_t size;
  const char* methods; /* default: $UPMI_METHODS */
  int64_t timeout_ms;  /* for each call; default: $UPMI_TIMEOUT, or none */
  void (*trace)(void* context, const char* line); /* default: stderr, if $UPMI_DEBUG is set */
  void* trace_context;
} upmi_options;

#define UPMI_OPTIONS_INIT \
  { sizeof(upmi_options), NULL, UPMI_DEFAULT_TIMEOUT, NULL, NULL }

/* ---- Life cycle ---- */

/* Finds the launcher and joins its job. `options` may be NULL. */
UPMI_EXPORT upmi_status upmi_init(const upmi_options* options, upmi_client** client,
                                  upmi_error* error) UPMI_NOEXCEPT;

/* Tells the launcher that this client needs it no more. Repeating it does nothing.
 * Call it last: until then, every launcher ends the job if this rank fails. */
UPMI_EXPORT upmi_status upmi_finalize(upmi_client* client, upmi_error* error) UPMI_NOEXCEPT;

/* Frees the client, finalized or not. Accepts NULL. */
UPMI_EXPORT void upmi_destroy(upmi_client* client) UPMI_NOEXCEPT;

/* Ends the whole job. With NULL, as after a failed upmi_init, it first tries briefly to join the
 * job. If that fails, or the client is finalized, it ends this process only. */
UPMI_EXPORT UPMI_NORETURN void upmi_abort(upmi_client* client, int code,
                                          const char* message) UPMI_NOEXCEPT;

/* Replaces the timeout of later calls. UPMI_DEFAULT_TIMEOUT restores the one of upmi_init. */
UPMI_EXPORT void upmi_set_timeout(upmi_client* client, int64_t timeout_ms) UPMI_NOEXCEPT;

/* ---- The job. These hold until upmi_destroy; a NULL client gives -1 or "". ---- */

UPMI_EXPORT int upmi_rank(const upmi_client* client) UPMI_NOEXCEPT;
UPMI_EXPORT int upmi_size(const upmi_client* client) UPMI_NOEXCEPT;
UPMI_EXPORT const char* upmi_job_name(const upmi_client* client) UPMI_NOEXCEPT;
UPMI_EXPORT const char* upmi_method(const upmi_client* client) UPMI_NOEXCEPT;

/* ---- Keys and values ---- */

/* Copies any bytes under a key of this rank. The next barrier publishes them. */
UPMI_EXPORT upmi_status upmi_put(upmi_client* client, const char* key, const void* value,
                                 size_t size, upmi_error* error) UPMI_NOEXCEPT;

UPMI_EXPORT upmi_status upmi_barrier(upmi_client* client, upmi_error* error) UPMI_NOEXCEPT;

/* Returns a copy, followed by a NUL that `*size` does not count. `size` may be NULL. */
UPMI_EXPORT upmi_status upmi_get(upmi_client* client, int rank, const char* key, void** value,
                                 size_t* size, upmi_error* error) UPMI_NOEXCEPT;

/* Fills the caller's buffer. Sets `*size` also when it fails with UPMI_ERANGE. */
UPMI_EXPORT upmi_status upmi_get_into(upmi_client* client, int rank, const char* key, void* buffer,
                                      size_t capacity, size_t* size,
                                      upmi_error* error) UPMI_NOEXCEPT;

/* The raw namespace is flat, and shared with the launcher and with plain PMI clients. */
UPMI_EXPORT upmi_status upmi_put_raw(upmi_client* client, const char* key, const char* value,
                                     upmi_error* error) UPMI_NOEXCEPT;
UPMI_EXPORT upmi_status upmi_get_raw(upmi_client* client, const char* key, char** value,
                                     upmi_error* error) UPMI_NOEXCEPT;

/* Frees a copy that the library returned. Accepts NULL. */
UPMI_EXPORT void upmi_free(void* copy) UPMI_NOEXCEPT;

/* ---- Collectives. Each is also one barrier. Ranks that disagree on them get UPMI_ESTATE. ---- */

/* Fills `all` with `size` bytes from each rank, in rank order. `mine` may lie inside `all`. */
UPMI_EXPORT upmi_status upmi_allgather(upmi_client* client, const void* mine, size_t size,
                                       void* all, upmi_error* error) UPMI_NOEXCEPT;

/* Returns all the values end to end in one copy, and each rank's length in `sizes[rank]`. */
UPMI_EXPORT upmi_status upmi_allgatherv(upmi_client* client, const void* mine, size_t size,
                                        void** all, size_t* sizes, upmi_error* error) UPMI_NOEXCEPT;

/* The root's buffer is only read. */
UPMI_EXPORT upmi_status upmi_broadcast(upmi_client* client, int root, void* buffer, size_t size,
                                       upmi_error* error) UPMI_NOEXCEPT;

/* For a length that only the root knows. The other ranks' `value` and `size` are ignored. */
UPMI_EXPORT upmi_status upmi_broadcastv(upmi_client* client, int root, const void* value,
                                        size_t size, void** copy, size_t* copy_size,
                                        upmi_error* error) UPMI_NOEXCEPT;

/* ---- Non-blocking collectives. Other ranks may make the blocking call instead. ---- */

typedef struct upmi_request upmi_request;

/* These publish the puts made so far, and return at once. Requests complete in the order of their
 * starts. A get, a finalize or a blocking collective first waits for the client's requests. */
UPMI_EXPORT upmi_status upmi_ibarrier(upmi_client* client, upmi_request** request,
                                      upmi_error* error) UPMI_NOEXCEPT;

/* Copies `mine`. The lengths may differ from rank to rank. */
UPMI_EXPORT upmi_status upmi_iallgather(upmi_client* client, const void* mine, size_t size,
                                        upmi_request** request, upmi_error* error) UPMI_NOEXCEPT;

/* For poll or epoll: readable once the request has completed or failed. Do not close it. */
UPMI_EXPORT int upmi_request_fd(const upmi_request* request) UPMI_NOEXCEPT;

/* Sets `*done` to 0 while the request is pending. Otherwise sets 1, and returns its status. */
UPMI_EXPORT upmi_status upmi_request_test(upmi_request* request, int* done,
                                          upmi_error* error) UPMI_NOEXCEPT;

/* Returns the status of the collective. It may be repeated. */
UPMI_EXPORT upmi_status upmi_request_wait(upmi_request* request, upmi_error* error) UPMI_NOEXCEPT;

/* What `rank` gave to a completed allgather, followed by a NUL that `*size` does not count.
 * The bytes belong to the request. `size` may be NULL. */
UPMI_EXPORT upmi_status upmi_request_value(upmi_request* request, int rank, const void** value,
                                           size_t* size, upmi_error* error) UPMI_NOEXCEPT;

/* Closes the descriptor and frees the values. A pending collective goes on. Accepts NULL. */
UPMI_EXPORT void upmi_request_free(upmi_request* request) UPMI_NOEXCEPT;

/* ---- Locality ---- */

/* The arrays belong to the client, and hold until upmi_destroy. */
typedef struct upmi_locality {
  int node; /* nodes are numbered in the order of their lowest ranks */
  int node_count;
  int local_rank;
  int local_size;
  const int* local_ranks;  /* the `local_size` ranks on this node, ascending */
  const int* node_of_rank; /* one entry for each rank of the job */
} upmi_locality;

/* The first call is collective: it exchanges host names if the launcher gives no mapping.
 * Later ones return the same at once, even after finalize. */
UPMI_EXPORT upmi_status upmi_get_locality(upmi_client* client, const upmi_locality** locality,
                                          upmi_error* error) UPMI_NOEXCEPT;

/* ---- Diagnosis ---- */

typedef enum upmi_prospect {
  UPMI_METHOD_CHOSEN = 0,  /* upmi_init would try it first */
  UPMI_METHOD_USABLE = 1,  /* but an earlier one comes first */
  UPMI_METHOD_UNUSABLE = 2 /* here and now */
} upmi_prospect;

/* The texts hold only during the call. */
typedef void (*upmi_method_visitor)(void* context, const char* name, upmi_prospect prospect,
                                    const char* reason);

/* Visits each method in order, without a word to the launcher. */
UPMI_EXPORT upmi_status upmi_list_methods(const upmi_options* options, upmi_method_visitor visit,
                                          void* context, upmi_error* error) UPMI_NOEXCEPT;

/* The release, such as "0.1.0". */
UPMI_EXPORT const char* upmi_version(void) UPMI_NOEXCEPT;

#ifdef __cplusplus
}
#endif
#endif
