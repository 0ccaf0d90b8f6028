"""Describes this machine's CUDA and TensorFlow to Bazel. Nothing is downloaded."""

_PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'

def _run(ctx, *command):
    result = ctx.execute(command)
    if result.return_code:
        fail("%s failed: %s" % (command[0], result.stderr))
    return result

def _python(ctx):
    return ctx.os.environ.get("PYTHON_BIN_PATH") or ctx.which("python3")

def _static_runtime(ctx, nvcc):
    # A dry run lists the folders that nvcc links from. PyPI's says lib64 where it has lib.
    for word in _run(ctx, nvcc, "--dryrun", "any.o").stderr.replace('"', " ").split(" "):
        for folder in [word[2:], word[2:].removesuffix("64")] if word.startswith("-L") else []:
            if ctx.path(folder + "/libcudart_static.a").exists:
                return folder + "/libcudart_static.a"
    fail("%s has no libcudart_static.a" % nvcc)

def _cuda_repository(ctx):
    cuda = json.decode(_run(ctx, _python(ctx), ctx.path(ctx.attr._cuda_config)).stdout)
    archs, nvcc = cuda["archs"], cuda["nvcc"]
    if nvcc:
        version = _run(ctx, nvcc, "--version").stdout.rpartition(", V")[2].partition("\n")[0]
        ctx.symlink(_static_runtime(ctx, nvcc), "libcudart_static.a")
    else:
        print("This build is CPU-only: no GPU kernels and no engines.")
        version = ""
    ctx.file("cuda.json", json.encode({"cuda": version, "cuda_archs": archs}))
    ctx.file("config.bzl", "NVCC = %r\nARCHS = %r\n" % (nvcc, archs.split(",")))
    ctx.file("BUILD", _PUBLIC + """
cc_library(name = "runtime", srcs = glob(["*.a"]), linkopts = ["-ldl", "-lrt", "-pthread"])
""")

cuda_repository = repository_rule(
    _cuda_repository,
    doc = "The nvcc and the architectures that cuda_config.py chooses.",
    attrs = {"_cuda_config": attr.label(default = "//:cc/cmake/cuda_config.py")},
    environ = ["CUDACXX", "CUDA_HOME", "PATH", "PYTHON_BIN_PATH", "TFTRT_OPS_CUDA_ARCHS"],
    local = True,
)

_TENSORFLOW_BUILD = _PUBLIC + """
exports_files(["build.json", "python"])

# A condition that always holds, or one that never does.
alias(name = "has_tftrt", actual = "@platforms//os:{os}")

cc_library(
    name = "tensorflow",
    srcs = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"]),
    defines = {defines},
    includes = ["include", "include/third_party/gpus/cuda/include"],
)
"""

def _tensorflow_repository(ctx):
    python = _python(ctx)
    tf = json.decode(_run(ctx, python, ctx.path(ctx.attr._tf_config)).stdout)
    ctx.symlink(tf["include"], "include")
    for library in ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]:
        ctx.symlink(tf["lib"] + "/" + library, library)
    facts = json.decode(ctx.read(ctx.attr._cuda))
    ctx.file("build.json", json.encode(dict(facts, tensorflow = tf["version"], tftrt = tf["tftrt"])))
    ctx.file("python", "#!/bin/sh\nexec '%s' \"$@\"\n" % python)
    ctx.file("BUILD", _TENSORFLOW_BUILD.format(
        defines = tf["defines"],
        os = "linux" if tf["tftrt"] else "none",
    ))

tensorflow_repository = repository_rule(
    _tensorflow_repository,
    doc = "The TensorFlow of the Python in PYTHON_BIN_PATH, or else of the python3 on PATH.",
    attrs = {
        "_cuda": attr.label(default = "@tftrt_cuda//:cuda.json"),
        "_tf_config": attr.label(default = "//python/build:tf_config.py"),
    },
    environ = ["PATH", "PYTHON_BIN_PATH"],
    local = True,
)

def _native_rules(ctx):
    aliases = ["def %s(**kwargs):\n    native.%s(**kwargs)\n" % (r, r) for r in ctx.attr.rules]
    ctx.file(ctx.attr.package + "/defs.bzl", "\n".join(aliases))
    ctx.file(ctx.attr.package + "/BUILD")

native_rules = repository_rule(
    _native_rules,
    doc = "A repository whose PACKAGE/defs.bzl forwards to built-in rules.",
    attrs = {"package": attr.string(), "rules": attr.string_list()},
)
