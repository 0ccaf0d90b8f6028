# The Bazel route: run ./pip_pkg.sh OUT_DIR. CMakeLists.txt makes the same files for pip.
load("//python/build:rules.bzl", "COPTS", "ROOT", "cuda_objects", "shipped_library", "wheel")

package(default_visibility = ["//visibility:public"])

HEADERS = glob([
    "cc/**/*.h",
    "cc/**/*.cuh",
])

PLUGIN_FOLDERS = [
    "cc/core",
    "cc/engine",
    "cc/ops/*",
    "cc/tensorrt",
]

TENSORFLOW_SOURCES = glob([
    "cc/engine/tensorflow/*.cc",
    "cc/tensorflow/*.cc",
])

TFTRT_SOURCES = glob(["cc/tftrt/*.cc"])

XLA_SOURCES = glob(["cc/tensorflow/xla/*.cc"])

TFTRT_DEFINES = [
    "GOOGLE_CUDA=1",
    "GOOGLE_TENSORRT=1",
]

cc_library(
    name = "headers",
    textual_hdrs = HEADERS,
)

# The stand-in for TensorRT's header, which TensorFlow's converter headers include.
STAND_IN = ["-iquote" + ROOT + "/cc/tftrt/include"]

# The ops, their kernels and their plugins, with no TensorFlow.
cc_library(
    name = "plugins",
    srcs = glob([folder + "/*.cc" for folder in PLUGIN_FOLDERS]) + cuda_objects(
        srcs = glob([folder + "/*.cu" for folder in PLUGIN_FOLDERS]),
        hdrs = glob([
            "cc/core/*.*h",
            "cc/ops/*/*.*h",
        ]),
    ),
    copts = COPTS,
    linkstatic = True,
    deps = [
        ":headers",
        "@tftrt_cuda//:runtime",
    ],
    alwayslink = True,
)

shipped_library(
    name = "lib/libtftrt_plugins.so",
    deps = [":plugins"],
)

shipped_library(
    name = "lib/libtftrt_ops.so",
    srcs = TENSORFLOW_SOURCES + [":lib/libtftrt_plugins.so"] + select({
        "@tftrt_tensorflow//:has_tftrt": TFTRT_SOURCES + XLA_SOURCES,
        "//conditions:default": [],
    }),
    copts = STAND_IN + ["-O1"],
    linkopts = ["-Wl,-rpath,$$ORIGIN:$$ORIGIN/../../tensorflow"],
    local_defines = select({
        "@tftrt_tensorflow//:has_tftrt": TFTRT_DEFINES,
        "//conditions:default": [],
    }),
    deps = [
        ":headers",
        "@tftrt_tensorflow//:tensorflow",
    ],
)

SHIMS = {"lib/shim/%s.6.1" % real: real for real in [
    "libnvinfer.so.8",
    "libnvinfer_plugin.so.8",
]}

[shipped_library(
    name = shim,
    srcs = ["cc/tensorrt/shim/empty.cc"],
    linkopts = ["-Wl,--filter=" + real],
) for shim, real in SHIMS.items()]

genrule(
    name = "build_info",
    srcs = ["@tftrt_tensorflow//:build.json"],
    outs = ["lib/build.json"],
    cmd = "cp $< $@",
)

filegroup(
    name = "built_files",
    srcs = SHIMS.keys() + [
        ":lib/build.json",
        ":lib/libtftrt_ops.so",
        ":lib/libtftrt_plugins.so",
    ],
)

filegroup(
    name = "op_authors_files",
    srcs = glob([
        "cc/cmake/*.cmake",
        "cc/cmake/*.py",
        "cc/core/*.cuh",
        "cc/core/*.h",
    ]),
)

filegroup(
    name = "package_files",
    srcs = glob(
        ["tftrt_ops/**"],
        exclude = [
            "**/__pycache__/**",
            "tftrt_ops/include/**",
            "tftrt_ops/lib/**",
        ],
    ),
)

wheel(
    name = "wheel",
    contents = {
        ":built_files": "tftrt_ops/",
        ":op_authors_files": "tftrt_ops/include/",
        ":package_files": "",
    },
    metadata = [
        "LICENSE",
        "README.md",
    ],
    pyproject = "pyproject.toml",
)

# For SUPPORTED_TENSORFLOW_OPS in a TensorFlow Serving build, whose workspace has @org_tensorflow.
# It has not been built there. docs/c-host.md has the steps.
cc_library(
    name = "serving",
    srcs = TENSORFLOW_SOURCES + TFTRT_SOURCES,
    copts = COPTS + STAND_IN,
    linkstatic = True,
    local_defines = TFTRT_DEFINES,
    tags = ["manual"],
    deps = [
        ":plugins",
        "@org_tensorflow//tensorflow/compiler/tf2tensorrt:op_converter_registry",
        "@org_tensorflow//tensorflow/compiler/tf2tensorrt:trt_conversion",
        "@org_tensorflow//tensorflow/compiler/tf2tensorrt:trt_resources",
        "@org_tensorflow//tensorflow/core:core_cpu",
        "@org_tensorflow//tensorflow/core:framework",
        "@org_tensorflow//tensorflow/core:lib",
        "@org_tensorflow//tensorflow/core/common_runtime/device:device_event_mgr",
        "@org_tensorflow//tensorflow/core/grappler:grappler_item",
        "@org_tensorflow//tensorflow/core/grappler/optimizers:meta_optimizer",
        "@org_tensorflow//tensorflow/core/platform:stream_executor",
    ],
    alwayslink = True,
)
