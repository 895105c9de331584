"""The one extension and its flags. Everything else is in pyproject.toml."""

import os
import sys
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# FASTWRAP_SANITIZE=1 builds with AddressSanitizer, UBSan and Cython's bounds checks.
SANITIZE = os.environ.get("FASTWRAP_SANITIZE") == "1"

# A fused multiply-add rounds once where OpenCV rounds twice, so contraction stays off. No -m flag
# appears here: instruction sets are turned on per function, and chosen at import.
if sys.platform == "win32":
    compile_flags = ["/O2", "/fp:precise"]
else:
    compile_flags = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
if SANITIZE:
    compile_flags += ["-O1", "-g", *sanitizers]

core = Extension(
    "fastwrap._core",
    sources=["fastwrap/_core.pyx", *sorted(glob("fastwrap/_native/kernels/simd/*.c"))],
    depends=sorted(glob("fastwrap/_native/**/*.h", recursive=True)),
    include_dirs=["fastwrap/_native", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    extra_compile_args=compile_flags,
    extra_link_args=sanitizers,
)

setup(
    ext_modules=cythonize(
        [core],
        build_dir="build/sanitize" if SANITIZE else "build/cython",
        compiler_directives={"boundscheck": SANITIZE, "initializedcheck": SANITIZE},
    )
)
