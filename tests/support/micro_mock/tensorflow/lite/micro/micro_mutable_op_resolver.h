// A stand-in for TFLite Micro's header: the few names that exported code uses, and no kernels.
#pragma once
#include <stdio.h>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };

namespace tflite {

struct MicroOpResolver {};

template <unsigned Capacity>
struct MicroMutableOpResolver : MicroOpResolver {
  TfLiteStatus AddAdd() { return Add("ADD"); }
  TfLiteStatus AddAssignVariable() { return Add("ASSIGN_VARIABLE"); }
  TfLiteStatus AddConcatenation() { return Add("CONCATENATION"); }
  TfLiteStatus AddConv2D() { return Add("CONV_2D"); }
  TfLiteStatus AddFullyConnected() { return Add("FULLY_CONNECTED"); }
  TfLiteStatus AddMaxPool2D() { return Add("MAX_POOL_2D"); }
  TfLiteStatus AddMean() { return Add("MEAN"); }
  TfLiteStatus AddPad() { return Add("PAD"); }
  TfLiteStatus AddPadV2() { return Add("PADV2"); }
  TfLiteStatus AddReadVariable() { return Add("READ_VARIABLE"); }
  TfLiteStatus AddReshape() { return Add("RESHAPE"); }
  TfLiteStatus AddSlice() { return Add("SLICE"); }
  TfLiteStatus AddSoftmax() { return Add("SOFTMAX"); }
  TfLiteStatus AddVarHandle() { return Add("VAR_HANDLE"); }
  TfLiteStatus AddCallOnce() { return Add("CALL_ONCE"); }
  TfLiteStatus AddEthosU() { return Add("ethos-u"); }

 private:
  TfLiteStatus Add(const char *name) {
    printf("%s\n", name);
    return ++count_ <= Capacity ? kTfLiteOk : kTfLiteError;
  }
  unsigned count_ = 0;
};

}  // namespace tflite
