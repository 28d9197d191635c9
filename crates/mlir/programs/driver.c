// Calls what no lowering emits: from many threads, before and after main, and wrongly.
// Usage: driver IMAGE DEVICES, where the image has a kernel add(int *x, int value).
//
// prints: 8 threads agree
// prints: registered memory holds 42
// prints: failures give null
// prints: after main
// complains: mgpuModuleGetFunction:
// complains: mgpuModuleLoadJIT:
// complains: mgpuLaunchKernel:
// complains: mgpuSetDefaultDevice:
// complains: mgpuEventSynchronize:
// complains: mgpuEventCreate: the process is exiting
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void *mgpuModuleLoad(void *data, size_t size);
void *mgpuModuleLoadJIT(const void *text, int optimization);
void mgpuModuleUnload(void *module);
void *mgpuModuleGetFunction(void *module, const char *name);
void mgpuLaunchKernel(void *kernel, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, int32_t shared,
                      void *stream, void **parameters, void **extra, size_t count);
void mgpuLaunchKernelCooperative(void *kernel, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t,
                                 intptr_t, intptr_t, int32_t shared, void *stream, void **parameters, void **extra);
void mgpuLaunchClusterKernel(void *kernel, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t,
                             intptr_t, intptr_t, int32_t shared, void *stream, void **parameters, void **extra);
void *mgpuStreamCreate(void);
void mgpuStreamDestroy(void *stream);
void mgpuStreamSynchronize(void *stream);
void *mgpuEventCreate(void);
void mgpuEventDestroy(void *event);
void mgpuEventSynchronize(void *event);
void mgpuEventRecord(void *event, void *stream);
void *mgpuMemAlloc(uint64_t bytes, void *stream, bool host_shared);
void mgpuMemFree(void *address, void *stream);
void mgpuMemcpy(void *to, void *from, size_t bytes, void *stream);
void mgpuMemset32(void *to, int value, size_t count, void *stream);
void mgpuMemHostRegister(void *host, uint64_t bytes);
void mgpuMemHostUnregister(void *host);
void mgpuSetDefaultDevice(int32_t device);

enum { THREADS = 8, ROUNDS = 20, LEN = 64 };

static void *early_stream, *module;
static int devices;

__attribute__((constructor)) static void before_main(void) { early_stream = mgpuStreamCreate(); }

__attribute__((destructor)) static void after_main(void) {
    mgpuStreamDestroy(early_stream);
    mgpuModuleUnload(module);
    if (!mgpuEventCreate()) puts("after main");
}

// Returns null unless every round gives the right numbers.
static void *work(void *argument) {
    int id = (int)(intptr_t)argument, host[LEN];
    bool right = true;
    mgpuSetDefaultDevice(id % devices);
    for (int round = 0; round < ROUNDS; round++) {
        void *stream = mgpuStreamCreate(), *kernel = mgpuModuleGetFunction(module, "add");
        void *x = mgpuMemAlloc(sizeof host, stream, false), *parameters[] = {&x, &id};
        mgpuMemset32(x, round, LEN, stream);
        mgpuLaunchKernel(kernel, 1, 1, 1, LEN, 1, 1, 0, stream, parameters, NULL, 2);
        mgpuLaunchKernelCooperative(kernel, 1, 1, 1, 0, 0, 0, LEN, 1, 1, 0, stream, parameters, NULL);
        mgpuLaunchClusterKernel(kernel, 1, 1, 1, 1, 1, 1, LEN, 1, 1, 0, stream, parameters, NULL);
        mgpuMemcpy(host, x, sizeof host, stream);
        mgpuStreamSynchronize(stream);
        for (int i = 0; i < LEN; i++) right &= host[i] == round + 3 * id;
        mgpuMemFree(x, stream);
        mgpuStreamDestroy(stream);
    }
    return right ? &module : NULL;
}

static void use_registered_memory(void) {
    static int host[LEN];
    int value = 2;
    void *x = mgpuMemAlloc(sizeof host, NULL, false), *event = mgpuEventCreate(), *parameters[] = {&x, &value};
    mgpuMemHostRegister(host, sizeof host);
    mgpuMemset32(x, 40, LEN, early_stream);
    // An NVIDIA kernel has to be allowed this much shared memory first.
    mgpuLaunchKernel(mgpuModuleGetFunction(module, "add"), 1, 1, 1, LEN, 1, 1, 60000, early_stream, parameters, NULL, 2);
    mgpuMemcpy(host, x, sizeof host, early_stream);
    mgpuEventRecord(event, early_stream);
    mgpuEventSynchronize(event);
    printf("registered memory holds %d\n", host[LEN - 1]);
    mgpuEventDestroy(event);
    mgpuMemHostUnregister(host);
    mgpuMemFree(x, NULL);
}

static void fail(void) {
    void *absent = mgpuModuleGetFunction(module, "absent"), *nonsense = mgpuModuleLoadJIT("nonsense", 2);
    mgpuLaunchKernel(absent, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL, 0);
    mgpuModuleUnload(nonsense);
    mgpuSetDefaultDevice(99);
    mgpuEventSynchronize(&devices);
    if (!absent && !nonsense) puts("failures give null");
}

int main(int count, char **arguments) {
    static char image[1 << 16];
    FILE *file = count == 3 ? fopen(arguments[1], "rb") : NULL;
    if (!file) return 2;
    module = mgpuModuleLoad(image, fread(image, 1, sizeof image, file));
    devices = atoi(arguments[2]);

    pthread_t threads[THREADS];
    int agreeing = 0;
    for (intptr_t id = 0; id < THREADS; id++) pthread_create(&threads[id], NULL, work, (void *)id);
    for (int id = 0; id < THREADS; id++) {
        void *right;
        pthread_join(threads[id], &right);
        agreeing += right != NULL;
    }
    printf("%d threads agree\n", agreeing);
    use_registered_memory();
    fail();
    return 0;
}
