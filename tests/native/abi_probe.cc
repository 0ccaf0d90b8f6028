// Prints each fact that cc/tensorrt/abi.h states beside the same fact from a TensorRT SDK, as
// lines of "name ours theirs". Compile with -fno-access-control. Nothing is linked.
#define nvinfer1 ours
#include "cc/tensorrt/abi.h"
#undef nvinfer1

#include <NvInfer.h>

#include <cstdio>
#include <cstring>
#include <type_traits>

namespace sdk = nvinfer1;

namespace {

void Fact(const char* name, long mine, long theirs) {
  std::printf("%s %ld %ld\n", name, mine, theirs);
}

// In the Itanium C++ ABI, a pointer to a virtual function holds its byte offset plus one.
template <class Pointer>
long Slot(Pointer pointer) {
  long word;
  std::memcpy(&word, &pointer, sizeof word);
  return word & 1 ? word / long{sizeof(void*)} : -1;
}

// How a value is passed: nothing, an address, or an integer or a struct of some size.
template <class T>
constexpr long Passing() {
  if constexpr (std::is_void_v<T>) {
    return 1;
  } else if constexpr (std::is_pointer_v<T> || std::is_reference_v<T>) {
    return 2;
  } else {
    return 3 + sizeof(T);
  }
}

// Two digits for the result and for each parameter.
template <class... Types>
constexpr long Digits() {
  long digits = 0;
  ((digits = digits * 100 + Passing<Types>() % 100), ...);
  return digits;
}

template <class R, class C, class... P>
long Signature(R (C::*)(P...)) {
  return Digits<R, P...>();
}
template <class R, class C, class... P>
long Signature(R (C::*)(P...) const) {
  return Digits<R, P...>();
}
template <class R, class C, class... P>
long Signature(tftrt::trt::Method<C, R(P...)>) {
  return Digits<R, P...>();
}

// These choose among overloads by the number of parameters.
template <class R, class C, class A, class B, class D, class E>
auto Four(R (C::*pointer)(A, B, D, E)) {
  return pointer;
}
template <class R, class C, class A, class B, class D, class E>
auto Four(R (C::*pointer)(A, B, D, E) const) {
  return pointer;
}
template <class R, class C, class A, class B, class D, class E, class F, class G>
auto Six(R (C::*pointer)(A, B, D, E, F, G)) {
  return pointer;
}

// A function added by a subclass takes the slot after the last of its base.
template <class Base>
struct Extended : Base {
  virtual void next() {}
};

}  // namespace

