#include "signature.h"

#include <stdint.h>
#include <string.h>

// Field numbers, from meta_graph.proto. A map is a repeated message of a key and a value.
enum { kSignatures = 5, kInputs = 1, kOutputs = 2, kTensorName = 1, kKey = 1, kValue = 2 };
enum { kVarint = 0, kFixed64 = 1, kDelimited = 2 };

typedef struct {
  const uint8_t *at, *end;
} Bytes;

static uint64_t TakeVarint(Bytes* bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && bytes->at < bytes->end; shift += 7) {
    value |= (uint64_t)(*bytes->at & 127) << shift;
    if (*bytes->at++ < 128) break;
  }
  return value;
}

// Moves past the next string or message with this field number, and gives it in `field`.
static bool TakeField(Bytes* message, unsigned number, Bytes* field) {
  while (message->at < message->end) {
    const uint64_t tag = TakeVarint(message), type = tag & 7;
    if (type == kVarint) {
      TakeVarint(message);
      continue;
    }
    const uint64_t size = type == kDelimited ? TakeVarint(message) : type == kFixed64 ? 8 : 4;
    if (size > (uint64_t)(message->end - message->at)) break;
    *field = (Bytes){message->at, message->at + size};
    message->at = field->end;
    if (tag >> 3 == number && type == kDelimited) return true;
  }
  return false;
}

static bool ReadText(Bytes message, unsigned number, char text[kMaxName]) {
  Bytes field;
  if (!TakeField(&message, number, &field) || field.end - field.at >= kMaxName) return false;
  memcpy(text, field.at, field.end - field.at);
  text[field.end - field.at] = '\0';
  return true;
}

static bool ReadPorts(Bytes signature, unsigned number, Ports* ports) {
  ports->count = 0;
  for (Bytes entry, info; TakeField(&signature, number, &entry);) {
    if (ports->count == kMaxPorts) return false;
    Port* port = &ports->list[ports->count++];
    if (!ReadText(entry, kKey, port->name) || !TakeField(&entry, kValue, &info) ||
        !ReadText(info, kTensorName, port->tensor)) {
      return false;
    }
  }
  return true;
}

bool ReadSignature(const void* meta_graph, size_t size, const char* key, Signature* signature) {
  Bytes message = {meta_graph, (const uint8_t*)meta_graph + size};
  for (Bytes entry, found; TakeField(&message, kSignatures, &entry);) {
    char name[kMaxName];
    if (!ReadText(entry, kKey, name) || strcmp(name, key) != 0) continue;
    return TakeField(&entry, kValue, &found) && ReadPorts(found, kInputs, &signature->inputs) &&
           ReadPorts(found, kOutputs, &signature->outputs);
  }
  return false;
}
