workspace(name = "tftrt_ops")

load("//python/build:repositories.bzl", "cuda_repository", "native_rules", "tensorflow_repository")

cuda_repository(name = "tftrt_cuda")

tensorflow_repository(name = "tftrt_tensorflow")

# Bazel would download these two, though it needs only their aliases of its built-in rules.
native_rules(
    name = "rules_cc",
    package = "cc",
    rules = [
        "cc_toolchain",
        "cc_toolchain_suite",
    ],
)

native_rules(
    name = "rules_java",
    package = "java",
    rules = [
        "java_import",
        "java_runtime",
        "java_toolchain",
    ],
)
