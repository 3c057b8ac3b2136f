/* The least that a plugin can be: one rank, the smallest limits, and puts that show at once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <upmi/plugin.h>

enum { key_max = 63, value_max = 127, capacity = 512 };

struct store {
  int count;
  char keys[capacity][key_max + 1];
  char values[capacity][value_max + 1];
};

static upmi_status toy_open(const upmi_host* host, upmi_deadline deadline, void** state,
                            upmi_job* job, upmi_error* error) {
  (void)deadline;
  if (getenv("TOY_DECLINES") != NULL) {
    snprintf(error->text, sizeof error->text, "the toy is not in the mood");
    return UPMI_ENOMETHOD;
  }
  if (host->trace != NULL) host->trace(host->trace_context, "the toy opens");
  *state = calloc(1, sizeof(struct store));
  job->rank_count = 1;
  job->name = "toy-job";
  job->key_max = key_max;
  job->value_max = value_max;
  job->unsafe = "!";
  return *state != NULL ? UPMI_OK : UPMI_ESYSTEM;
}

static upmi_status toy_get(void* state, int owner, upmi_text key, upmi_deadline deadline,
                           upmi_text* value, upmi_error* error) {
  (void)owner, (void)deadline, (void)error;
  const struct store* store = state;
  for (int i = 0; i < store->count; ++i) {
    if (strcmp(store->keys[i], key.data) != 0) continue;
    *value = (upmi_text){store->values[i], strlen(store->values[i])};
    return UPMI_OK;
  }
  return UPMI_ENOTFOUND;
}

static upmi_status toy_put(void* state, const upmi_entry* entry, upmi_deadline deadline,
                           upmi_error* error) {
  struct store* store = state;
  upmi_text old;
  if (store->count == capacity || entry->key.size > key_max || entry->value.size > value_max ||
      strchr(entry->value.data, '!') != NULL ||
      toy_get(state, 0, entry->key, deadline, &old, error) == UPMI_OK) {
    snprintf(error->text, sizeof error->text, "the toy cannot take %s", entry->key.data);
    return UPMI_ELAUNCHER;
  }
  memcpy(store->keys[store->count], entry->key.data, entry->key.size);
  memcpy(store->values[store->count++], entry->value.data, entry->value.size);
  return UPMI_OK;
}

static upmi_status toy_agree(void* state, upmi_deadline deadline, upmi_error* error) {
  (void)state, (void)deadline, (void)error;
  return UPMI_OK;
}

static upmi_status toy_abort(void* state, int code, const char* message, upmi_error* error) {
  (void)state, (void)code, (void)message, (void)error;
  return UPMI_OK;
}

#ifdef MISSING_TABLE
#define upmi_plugin_table some_other_table
#endif

const upmi_plugin upmi_plugin_table = {
#ifdef WRONG_VERSION
    .version = UPMI_PLUGIN_VERSION + 1,
#else
    .version = UPMI_PLUGIN_VERSION,
#endif
    .size = sizeof(upmi_plugin),
    .open = toy_open,
    .put = toy_put,
#ifndef MISSING_ENTRY
    .barrier = toy_agree,
#endif
    .get = toy_get,
    .abort = toy_abort,
    .finalize = toy_agree,
    .close = free,
};
