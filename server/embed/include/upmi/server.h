/* upmi-server: the PMI server of `upmi start`, for launchers of your own.
 *
 * It has no socket, process, thread or clock. Tell it what the ranks send and how they exit, and it
 * calls back with replies, whom to kill, and the verdict. See upmi-server(3). */
#ifndef UPMI_SERVER_H
#define UPMI_SERVER_H

#include <upmi/upmi.h> /* upmi_status and upmi_error; libupmi need not be linked */

#ifdef __cplusplus
extern "C" {
#endif

typedef struct upmi_server upmi_server;

/* Later versions may add causes. */
typedef enum upmi_cause {
  UPMI_CAUSE_NONE = 0,        /* success */
  UPMI_CAUSE_ABORTED = 1,     /* the rank asked for it */
  UPMI_CAUSE_FAILED = 2,      /* it exited non-zero, or died of a signal */
  UPMI_CAUSE_UNFINALIZED = 3, /* it exited 0 between init and finalize */
  UPMI_CAUSE_DESERTED = 4,    /* it left while others depended on it */
  UPMI_CAUSE_STARVED = 5,     /* it waited for a node attribute that nobody was left to put */
  UPMI_CAUSE_PROTOCOL = 6,    /* it broke the protocol or passed a limit */
  UPMI_CAUSE_TIMEOUT = 7,     /* a barrier stayed open for too long */
  UPMI_CAUSE_LAUNCHER = 8     /* upmi_server_end was called */
} upmi_cause;

typedef struct upmi_verdict {
  size_t size; /* of this structure, to which later versions may append */
  upmi_cause cause;
  int status;       /* for the launcher to exit with */
  int rank;         /* the one to blame, or -1 */
  const char* text; /* printable lines, each with its line feed; empty after a success */
} upmi_verdict;

/* Start from UPMI_SERVER_OPTIONS_INIT. Callbacks run inside the calls below, and their pointers
 * hold only until they return. They may make any call but upmi_server_destroy. */
typedef struct upmi_server_options {
  size_t size;
  int ranks;                  /* required; all are on this host */
  int keep_going;             /* a failed exit ends the job only if a rank waits for it */
  const char* job_name;       /* unique on this host; default: a fresh one */
  const char* host_name;      /* for messages; default: this host's */
  int64_t barrier_timeout_ms; /* default: none */
  void* context;

  /* Required. Write these bytes to the rank's socket. */
  void (*reply)(void* context, int rank, const void* bytes, size_t size);
  /* Required. Send SIGKILL to the rank, and report its exit as usual. */
  void (*kill)(void* context, int rank);
  /* Required. The job is over, and all its ranks have exited. Called once. */
  void (*verdict)(void* context, const upmi_verdict* verdict);
  /* A line for the user, without a line feed, such as who keeps a barrier waiting. */
  void (*notice)(void* context, const char* line);
} upmi_server_options;

#define UPMI_SERVER_OPTIONS_INIT \
  { sizeof(upmi_server_options), 0, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL }

UPMI_EXPORT upmi_status upmi_server_create(const upmi_server_options* options, upmi_server** server,
                                           upmi_error* error) UPMI_NOEXCEPT;

/* Accepts NULL. It calls nothing back, and kills nobody. */
UPMI_EXPORT void upmi_server_destroy(upmi_server* server) UPMI_NOEXCEPT;

/* ---- Ranks. Each is started once and exits once; report all it has sent before its exit. ---- */

/* Fails with UPMI_ESTATE once the job is ending. `pid` appears in notices. */
UPMI_EXPORT upmi_status upmi_server_started(upmi_server* server, int rank, int pid,
                                            upmi_error* error) UPMI_NOEXCEPT;

/* Takes any fragment. Bad requests end the job; they are no error of this call. */
UPMI_EXPORT upmi_status upmi_server_received(upmi_server* server, int rank, const void* bytes,
                                             size_t size, upmi_error* error) UPMI_NOEXCEPT;

/* The rank's socket has reached its end. */
UPMI_EXPORT upmi_status upmi_server_closed(upmi_server* server, int rank,
                                           upmi_error* error) UPMI_NOEXCEPT;

/* `wait_status` is as waitpid gives it. */
UPMI_EXPORT upmi_status upmi_server_exited(upmi_server* server, int rank, int wait_status,
                                           upmi_error* error) UPMI_NOEXCEPT;

/* ---- The launcher ---- */

/* Gives the time on any monotonic clock, and acts on what is due. Call it after each wait. */
UPMI_EXPORT upmi_status upmi_server_advance(upmi_server* server, int64_t now_ms,
                                            upmi_error* error) UPMI_NOEXCEPT;

/* How long to wait at most, from the time last given; -1 for no limit. It suits poll(2). */
UPMI_EXPORT int upmi_server_timeout(const upmi_server* server) UPMI_NOEXCEPT;

/* Ends the job for a reason of the launcher's, unless it is ending already. */
UPMI_EXPORT upmi_status upmi_server_end(upmi_server* server, int status, const char* reason,
                                        upmi_error* error) UPMI_NOEXCEPT;

#ifdef __cplusplus
}
#endif
#endif
