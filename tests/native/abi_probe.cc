// Prints each fact that cc/tensorrt/abi.h states, as lines of "name value". With FROM_SDK defined,
// it prints the same facts from a TensorRT SDK. Compile with -fno-access-control. Nothing is
// linked.
#include <cstdio>
#include <cstring>
#include <type_traits>

#ifdef FROM_SDK
#include <NvInfer.h>
#include <NvOnnxParser.h>
#define FACT(name, mine, theirs) std::printf("%s %ld\n", name, static_cast<long>(theirs))
#else
#include "cc/tensorrt/abi.h"
#define FACT(name, mine, theirs) std::printf("%s %ld\n", name, static_cast<long>(mine))
#endif

using namespace nvinfer1;
using namespace nvonnxparser;

namespace {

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
template <template <class, class> class Method, class R, class C, class... P>
long Signature(Method<C, R(P...)>) {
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

#define SAME(name, value) FACT(name, value, value)
#define SIZE(T) SAME(#T ":size", sizeof(T))
#define VALUE(name) SAME(#name, name)
#define MEMBER(T, name)                   \
  SAME(#T "::" #name, offsetof(T, name)); \
  SAME(#T "::" #name ":size", sizeof(T::name))
#define LENGTH(T) SAME(#T ":slots", Slot(&Extended<T>::next))

// A slot whose body ignores its parameters, so that only its position matters.
#define UNUSED(T, name, theirs) FACT(#T "::" #name, Slot(&T::name), Slot(&T::theirs))
#define OVERLOAD(T, name, Choose)                              \
  FACT(#T "::" #name, Slot(&T::name), Slot(Choose(&T::name))); \
  FACT(#T "::" #name ":signature", Signature(&T::name), Signature(Choose(&T::name)))
#define VIRTUAL(T, name) OVERLOAD(T, name, )

#define IMPLEMENTED(T, member, name) &std::remove_pointer_t<decltype(T::member)>::name
#define METHOD(name, T, member, theirs)                                          \
  FACT(#name, tftrt::trt::name.slot, Slot(IMPLEMENTED(T, member, theirs)));      \
  FACT(#name ":signature", Signature(tftrt::trt::name),                          \
       Signature(IMPLEMENTED(T, member, theirs)));                               \
  FACT(#name ":implementation", tftrt::trt::name.implementation * sizeof(void*), \
       offsetof(T, member))

// Delete needs the destructors in slots 0 and 1. The first base has them, and no other virtuals.
#define DELETABLE(T) \
  FACT("Delete:" #T, 2, (std::is_base_of_v<INoCopy, T> ? Slot(&Extended<INoCopy>::next) : -1))

int main() {
  FACT("kAbiVersion", tftrt::trt::kAbiVersion / 100, NV_TENSORRT_VERSION / 100);
  FACT("kParserVersion", tftrt::trt::kParserVersion, NV_ONNX_PARSER_VERSION);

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
  VALUE(LayerType::kPLUGIN_V2);
  SIZE(PluginVersion);
  VALUE(PluginVersion::kV2_IOEXT);
  VALUE(PluginVersion::kV2_DYNAMICEXT);
  SIZE(TensorLocation);
  VALUE(TensorLocation::kHOST);
  SIZE(NetworkDefinitionCreationFlag);
  VALUE(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
  SIZE(BuilderFlag);
  VALUE(BuilderFlag::kFP16);
  VALUE(BuilderFlag::kINT8);
  VALUE(BuilderFlag::kTF32);
  VALUE(BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
  SIZE(PreviewFeature);
  VALUE(PreviewFeature::kPROFILE_SHARING_0806);
  SIZE(MemoryPoolType);
  VALUE(MemoryPoolType::kWORKSPACE);
  SIZE(TacticSource);
  VALUE(TacticSource::kCUBLAS);
  VALUE(TacticSource::kCUBLAS_LT);
  VALUE(TacticSource::kCUDNN);
  SIZE(OptProfileSelector);
  VALUE(OptProfileSelector::kMIN);
  VALUE(OptProfileSelector::kOPT);
  VALUE(OptProfileSelector::kMAX);
  SIZE(CalibrationAlgoType);
  VALUE(CalibrationAlgoType::kENTROPY_CALIBRATION_2);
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

  SIZE(IOutputAllocator);
  LENGTH(IOutputAllocator);
  VIRTUAL(IOutputAllocator, getInterfaceVersion);
  VIRTUAL(IOutputAllocator, reallocateOutput);
  VIRTUAL(IOutputAllocator, notifyShape);

  SIZE(IInt8Calibrator);
  LENGTH(IInt8Calibrator);
  VIRTUAL(IInt8Calibrator, getBatchSize);
  VIRTUAL(IInt8Calibrator, getBatch);
  VIRTUAL(IInt8Calibrator, readCalibrationCache);
  VIRTUAL(IInt8Calibrator, writeCalibrationCache);
  VIRTUAL(IInt8Calibrator, getAlgorithm);

  SIZE(IInt8EntropyCalibrator2);
  LENGTH(IInt8EntropyCalibrator2);
  VIRTUAL(IInt8EntropyCalibrator2, getAlgorithm);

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

  VIRTUAL(IParserError, code);
  VIRTUAL(IParserError, desc);
  VIRTUAL(IParserError, file);
  VIRTUAL(IParserError, line);
  VIRTUAL(IParserError, func);
  VIRTUAL(IParserError, node);
  VIRTUAL(IParser, parse);
  VIRTUAL(IParser, destroy);
  VIRTUAL(IParser, getNbErrors);
  VIRTUAL(IParser, getError);
  UNUSED(IParser, parseFromFile, parseFromFile);
  UNUSED(IParser, supportsModel, supportsModel);
  UNUSED(IParser, parseWithWeightDescriptors, parseWithWeightDescriptors);
  UNUSED(IParser, supportsOperator, supportsOperator);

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
  METHOD(LayerName, ILayer, mLayer, getName);
  METHOD(InputCount, ILayer, mLayer, getNbInputs);
  METHOD(InputAt, ILayer, mLayer, getInput);
  METHOD(OutputCount, ILayer, mLayer, getNbOutputs);
  METHOD(SetPrecision, ILayer, mLayer, setPrecision);
  METHOD(SetOutputType, ILayer, mLayer, setOutputType);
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
  METHOD(SetBuilderAllocator, IBuilder, mImpl, setGpuAllocator);
  METHOD(CreateConfig, IBuilder, mImpl, createBuilderConfig);
  METHOD(CreateNetwork, IBuilder, mImpl, createNetworkV2);
  METHOD(CreateProfile, IBuilder, mImpl, createOptimizationProfile);
  METHOD(BuildPlan, IBuilder, mImpl, buildSerializedNetwork);
  METHOD(SetCalibrator, IBuilderConfig, mImpl, setInt8Calibrator);
  METHOD(ClearFlag, IBuilderConfig, mImpl, clearFlag);
  METHOD(SetFlag, IBuilderConfig, mImpl, setFlag);
  METHOD(AddProfile, IBuilderConfig, mImpl, addOptimizationProfile);
  METHOD(SetCalibrationProfile, IBuilderConfig, mImpl, setCalibrationProfile);
  METHOD(SetTacticSources, IBuilderConfig, mImpl, setTacticSources);
  METHOD(TacticSourcesOfConfig, IBuilderConfig, mImpl, getTacticSources);
  METHOD(CreateTimingCache, IBuilderConfig, mImpl, createTimingCache);
  METHOD(SetTimingCache, IBuilderConfig, mImpl, setTimingCache);
  METHOD(SetPoolLimit, IBuilderConfig, mImpl, setMemoryPoolLimit);
  METHOD(SetPreviewFeature, IBuilderConfig, mImpl, setPreviewFeature);
  METHOD(SetOptimizationLevel, IBuilderConfig, mImpl, setBuilderOptimizationLevel);
  METHOD(SetMostAuxStreams, IBuilderConfig, mImpl, setMaxAuxStreams);
  METHOD(SerializeTimings, ITimingCache, mImpl, serialize);
  METHOD(CombineTimings, ITimingCache, mImpl, combine);
  METHOD(BoundShape, IOptimizationProfile, mImpl, setDimensions);
  METHOD(BoundValues, IOptimizationProfile, mImpl, setShapeValues);
  METHOD(NameOf, ITensor, mImpl, getName);
  METHOD(DimsOf, ITensor, mImpl, getDimensions);
  METHOD(ElementTypeOf, ITensor, mImpl, getType);
  METHOD(IsShapeTensor, ITensor, mImpl, isShapeTensor);
  METHOD(NetworkInputCount, INetworkDefinition, mImpl, getNbInputs);
  METHOD(NetworkInputAt, INetworkDefinition, mImpl, getInput);
  METHOD(TacticSourcesOfEngine, ICudaEngine, mImpl, getTacticSources);
  METHOD(DeclaredShape, ICudaEngine, mImpl, getTensorShape);
  METHOD(TypeOfTensor, ICudaEngine, mImpl, getTensorDataType);
  METHOD(LocationOfTensor, ICudaEngine, mImpl, getTensorLocation);
  METHOD(TensorCount, ICudaEngine, mImpl, getNbIOTensors);
  METHOD(TensorNameAt, ICudaEngine, mImpl, getIOTensorName);
  METHOD(ChosenProfile, IExecutionContext, mImpl, getOptimizationProfile);
  METHOD(InferShapes, IExecutionContext, mImpl, inferShapes);
  METHOD(SetOutputAllocator, IExecutionContext, mImpl, setOutputAllocator);
  METHOD(SetTemporaryAllocator, IExecutionContext, mImpl, setTemporaryStorageAllocator);
  DELETABLE(IBuilder);
  DELETABLE(IBuilderConfig);
  DELETABLE(INetworkDefinition);
  DELETABLE(ITimingCache);
  DELETABLE(IExecutionContext);
  DELETABLE(IHostMemory);
  DELETABLE(IRuntime);
  DELETABLE(ICudaEngine);
  DELETABLE(IEngineInspector);
}
