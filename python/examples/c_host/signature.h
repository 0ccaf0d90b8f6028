// Finds a signature's tensors in a serialized MetaGraphDef. The C API has no call for that.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { kMaxPorts = 64, kMaxName = 256 };

typedef struct {
  char name[kMaxName];    // As callers know it.
  char tensor[kMaxName];  // As the graph knows it: NODE:INDEX.
} Port;

typedef struct {
  int count;
  Port list[kMaxPorts];
} Ports;

typedef struct {
  Ports inputs, outputs;
} Signature;

// False if there is no such signature, or if it is past the limits above.
bool ReadSignature(const void* meta_graph, size_t size, const char* key, Signature* signature);
