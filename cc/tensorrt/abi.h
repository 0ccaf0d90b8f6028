// The part of TensorRT 8.6's binary interface that this package uses, declared as a
// foreign-function binding would declare it. No wheel ships TensorRT's headers.
//
// Order matters throughout: a virtual function's position is its vtable slot. The classes keep
// TensorRT's names so that run-time type information agrees. tests/native/abi_probe.cc compares
// all of this with an SDK.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

struct CUstream_st;

namespace nvinfer1 {

// ---- Plain data ----

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL };
enum class TensorFormat : int32_t { kLINEAR, kCHW2, kHWC8, kCHW4, kCHW32 = 5, kHWC = 8 };
enum class PluginFieldType : int32_t { kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR };
enum class DimensionOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kFLOOR_DIV = 7 };
enum class LayerType : int32_t { kSHUFFLE = 13, kPLUGIN_V2 = 22 };
enum class PluginVersion : uint8_t { kV2_IOEXT = 2, kV2_DYNAMICEXT };
enum class TensorLocation : int32_t { kHOST = 1 };
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH };
enum class BuilderFlag : int32_t { kFP16, kINT8, kTF32 = 7, kPREFER_PRECISION_CONSTRAINTS = 11 };
enum class PreviewFeature : int32_t { kPROFILE_SHARING_0806 = 2 };
enum class MemoryPoolType : int32_t { kWORKSPACE };
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class CalibrationAlgoType : int32_t { kENTROPY_CALIBRATION_2 = 2 };

struct Dims32 {
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims, d[MAX_DIMS];
};
using Dims = Dims32;

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

struct PluginField {
  const char* name;
  const void* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  int32_t nbFields;
  const PluginField* fields;
};

// ---- Objects that TensorRT implements, reached through tftrt::trt::Method ----

class IBuilder;
class IBuilderConfig;
class ICudaEngine;
class IDimensionExpr;
class IEngineInspector;
class IExecutionContext;
class IExprBuilder;
class IHostMemory;
class ILayer;
class INetworkDefinition;
class IOptimizationProfile;
class IRuntime;
class ITensor;
class ITimingCache;

struct DimsExprs {
  int32_t nbDims;
  const IDimensionExpr* d[Dims::MAX_DIMS];
};
struct DynamicPluginTensorDesc;

// ---- Objects that we implement. Slots that a flavour never uses get bodies here. ----

class ILogger {
 public:
  enum class Severity : int32_t { kERROR = 1 };
  virtual void log(Severity, const char*) noexcept = 0;
  virtual ~ILogger() = default;
};

class IGpuAllocator {
 public:
  virtual void* allocate(uint64_t size, uint64_t alignment, uint32_t flags) noexcept = 0;
  virtual void free(void*) noexcept = 0;
  virtual ~IGpuAllocator() = default;
  virtual void* reallocate(void*, uint64_t, uint64_t) noexcept { return nullptr; }
  virtual bool deallocate(void* memory) noexcept { return free(memory), true; }
};

class IOutputAllocator {
 public:
  virtual int32_t getInterfaceVersion() const noexcept { return 1; }
  virtual void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept = 0;
  virtual void notifyShape(const char*, const Dims&) noexcept = 0;
  virtual ~IOutputAllocator() = default;
};

class IInt8Calibrator {
 public:
  virtual int32_t getBatchSize() const noexcept = 0;
  virtual bool getBatch(void** addresses, const char** names, int32_t count) noexcept = 0;
  virtual const void* readCalibrationCache(size_t& size) noexcept = 0;
  virtual void writeCalibrationCache(const void*, size_t) noexcept = 0;
  virtual CalibrationAlgoType getAlgorithm() noexcept = 0;
  virtual ~IInt8Calibrator() = default;
};

class IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() noexcept override {
    return CalibrationAlgoType::kENTROPY_CALIBRATION_2;
  }
};

