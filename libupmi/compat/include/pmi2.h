/* The PMI-2 API, as upmi's drop-in libpmi2.so.0 provides it. See upmi-methods(7). */
#ifndef PMI2_H_INCLUDED
#define PMI2_H_INCLUDED

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define PMI2_MAX_KEYLEN 64
#define PMI2_MAX_VALLEN 1024
#define PMI2_MAX_ATTRVALUE 1024
#define PMI2_ID_NULL (-1)

#define PMI2_SUCCESS 0
#define PMI2_FAIL (-1)
#define PMI2_ERR_INIT 1
#define PMI2_ERR_NOMEM 2
#define PMI2_ERR_INVALID_ARG 3
#define PMI2_ERR_INVALID_KEY 4
#define PMI2_ERR_INVALID_KEY_LENGTH 5
#define PMI2_ERR_INVALID_VAL 6
#define PMI2_ERR_INVALID_VAL_LENGTH 7
#define PMI2_ERR_INVALID_LENGTH 8
#define PMI2_ERR_INVALID_NUM_ARGS 9
#define PMI2_ERR_INVALID_ARGS 10
#define PMI2_ERR_INVALID_NUM_PARSED 11
#define PMI2_ERR_INVALID_KEYVALP 12
#define PMI2_ERR_INVALID_SIZE 13
#define PMI2_ERR_OTHER 14

/* Only `key` and `value` are read; the rest keeps the layout that programs were built with. */
typedef struct MPID_Info {
  int handle;
  int pobj_mutex;
  int ref_count;
  struct MPID_Info* next;
  char* key;
  char* value;
} MPID_Info;
#define PMI2U_Info MPID_Info

typedef struct PMI2_Connect_comm {
  int (*read)(void* buffer, int capacity, void* ctx);
  int (*write)(const void* buffer, int length, void* ctx);
  void* ctx;
  int isMaster;
} PMI2_Connect_comm_t;

int PMI2_Init(int* spawned, int* size, int* rank, int* appnum);
int PMI2_Initialized(void);
int PMI2_Finalize(void);

/* Ends the job with status `whole_job`; if that is zero, ends only this process, with status 1. */
int PMI2_Abort(int whole_job, const char message[]);

int PMI2_Job_GetId(char jobid[], int jobid_size);
int PMI2_Job_GetRank(int* rank);

/* The job's size, as Slurm's library answers. */
int PMI2_Info_GetSize(int* size);

int PMI2_KVS_Put(const char key[], const char value[]);
int PMI2_KVS_Fence(void);

/* A value that does not fit is cut, and `*length` is then its full length, negated. */
int PMI2_KVS_Get(const char* jobid, int source, const char key[], char value[], int capacity,
                 int* length);

#define HAVE_PMIX_RING 1
int PMIX_Ring(const char value[], int* rank, int* ranks, char left[], char right[], int capacity);

int PMI2_Info_GetJobAttr(const char name[], char value[], int capacity, int* found);
int PMI2_Info_GetJobAttrIntArray(const char name[], int array[], int capacity, int* count,
                                 int* found);

/* All that follow need a launcher that speaks the PMI-2 wire, and supports the request. */
int PMI2_Info_PutNodeAttr(const char name[], const char value[]);
int PMI2_Info_GetNodeAttr(const char name[], char value[], int capacity, int* found, int wait);
int PMI2_Info_GetNodeAttrIntArray(const char name[], int array[], int capacity, int* count,
                                  int* found);

int PMI2_Nameserv_publish(const char service[], const struct MPID_Info* info, const char port[]);
int PMI2_Nameserv_lookup(const char service[], const struct MPID_Info* info, char port[],
                         int capacity);
int PMI2_Nameserv_unpublish(const char service[], const struct MPID_Info* info);

int PMI2_Job_Spawn(int count, const char* commands[], int argcs[], const char** argvs[],
                   const int maxprocs[], const int info_sizes[], const struct MPID_Info* infos[],
                   int preput_size, const struct MPID_Info* preputs[], char jobid[], int jobid_size,
                   int errors[]);

/* These always fail, where a request to Slurm would never be answered. */
int PMI2_Job_Connect(const char jobid[], PMI2_Connect_comm_t* connection);
int PMI2_Job_Disconnect(const char jobid[]);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
