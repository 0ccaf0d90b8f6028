"""How to compile the libraries and pack the wheel. The flags match cc/cmake/tftrt_ops.cmake."""

load("@tftrt_cuda//:config.bzl", "ARCHS", "NVCC")

# Where compilers find this repository, which may be part of another workspace.
ROOT = Label("//:BUILD").workspace_root or "."

COPTS = [
    "-std=gnu++17",
    "-O3",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-Wno-sign-compare",
    "-Wno-overloaded-virtual",
    "-DTFTRT_WITH_CUDA=%d" % (1 if NVCC else 0),
]

def cuda_objects(srcs, hdrs):
    """Compiles each of `srcs` and returns the object files. A CPU-only build has none."""
    if not NVCC:
        return []
    flags = [
        "-std=c++17 -O3 -DNDEBUG -DTFTRT_WITH_CUDA=1 --expt-relaxed-constexpr",
        "-Xfatbin=-compress-all -Xcompiler=-fPIC,-fvisibility=hidden,-fvisibility-inlines-hidden",
        "-I" + ROOT,
    ]
    flags += ["-gencode=arch=compute_%s,code=sm_%s" % (arch, arch) for arch in ARCHS]
    flags.append("-gencode=arch=compute_%s,code=compute_%s" % (ARCHS[-1], ARCHS[-1]))
    for src in srcs:
        native.genrule(
            name = src + ".compile",
            srcs = [src] + hdrs,
            outs = [src + ".o"],
            cmd = "'%s' %s -c $(location %s) -o $@" % (NVCC, " ".join(flags), src),
            message = "Compiling",
        )
    return [src + ".o" for src in srcs]

def shipped_library(name, linkopts = [], copts = [], **kwargs):
    """A shared library for the wheel. `name` is its path in the package."""
    native.cc_binary(
        name = name,
        copts = COPTS + copts,
        linkopts = linkopts + [
            "-Wl,-soname," + name.rpartition("/")[2],
            "-Wl,-z,nodelete",
            "-Wl,--exclude-libs,libcudart_static.a",
        ],
        linkshared = True,
        **kwargs
    )

def _wheel(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    args = ctx.actions.args().add_all([ctx.file._packer, ctx.file.pyproject, folder.path])
    for target, prefix in ctx.attr.contents.items():
        for file in target.files.to_list():
            args.add_all([file, prefix + file.short_path])
    ctx.actions.run(
        executable = ctx.file._python,
        arguments = [args],
        inputs = ctx.files.contents + ctx.files.metadata + [ctx.file.pyproject],
        tools = [ctx.file._packer, ctx.file._requirements],
        outputs = [folder],
        mnemonic = "PackWheel",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]))]

wheel = rule(
    _wheel,
    doc = "A folder that holds the wheel, whose name comes from pyproject.toml.",
    attrs = {
        "contents": attr.label_keyed_string_dict(doc = "Files, and a prefix for their paths."),
        "metadata": attr.label_list(allow_files = True, doc = "The readme and the licence."),
        "pyproject": attr.label(allow_single_file = True),
        "_packer": attr.label(allow_single_file = True, default = "//python/build:pack_wheel.py"),
        "_python": attr.label(allow_single_file = True, default = "@tftrt_tensorflow//:python"),
        "_requirements": attr.label(allow_single_file = True, default = "//python/build:requirements.py"),
    },
)
