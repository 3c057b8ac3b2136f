/* The PMI-1 API, as upmi's drop-in libpmi.so.0 provides it. See upmi-methods(7). */
#ifndef PMI_H
#define PMI_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define PMI_SUCCESS 0
#define PMI_FAIL (-1)
#define PMI_ERR_INIT 1
#define PMI_ERR_NOMEM 2
#define PMI_ERR_INVALID_ARG 3
#define PMI_ERR_INVALID_KEY 4
#define PMI_ERR_INVALID_KEY_LENGTH 5
#define PMI_ERR_INVALID_VAL 6
#define PMI_ERR_INVALID_VAL_LENGTH 7
#define PMI_ERR_INVALID_LENGTH 8
#define PMI_ERR_INVALID_NUM_ARGS 9
#define PMI_ERR_INVALID_ARGS 10
#define PMI_ERR_INVALID_NUM_PARSED 11
#define PMI_ERR_INVALID_KEYVALP 12
#define PMI_ERR_INVALID_SIZE 13
#define PMI_ERR_INVALID_KVS 14

typedef int PMI_BOOL;
#define PMI_TRUE 1
#define PMI_FALSE 0

typedef struct PMI_keyval_t {
  char* key;
  char* val;
} PMI_keyval_t;

int PMI_Init(int* spawned);
int PMI_Initialized(PMI_BOOL* initialized);
int PMI_Finalize(void);
int PMI_Abort(int exit_code, const char message[]);
int PMI_Barrier(void);

int PMI_Get_rank(int* rank);
int PMI_Get_size(int* size);
int PMI_Get_universe_size(int* size);
int PMI_Get_appnum(int* appnum);
int PMI_Get_id(char id[], int length);
int PMI_Get_kvs_domain_id(char id[], int length);
int PMI_Get_id_length_max(int* length);

/* The ranks on this node. These fail if the launcher gives no process mapping. */
int PMI_Get_clique_size(int* size);
int PMI_Get_clique_ranks(int ranks[], int length);

int PMI_KVS_Get_my_name(char kvsname[], int length);
int PMI_KVS_Get_name_length_max(int* length);
int PMI_KVS_Get_key_length_max(int* length);
int PMI_KVS_Get_value_length_max(int* length);
int PMI_KVS_Create(char kvsname[], int length);
int PMI_KVS_Destroy(const char kvsname[]);
int PMI_KVS_Put(const char kvsname[], const char key[], const char value[]);
int PMI_KVS_Commit(const char kvsname[]);
int PMI_KVS_Get(const char kvsname[], const char key[], char value[], int length);

/* These always fail: the PMI-1 wire cannot list keys. */
int PMI_KVS_Iter_first(const char kvsname[], char key[], int key_length, char value[],
                       int value_length);
int PMI_KVS_Iter_next(const char kvsname[], char key[], int key_length, char value[],
                      int value_length);

/* These need a launcher that speaks the PMI-1 wire. A port has at most 255 characters. */
int PMI_Publish_name(const char service[], const char port[]);
int PMI_Unpublish_name(const char service[]);
int PMI_Lookup_name(const char service[], char port[]);
int PMI_Spawn_multiple(int count, const char* commands[], const char** argvs[],
                       const int maxprocs[], const int info_sizes[], const PMI_keyval_t* infos[],
                       int preput_size, const PMI_keyval_t preputs[], int errors[]);

/* This library has no command-line options, so these find none. */
int PMI_Parse_option(int argc, char* argv[], int* parsed, PMI_keyval_t** keyvals, int* size);
int PMI_Args_to_keyval(int* argc, char* (*argv)[], PMI_keyval_t** keyvals, int* size);
int PMI_Free_keyvals(PMI_keyval_t keyvals[], int size);
int PMI_Get_options(char* text, int* length);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
