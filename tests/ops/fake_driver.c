// A CUDA driver that only prints what it is asked, as JSON.
#include <stdio.h>
#include <string.h>

static char handle;

int cuCtxGetCurrent(void** context) { return *context = &handle, 0; }
int cuCtxGetDevice(int* device) { return *device = 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) { return *value = 100000, 0; }
int cuFuncGetAttribute(int* value, int attribute, void* function) { return *value = 64, 0; }

int cuFuncSetAttribute(void* function, int attribute, int value) {
  return printf("[\"allow\", %d]\n", value) < 0;
}

int cuModuleLoadDataEx(void** module, const char* ptx, unsigned count, int* keys, void** values) {
  *module = &handle;
  return printf("[\"load\", %zu]\n", strlen(ptx)) < 0;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = &handle;
  return printf("[\"find\", \"%s\"]\n", name) < 0;
}

int cuLaunchKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, long stream, long** p, void** extra) {
  return printf("[\"launch\", [%u, %u, %u], [%u, %u, %u], %u, %ld, [%ld, %ld, %ld, %ld, %ld]]\n",
                gx, gy, gz, bx, by, bz, shared, stream, *p[0], *p[1], *p[2], *p[3], *p[4]) < 0;
}
