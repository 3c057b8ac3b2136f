/* What a bootstrap method gives libupmi: a flat store of short texts, a barrier and an abort.
 *
 * The library does the rest: scoping, encoding, splitting, collectives and locking. A plugin is a
 * shared object, upmi-NAME.so, that defines `upmi_plugin_table` and imports nothing from libupmi.
 * See upmi-plugin(3). */
#ifndef UPMI_PLUGIN_H
#define UPMI_PLUGIN_H

#include <upmi/upmi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if a table of the old shape cannot work.
 * upmi_plugin, upmi_host and upmi_job grow at their ends; upmi_text and upmi_entry never change. */
#define UPMI_PLUGIN_VERSION 1

/* Nanoseconds on CLOCK_MONOTONIC. Past it, an entry fails with UPMI_ETIMEDOUT. */
typedef int64_t upmi_deadline;
#define UPMI_NO_DEADLINE INT64_MAX

/* The owner of a raw key, which any rank or the launcher may have put. */
#define UPMI_ANY_RANK (-1)

typedef struct upmi_text {
  const char* data; /* NUL-terminated when it comes from the library */
  size_t size;
} upmi_text;

typedef struct upmi_entry {
  upmi_text key;
  upmi_text value;
} upmi_entry;

/* Holds until `close`. */
typedef struct upmi_host {
  size_t size;
  const char* path; /* the plugin's file if "NAME:PATH" gave it, or NULL */
  void (*trace)(void* context, const char* line); /* NULL when nobody listens */
  void* trace_context;
} upmi_host;

/* No rank sees a put before its own next barrier has completed, and it replaces the key's last. */
#define UPMI_JOB_HIDES_PUTS 1u
/* The launcher shows an abort's message, so the library need not. */
#define UPMI_JOB_PRINTS_ABORT 2u
/* A get of a missing key makes noise, so the library asks only for keys that should exist. */
#define UPMI_JOB_PRINTS_MISSES 4u

/* Arrives zeroed, for `open` to fill in. The library copies the texts. */
typedef struct upmi_job {
  size_t size; /* of this structure; set by the library */
  int rank;
  int rank_count;
  const char* name;
  size_t key_max;     /* the longest key that arrives whole: at least 63 */
  size_t value_max;   /* the longest value: at least 127 */
  const char* unsafe; /* printable characters that a value cannot hold, or NULL */
  uint32_t flags;
} upmi_job;

/* `error` is never NULL; an entry that fails writes its text. Calls never overlap, except that
 * `abort` may come from any thread at any time between `open` and `close`. */
typedef struct upmi_plugin {
  uint32_t version; /* UPMI_PLUGIN_VERSION */
  size_t size;      /* sizeof(upmi_plugin) */

  /* Optional. Says whether `open` is worth trying, without a word to the launcher. */
  upmi_status (*probe)(const upmi_host* host, upmi_error* error);

  /* UPMI_ENOMETHOD passes the turn to the next method; any other failure ends the search. */
  upmi_status (*open)(const upmi_host* host, upmi_deadline deadline, void** state, upmi_job* job,
                      upmi_error* error);

  /* Either `put` and `barrier`, or `exchange`, which does a barrier's puts and then the barrier. */
  upmi_status (*put)(void* state, const upmi_entry* entry, upmi_deadline deadline,
                     upmi_error* error);
  upmi_status (*barrier)(void* state, upmi_deadline deadline, upmi_error* error);
  upmi_status (*exchange)(void* state, const upmi_entry* entries, size_t count,
                          upmi_deadline deadline, upmi_error* error);

  /* `*value` must hold until the next call. A missing key is UPMI_ENOTFOUND, at once. */
  upmi_status (*get)(void* state, int owner, upmi_text key, upmi_deadline deadline,
                     upmi_text* value, upmi_error* error);

  /* Asks the launcher to end the job. It may return: the library then exits. */
  upmi_status (*abort)(void* state, int code, const char* message, upmi_error* error);

  upmi_status (*finalize)(void* state, upmi_deadline deadline, upmi_error* error);

  /* Frees `state`, without a word to the launcher. */
  void (*close)(void* state);
} upmi_plugin;

UPMI_EXPORT extern const upmi_plugin upmi_plugin_table;

#ifdef __cplusplus
}
#endif
#endif