#define SIZE(T) Fact(#T ":size", sizeof(ours::T), sizeof(sdk::T))
#define VALUE(name) Fact(#name, static_cast<long>(ours::name), static_cast<long>(sdk::name))
#define MEMBER(T, name)                                                 \
  Fact(#T "::" #name, offsetof(ours::T, name), offsetof(sdk::T, name)); \
  Fact(#T "::" #name ":size", sizeof(ours::T::name), sizeof(sdk::T::name))
#define LENGTH(T) Fact(#T ":slots", Slot(&Extended<ours::T>::next), Slot(&Extended<sdk::T>::next))

// A slot whose body ignores its parameters, so that only its position matters.
#define UNUSED(T, name, theirs) Fact(#T "::" #name, Slot(&ours::T::name), Slot(&sdk::T::theirs))
#define OVERLOAD(T, name, Choose)                                         \
  Fact(#T "::" #name, Slot(&ours::T::name), Slot(Choose(&sdk::T::name))); \
  Fact(#T "::" #name ":signature", Signature(&ours::T::name), Signature(Choose(&sdk::T::name)))
#define VIRTUAL(T, name) OVERLOAD(T, name, )

#define METHOD(name, T, member, theirs)                                              \
  {                                                                                  \
    using Implementation = std::remove_pointer_t<decltype(sdk::T::member)>;          \
    const auto method = tftrt::trt::name;                                            \
    Fact(#name, method.slot, Slot(&Implementation::theirs));                         \
    Fact(#name ":signature", Signature(method), Signature(&Implementation::theirs)); \
    Fact(#name ":implementation", method.implementation * sizeof(void*),             \
         offsetof(sdk::T, member));                                                  \
  }

// Delete needs the destructors in slots 0 and 1, which holds if they are the only virtuals.
#define DELETABLE(T) \
  Fact("Delete:" #T, 2, std::has_virtual_destructor_v<sdk::T> ? Slot(&Extended<sdk::T>::next) : -1)

int main() {
  Fact("kAbiVersion", tftrt::trt::kAbiVersion / 100, NV_TENSORRT_VERSION / 100);

  SIZE(DataType);
  VALUE(DataType::kFLOAT);
  VALUE(DataType::kHALF);
  VALUE(DataType::kINT8);
  VALUE(DataType::kINT32);
  VALUE(DataType::kBOOL);
  SIZE(TensorFormat);
  VALUE(TensorFormat::kLINEAR);
  VALUE(TensorFormat::kCHW2);
  VALUE(TensorFormat::kHWC8);
  VALUE(TensorFormat::kCHW4);
  VALUE(TensorFormat::kCHW32);
  VALUE(TensorFormat::kHWC);
  SIZE(PluginFieldType);
  VALUE(PluginFieldType::kFLOAT16);
  VALUE(PluginFieldType::kFLOAT32);
  VALUE(PluginFieldType::kFLOAT64);
  VALUE(PluginFieldType::kINT8);
  VALUE(PluginFieldType::kINT16);
  VALUE(PluginFieldType::kINT32);
  VALUE(PluginFieldType::kCHAR);
  SIZE(DimensionOperation);
  VALUE(DimensionOperation::kSUM);
  VALUE(DimensionOperation::kPROD);
  VALUE(DimensionOperation::kMAX);
  VALUE(DimensionOperation::kMIN);
  VALUE(DimensionOperation::kSUB);
  VALUE(DimensionOperation::kFLOOR_DIV);
  SIZE(LayerType);
  VALUE(LayerType::kSHUFFLE);
  SIZE(PluginVersion);
  VALUE(PluginVersion::kV2_IOEXT);
  VALUE(PluginVersion::kV2_DYNAMICEXT);
  SIZE(ILogger::Severity);
  VALUE(ILogger::Severity::kERROR);
  VALUE(Dims32::MAX_DIMS);

  SIZE(Dims32);
  MEMBER(Dims32, nbDims);
  MEMBER(Dims32, d);
  SIZE(Permutation);
  MEMBER(Permutation, order);
  SIZE(PluginTensorDesc);
  MEMBER(PluginTensorDesc, dims);
  MEMBER(PluginTensorDesc, type);
  MEMBER(PluginTensorDesc, format);
  MEMBER(PluginTensorDesc, scale);
  SIZE(PluginField);
  MEMBER(PluginField, name);
  MEMBER(PluginField, data);
  MEMBER(PluginField, type);
  MEMBER(PluginField, length);
  SIZE(PluginFieldCollection);
  MEMBER(PluginFieldCollection, nbFields);
  MEMBER(PluginFieldCollection, fields);
  SIZE(DimsExprs);
  MEMBER(DimsExprs, nbDims);
  MEMBER(DimsExprs, d);

  SIZE(ILogger);
  LENGTH(ILogger);
  VIRTUAL(ILogger, log);

  SIZE(IGpuAllocator);
  LENGTH(IGpuAllocator);
  VIRTUAL(IGpuAllocator, allocate);
  VIRTUAL(IGpuAllocator, free);
  VIRTUAL(IGpuAllocator, reallocate);
  VIRTUAL(IGpuAllocator, deallocate);

  SIZE(IPluginV2);
  LENGTH(IPluginV2);
  VIRTUAL(IPluginV2, getTensorRTVersion);
  VIRTUAL(IPluginV2, getPluginType);
  VIRTUAL(IPluginV2, getPluginVersion);
  VIRTUAL(IPluginV2, getNbOutputs);
  VIRTUAL(IPluginV2, getOutputDimensions);
  VIRTUAL(IPluginV2, supportsFormat);
  UNUSED(IPluginV2, configureWithFormat, configureWithFormat);
  VIRTUAL(IPluginV2, initialize);
  VIRTUAL(IPluginV2, terminate);
  VIRTUAL(IPluginV2, getWorkspaceSize);
  VIRTUAL(IPluginV2, enqueue);
  VIRTUAL(IPluginV2, getSerializationSize);
  VIRTUAL(IPluginV2, serialize);
  VIRTUAL(IPluginV2, destroy);
  VIRTUAL(IPluginV2, clone);
  VIRTUAL(IPluginV2, setPluginNamespace);
  VIRTUAL(IPluginV2, getPluginNamespace);

  SIZE(IPluginV2Ext);
  LENGTH(IPluginV2Ext);
  VIRTUAL(IPluginV2Ext, getOutputDataType);
  VIRTUAL(IPluginV2Ext, isOutputBroadcastAcrossBatch);
  VIRTUAL(IPluginV2Ext, canBroadcastInputAcrossBatch);
  UNUSED(IPluginV2Ext, configureWithoutDescriptors, configurePlugin);
  UNUSED(IPluginV2Ext, attachToContext, attachToContext);
  VIRTUAL(IPluginV2Ext, detachFromContext);

  SIZE(IPluginV2IOExt);
  LENGTH(IPluginV2IOExt);
  OVERLOAD(IPluginV2IOExt, configurePlugin, Four);
  VIRTUAL(IPluginV2IOExt, supportsFormatCombination);

  SIZE(IPluginV2DynamicExt);
  LENGTH(IPluginV2DynamicExt);
  OVERLOAD(IPluginV2DynamicExt, getOutputDimensions, Four);
  VIRTUAL(IPluginV2DynamicExt, supportsFormatCombination);
  OVERLOAD(IPluginV2DynamicExt, configurePlugin, Four);
  OVERLOAD(IPluginV2DynamicExt, getWorkspaceSize, Four);
  OVERLOAD(IPluginV2DynamicExt, enqueue, Six);

  SIZE(IPluginCreator);
  LENGTH(IPluginCreator);
  VIRTUAL(IPluginCreator, getTensorRTVersion);
  VIRTUAL(IPluginCreator, getPluginName);
  VIRTUAL(IPluginCreator, getPluginVersion);
  VIRTUAL(IPluginCreator, getFieldNames);
  VIRTUAL(IPluginCreator, createPlugin);
  VIRTUAL(IPluginCreator, deserializePlugin);
  VIRTUAL(IPluginCreator, setPluginNamespace);
  VIRTUAL(IPluginCreator, getPluginNamespace);

  VIRTUAL(IPluginRegistry, registerCreator);
  VIRTUAL(IPluginRegistry, getPluginCreatorList);
  VIRTUAL(IPluginRegistry, getPluginCreator);

  METHOD(IsConstant, IDimensionExpr, mImpl, isConstant);
  METHOD(ConstantValue, IDimensionExpr, mImpl, getConstantValue);
  METHOD(MakeConstant, IExprBuilder, mImpl, constant);
  METHOD(MakeOperation, IExprBuilder, mImpl, operation);
  METHOD(AddShuffle, INetworkDefinition, mImpl, addShuffle);
  METHOD(LayerCount, INetworkDefinition, mImpl, getNbLayers);
  METHOD(LayerAt, INetworkDefinition, mImpl, getLayer);
  METHOD(AddPlugin, INetworkDefinition, mImpl, addPluginV2);
  METHOD(AddCast, INetworkDefinition, mImpl, addCast);
  METHOD(TypeOfLayer, ILayer, mLayer, getType);
  METHOD(SetLayerName, ILayer, mLayer, setName);
  METHOD(InputCount, ILayer, mLayer, getNbInputs);
  METHOD(InputAt, ILayer, mLayer, getInput);
  METHOD(OutputAt, ILayer, mLayer, getOutput);
  METHOD(SetFirstTranspose, IShuffleLayer, mImpl, setFirstTranspose);
  METHOD(FirstTranspose, IShuffleLayer, mImpl, getFirstTranspose);
  METHOD(ReshapeDimensions, IShuffleLayer, mImpl, getReshapeDimensions);
  METHOD(SecondTranspose, IShuffleLayer, mImpl, getSecondTranspose);
  METHOD(DeserializeEngine, IRuntime, mImpl, deserializeCudaEngine);
  METHOD(EngineLayerCount, ICudaEngine, mImpl, getNbLayers);
  METHOD(CreateInspector, ICudaEngine, mImpl, createEngineInspector);
  METHOD(DescribeLayer, IEngineInspector, mImpl, getLayerInformation);
  METHOD(SetAllocator, IRuntime, mImpl, setGpuAllocator);
  METHOD(SerializeEngine, ICudaEngine, mImpl, serialize);
  METHOD(CreateBareContext, ICudaEngine, mImpl, createExecutionContextWithoutDeviceMemory);
  METHOD(ScratchBytes, ICudaEngine, mImpl, getDeviceMemorySize);
  METHOD(IsShapeValue, ICudaEngine, mImpl, isShapeInferenceIO);
  METHOD(BytesOf, IHostMemory, mImpl, data);
  METHOD(SizeOfBytes, IHostMemory, mImpl, size);
  METHOD(SetScratch, IExecutionContext, mImpl, setDeviceMemory);
  METHOD(ChooseProfile, IExecutionContext, mImpl, setOptimizationProfile);
  METHOD(SetInputShape, IExecutionContext, mImpl, setInputShape);
  METHOD(ShapeOfTensor, IExecutionContext, mImpl, getTensorShape);
  METHOD(SetAddress, IExecutionContext, mImpl, setTensorAddress);
  METHOD(EnqueueEngine, IExecutionContext, mImpl, enqueueV3);
  DELETABLE(IExecutionContext);
  DELETABLE(IHostMemory);
  DELETABLE(IRuntime);
  DELETABLE(ICudaEngine);
  DELETABLE(IEngineInspector);
}