class IPluginV2 {
 public:
  virtual int32_t getTensorRTVersion() const noexcept = 0;  // The top byte is a PluginVersion.
  virtual const char* getPluginType() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual Dims getOutputDimensions(int32_t, const Dims*, int32_t) noexcept { return {-1, {}}; }
  virtual bool supportsFormat(DataType, TensorFormat) const noexcept { return false; }
  virtual void configureWithFormat() noexcept {}
  virtual int32_t initialize() noexcept { return 0; }
  virtual void terminate() noexcept {}
  virtual size_t getWorkspaceSize(int32_t) const noexcept { return 0; }
  virtual int32_t enqueue(int32_t, const void* const*, void* const*, void*, CUstream_st*) noexcept {
    return 1;
  }
  virtual size_t getSerializationSize() const noexcept = 0;
  virtual void serialize(void*) const noexcept = 0;
  virtual void destroy() noexcept = 0;
  virtual IPluginV2* clone() const noexcept = 0;
  virtual void setPluginNamespace(const char*) noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  virtual ~IPluginV2() = default;
};

class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t, const DataType*, int32_t) const noexcept = 0;
  virtual bool isOutputBroadcastAcrossBatch(int32_t, const bool*, int32_t) const noexcept {
    return false;
  }
  virtual bool canBroadcastInputAcrossBatch(int32_t) const noexcept { return true; }
  virtual void configureWithoutDescriptors() noexcept {}
  virtual void attachToContext() noexcept {}
  virtual void detachFromContext() noexcept {}
};

class IPluginV2IOExt : public IPluginV2Ext {
 public:
  virtual void configurePlugin(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                               int32_t) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t, const PluginTensorDesc*, int32_t,
                                         int32_t) const noexcept = 0;
};

class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  virtual DimsExprs getOutputDimensions(int32_t, const DimsExprs*, int32_t,
                                        IExprBuilder&) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t, const PluginTensorDesc*, int32_t,
                                         int32_t) noexcept = 0;
  virtual void configurePlugin(const DynamicPluginTensorDesc*, int32_t,
                               const DynamicPluginTensorDesc*, int32_t) noexcept {}
  virtual size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                                  int32_t) const noexcept = 0;
  virtual int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const*,
                          void* const*, void*, CUstream_st*) noexcept = 0;
};

class IPluginCreator {
 public:
  virtual int32_t getTensorRTVersion() const noexcept = 0;
  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const PluginFieldCollection* getFieldNames() noexcept = 0;
  virtual IPluginV2* createPlugin(const char*, const PluginFieldCollection*) noexcept = 0;
  virtual IPluginV2* deserializePlugin(const char*, const void*, size_t) noexcept = 0;
  virtual void setPluginNamespace(const char*) noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  virtual ~IPluginCreator() = default;
};

// TensorRT implements this one. Its later slots differ between 8.6.0 and 8.6.1.
class IPluginRegistry {
 public:
  virtual bool registerCreator(IPluginCreator&, const char*) noexcept = 0;
  virtual IPluginCreator* const* getPluginCreatorList(int32_t*) const noexcept = 0;
  virtual IPluginCreator* getPluginCreator(const char*, const char*, const char*) noexcept = 0;

 protected:
  ~IPluginRegistry() = default;
};

}  // namespace nvinfer1

// The ONNX parser implements these. Its later slots differ between the builds of 8.6.
namespace nvonnxparser {

class IParserError {
 public:
  virtual int32_t code() const = 0;
  virtual const char* desc() const = 0;
  virtual const char* file() const = 0;
  virtual int32_t line() const = 0;
  virtual const char* func() const = 0;
  virtual int32_t node() const = 0;

 protected:
  ~IParserError() = default;
};

class IParser {
 public:
  virtual bool parse(const void* model, size_t size, const char* path) = 0;
  virtual void parseFromFile() = 0;
  virtual void supportsModel() = 0;
  virtual void parseWithWeightDescriptors() = 0;
  virtual void supportsOperator() = 0;
  virtual void destroy() = 0;
  virtual int32_t getNbErrors() const = 0;
  virtual const IParserError* getError(int32_t) const = 0;

 protected:
  ~IParser() = default;
};

}  // namespace nvonnxparser

namespace tftrt::trt {

using namespace nvinfer1;
using namespace nvonnxparser;

inline constexpr int32_t kAbiVersion = 8600, kParserVersion = 100;

// TensorRT's objects are a vtable pointer and then pointers to implementations, one for each
// class in their ancestry. A method is a slot in the vtable of one of those.
template <class Object, class Signature>
struct Method;

template <class Object, class Result, class... Params>
struct Method<Object, Result(Params...)> {
  int slot;
  int implementation = 1;

