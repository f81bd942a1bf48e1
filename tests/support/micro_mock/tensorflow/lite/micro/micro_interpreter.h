// A stand-in for TFLite Micro's interpreter, so that a test can put the real runtime in between. In run R, Invoke()
// writes input N to the file input_N_R, and reads output N from output_N_R. The tensors' types are in the files
// input_N and output_N. Each tensor may take 64 KiB, and there may be 4 a side.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "micro_mutable_op_resolver.h"

enum { kTfLiteFloat32 = 1, kTfLiteInt32, kTfLiteUInt8, kTfLiteInt64, kTfLiteInt16 = 7, kTfLiteInt8 = 9 };

struct TfLiteTensor {
  union {
    void *data;
  } data;
  int type;
};

namespace tflite {

struct Model;
inline const Model *GetModel(const void *bytes) { return static_cast<const Model *>(bytes); }

struct MicroAllocator {
  static MicroAllocator *Create(uint8_t *, size_t) { return nullptr; }
};
struct MicroResourceVariables {
  static MicroResourceVariables *Create(MicroAllocator *, int) { return nullptr; }
};

class MicroInterpreter {
 public:
  MicroInterpreter(const Model *model, const MicroOpResolver &, uint8_t *, size_t) : model_(model) {}
  MicroInterpreter(const Model *model, const MicroOpResolver &, MicroAllocator *, MicroResourceVariables *)
      : model_(model) {}

  TfLiteStatus AllocateTensors() {
    for (int i = 0; i < 2 * kSide; ++i) {
      char name[32];
      snprintf(name, sizeof name, "%s_%d", i < kSide ? "input" : "output", i % kSide);
      tensors_[i] = {{bytes_[i]}, 0};
      if (FILE *file = fopen(name, "r")) {
        if (fscanf(file, "%d", &tensors_[i].type) != 1) return kTfLiteError;
        fclose(file);
      }
    }
    const bool is_aligned = reinterpret_cast<uintptr_t>(model_) % 16 == 0;
    return is_aligned && !memcmp(reinterpret_cast<const char *>(model_) + 4, "TFL3", 4) ? kTfLiteOk : kTfLiteError;
  }
  TfLiteTensor *input(size_t i) { return &tensors_[i]; }
  TfLiteTensor *output(size_t i) { return &tensors_[kSide + i]; }

  TfLiteStatus Reset() { return puts("reset") < 0 ? kTfLiteError : kTfLiteOk; }

  TfLiteStatus Invoke() {
    ++runs_;
    for (int i = 0; i < 2 * kSide; ++i) {
      char name[32];
      snprintf(name, sizeof name, "%s_%d_%d", i < kSide ? "input" : "output", i % kSide, runs_);
      if (FILE *file = fopen(name, i < kSide ? "wb" : "rb")) {
        const size_t moved = i < kSide ? fwrite(bytes_[i], 1, kBytes, file) : fread(bytes_[i], 1, kBytes, file);
        fclose(file);
        if (!moved) return kTfLiteError;
      }
      if (i < kSide) memset(bytes_[i], 0x5A, kBytes);  // a real run may reuse its inputs' memory
    }
    return kTfLiteOk;
  }

 private:
  static const int kSide = 4, kBytes = 65536;
  const Model *model_;
  int runs_ = 0;
  TfLiteTensor tensors_[2 * kSide];
  alignas(16) char bytes_[2 * kSide][kBytes] = {};
};

}  // namespace tflite
