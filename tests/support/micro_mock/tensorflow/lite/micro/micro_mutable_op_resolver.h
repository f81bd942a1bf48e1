// A stand-in for TFLite Micro's header: the few names that exported code uses, and no kernels.
#pragma once
#include <stdio.h>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };

namespace tflite {

struct MicroOpResolver {};

using Name = const char *;
inline Name Register_ADD_INT8() { return "ADD_INT8"; }
inline Name Register_CONV_2D_INT8() { return "CONV_2D_INT8"; }
inline Name Register_CONV_2D_INT16() { return "CONV_2D_INT16"; }
inline Name Register_FULLY_CONNECTED_INT8() { return "FULLY_CONNECTED_INT8"; }
inline Name Register_MAX_POOL_2D_INT8() { return "MAX_POOL_2D_INT8"; }
inline Name Register_MUL_INT8() { return "MUL_INT8"; }
inline Name Register_SOFTMAX_INT8() { return "SOFTMAX_INT8"; }
inline Name Register_UNIDIRECTIONAL_SEQUENCE_LSTM_INT8() { return "LSTM_INT8"; }

template <unsigned Capacity>
struct MicroMutableOpResolver : MicroOpResolver {
  TfLiteStatus AddAdd(Name name = "ADD") { return Add(name); }
  TfLiteStatus AddAssignVariable() { return Add("ASSIGN_VARIABLE"); }
  TfLiteStatus AddConcatenation() { return Add("CONCATENATION"); }
  TfLiteStatus AddConv2D(Name name = "CONV_2D") { return Add(name); }
  TfLiteStatus AddFullyConnected(Name name = "FULLY_CONNECTED") { return Add(name); }
  TfLiteStatus AddLogistic() { return Add("LOGISTIC"); }
  TfLiteStatus AddMaxPool2D(Name name = "MAX_POOL_2D") { return Add(name); }
  TfLiteStatus AddMean() { return Add("MEAN"); }
  TfLiteStatus AddMul(Name name = "MUL") { return Add(name); }
  TfLiteStatus AddPad(Name name = "PAD") { return Add(name); }
  TfLiteStatus AddPadV2() { return Add("PADV2"); }
  TfLiteStatus AddReadVariable() { return Add("READ_VARIABLE"); }
  TfLiteStatus AddReshape() { return Add("RESHAPE"); }
  TfLiteStatus AddSlice() { return Add("SLICE"); }
  TfLiteStatus AddSoftmax(Name name = "SOFTMAX") { return Add(name); }
  TfLiteStatus AddSub() { return Add("SUB"); }
  TfLiteStatus AddTanh() { return Add("TANH"); }
  TfLiteStatus AddUnidirectionalSequenceLSTM(Name name = "LSTM") { return Add(name); }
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