  Result operator()(const Object* object, Params... params) const {
    void* self = reinterpret_cast<void* const*>(object)[implementation];
    return (*static_cast<Result (***)(void*, Params...)>(self))[slot](self, params...);
  }
};

using Expr = const IDimensionExpr*;
inline constexpr Method<IDimensionExpr, bool()> IsConstant{2};
inline constexpr Method<IDimensionExpr, int32_t()> ConstantValue{3};
inline constexpr Method<IExprBuilder, Expr(int32_t)> MakeConstant{2};
inline constexpr Method<IExprBuilder, Expr(DimensionOperation, Expr, Expr)> MakeOperation{3};

inline constexpr Method<IBuilder, void(IGpuAllocator*)> SetBuilderAllocator{8};
inline constexpr Method<IBuilder, IBuilderConfig*()> CreateConfig{9};
inline constexpr Method<IBuilder, INetworkDefinition*(uint32_t)> CreateNetwork{11};
inline constexpr Method<IBuilder, IOptimizationProfile*()> CreateProfile{12};  // It keeps these.
inline constexpr Method<IBuilder, IHostMemory*(INetworkDefinition*, IBuilderConfig*)> BuildPlan{17};

inline constexpr Method<IBuilderConfig, void(IInt8Calibrator*)> SetCalibrator{8};
inline constexpr Method<IBuilderConfig, void(BuilderFlag)> ClearFlag{14};
inline constexpr Method<IBuilderConfig, void(BuilderFlag)> SetFlag{15};
inline constexpr Method<IBuilderConfig, int32_t(const IOptimizationProfile*)> AddProfile{29};
inline constexpr Method<IBuilderConfig, bool(const IOptimizationProfile*)> SetCalibrationProfile{
    35};
inline constexpr Method<IBuilderConfig, bool(uint32_t)> SetTacticSources{42};
inline constexpr Method<IBuilderConfig, uint32_t()> TacticSourcesOfConfig{43};
inline constexpr Method<IBuilderConfig, ITimingCache*(const void*, size_t)> CreateTimingCache{44};
inline constexpr Method<IBuilderConfig, bool(const ITimingCache*, bool)> SetTimingCache{45};
inline constexpr Method<IBuilderConfig, void(MemoryPoolType, size_t)> SetPoolLimit{47};
inline constexpr Method<IBuilderConfig, void(PreviewFeature, bool)> SetPreviewFeature{49};
inline constexpr Method<IBuilderConfig, void(int32_t)> SetOptimizationLevel{51};
inline constexpr Method<IBuilderConfig, void(int32_t)> SetMostAuxStreams{58};
inline constexpr Method<ITimingCache, IHostMemory*()> SerializeTimings{2};
inline constexpr Method<ITimingCache, bool(const ITimingCache*, bool)> CombineTimings{3};

using Bound = OptProfileSelector;
inline constexpr Method<IOptimizationProfile, bool(const char*, Bound, Dims)> BoundShape{2};
inline constexpr Method<IOptimizationProfile, bool(const char*, Bound, const int32_t*, int32_t)>
    BoundValues{4};

inline constexpr Method<ITensor, const char*()> NameOf{3};
inline constexpr Method<ITensor, Dims()> DimsOf{5};
inline constexpr Method<ITensor, DataType()> ElementTypeOf{7};
inline constexpr Method<ITensor, bool()> IsShapeTensor{21};

inline constexpr Method<INetworkDefinition, ILayer*(ITensor*)> AddShuffle{16};
inline constexpr Method<INetworkDefinition, int32_t()> LayerCount{17};
inline constexpr Method<INetworkDefinition, ILayer*(int32_t)> LayerAt{18};
inline constexpr Method<INetworkDefinition, int32_t()> NetworkInputCount{19};
inline constexpr Method<INetworkDefinition, ITensor*(int32_t)> NetworkInputAt{20};
inline constexpr Method<INetworkDefinition, ILayer*(ITensor* const*, int32_t, IPluginV2*)>
    AddPlugin{33};
inline constexpr Method<INetworkDefinition, ILayer*(ITensor*, DataType)> AddCast{68};

inline constexpr Method<ILayer, LayerType()> TypeOfLayer{2};
inline constexpr Method<ILayer, void(const char*)> SetLayerName{3};
inline constexpr Method<ILayer, const char*()> LayerName{4};
inline constexpr Method<ILayer, int32_t()> InputCount{5};
inline constexpr Method<ILayer, ITensor*(int32_t)> InputAt{6};
inline constexpr Method<ILayer, int32_t()> OutputCount{7};
inline constexpr Method<ILayer, ITensor*(int32_t)> OutputAt{8};
inline constexpr Method<ILayer, void(DataType)> SetPrecision{10};
inline constexpr Method<ILayer, void(int32_t, DataType)> SetOutputType{14};

// For shuffle layers only.
inline constexpr Method<ILayer, void(const Permutation&)> SetFirstTranspose{2, 2};
inline constexpr Method<ILayer, const Permutation&()> FirstTranspose{3, 2};
inline constexpr Method<ILayer, Dims()> ReshapeDimensions{5, 2};
inline constexpr Method<ILayer, const Permutation&()> SecondTranspose{7, 2};

inline constexpr Method<IRuntime, ICudaEngine*(const void*, size_t, void*)> DeserializeEngine{2};
inline constexpr Method<IRuntime, void(IGpuAllocator*)> SetAllocator{6};
inline constexpr Method<ICudaEngine, int32_t()> EngineLayerCount{9};
inline constexpr Method<ICudaEngine, IHostMemory*()> SerializeEngine{10};
inline constexpr Method<ICudaEngine, IExecutionContext*()> CreateBareContext{13};
inline constexpr Method<ICudaEngine, size_t()> ScratchBytes{14};
inline constexpr Method<ICudaEngine, uint32_t()> TacticSourcesOfEngine{31};
inline constexpr Method<ICudaEngine, Dims(const char*)> DeclaredShape{34};
inline constexpr Method<ICudaEngine, DataType(const char*)> TypeOfTensor{35};
inline constexpr Method<ICudaEngine, TensorLocation(const char*)> LocationOfTensor{36};
inline constexpr Method<ICudaEngine, bool(const char*)> IsShapeValue{37};
inline constexpr Method<ICudaEngine, int32_t()> TensorCount{45};
inline constexpr Method<ICudaEngine, const char*(int32_t)> TensorNameAt{46};
inline constexpr Method<ICudaEngine, IEngineInspector*()> CreateInspector{33};
inline constexpr Method<IEngineInspector, const char*(int32_t, int32_t)> DescribeLayer{4};

inline constexpr Method<IHostMemory, void*()> BytesOf{2};
inline constexpr Method<IHostMemory, size_t()> SizeOfBytes{3};

inline constexpr Method<IExecutionContext, void(void*)> SetScratch{11};
inline constexpr Method<IExecutionContext, bool(int32_t)> ChooseProfile{13};
inline constexpr Method<IExecutionContext, int32_t()> ChosenProfile{14};
inline constexpr Method<IExecutionContext, bool(const char*, const Dims&)> SetInputShape{29};
inline constexpr Method<IExecutionContext, Dims(const char*)> ShapeOfTensor{30};
inline constexpr Method<IExecutionContext, bool(const char*, void*)> SetAddress{32};
inline constexpr Method<IExecutionContext, int32_t(int32_t, const char**)> InferShapes{35};
inline constexpr Method<IExecutionContext, bool(const char*, IOutputAllocator*)> SetOutputAllocator{
    39};
inline constexpr Method<IExecutionContext, bool(IGpuAllocator*)> SetTemporaryAllocator{42};
inline constexpr Method<IExecutionContext, bool(CUstream_st*)> EnqueueEngine{44};

// Runs the deleting destructor of an object that TensorRT has handed over.
struct Delete {
  void operator()(IParser* parser) const { parser->destroy(); }
  void operator()(void* object) const { (*static_cast<void (***)(void*)>(object))[1](object); }
};

template <class T>
using Owned = std::unique_ptr<T, Delete>;

}  // namespace tftrt::trt
