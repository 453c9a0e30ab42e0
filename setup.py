from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

ROOTS = ["src", "server"]

extensions = [
    Extension(
        ".".join(path.relative_to(root).with_suffix("").parts),
        [str(path)],
        include_dirs=[str(path.parent)],
        depends=[str(header) for header in path.parent.glob("*.h")],
        # Deltas of 64-bit values may wrap, and must wrap back when they are decoded.
        extra_compile_args=["-O2", "-g0", "-Wall", "-fwrapv", "-pthread"],
        libraries=["dl", "pthread"],
    )
    for root in ROOTS
    for path in sorted(Path(root).rglob("*.pyx"))
]

setup(
    packages=[*find_packages("src"), *find_packages("server"), "fastcol_web"],
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=ROOTS,
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": {"parallel": 2}},
)
