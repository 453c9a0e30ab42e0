#!/usr/bin/env bash
# Builds a wheel for glibc 2.28, and from it the agent's bundle, in the folder that is named.
set -euo pipefail
source=$(realpath "$(dirname "$0")/../..")
out=$(realpath -m "${1:-$source/dist}")
if ! command -v micromamba >/dev/null; then
    echo "The bundle's Python and compiler come from conda-forge: put micromamba on PATH." >&2
    exit 1
fi
machine=$(uname -m)
subdir=linux-${machine/x86_64/64}
platform=manylinux_2_28_$machine
python=3.11
export PIP_ROOT_USER_ACTION=ignore
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

create() {
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --always-copy \
        --override-channels --channel conda-forge --prefix "$@" >/dev/null
}
tools() { micromamba run --prefix "$work/tools" "$@"; }
pip() { tools python -m pip --quiet --disable-pip-version-check "$@"; }

create "$work/tools" "python=$python" pip patchelf "gcc_$subdir" "sysroot_$subdir=2.28"
pip install auditwheel

# From a copy, so that nothing that another compiler left in the checkout gets in.
mkdir "$work/source"
tar -C "$source" -c --exclude '*.so' --exclude __pycache__ --exclude '*.egg-info' \
    MANIFEST.in README.md pyproject.toml setup.py src server web | tar -C "$work/source" -x
# conda's own flags would write the tools' folder into every module.
# shellcheck disable=SC2016
tools bash -c 'LDSHARED="$CC -shared" LDFLAGS= python -m pip --quiet wheel --no-deps "$@"' - \
    --wheel-dir "$work/built" "$work/source"
tools auditwheel repair --plat "$platform" --only-plat --wheel-dir "$work/wheel" \
    "$work"/built/*.whl 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
wheel=$(echo "$work"/wheel/*.whl)

name=fastcol-agent-$(basename "$wheel" | cut -d- -f2)-$machine
root=$work/$name
create "$work/python" "python=$python"
mkdir -p "$root/bin" "$root/python/bin" "$root/python/lib" "$root/licenses"
cp "$work/python/bin/python$python" "$root/python/bin/python3"
library=$root/python/lib/python$python
cp -r "$work/python/lib/python$python" "$library"
(cd "$library" && rm -rf site-packages config-* ensurepip idlelib lib2to3 pydoc_data test tkinter \
    turtledemo lib-dynload/{_test,_tkinter,_curses,readline,_sqlite3,nis,xx}*)
mapfile -t platforms < <(seq -f "--platform=manylinux_2_%g_$machine" 28 -1 17)
into=(install --no-compile --target "$library/site-packages" --only-binary :all: "${platforms[@]}"
    --platform "manylinux2014_$machine")
pip "${into[@]}" --no-deps "$wheel"
pip "${into[@]}" --upgrade --requirement "$source/deploy/bundle/requirements.txt"
rm -rf "$library"/site-packages/{bin,fastcol_server,fastcol_web}

# Only the libraries that something loads, each with its licence.
ldd "$work/python/bin/python$python" >"$work/needed"
for module in "$library"/lib-dynload/*.so; do
    ldd "$work/python/lib/python$python/lib-dynload/$(basename "$module")" >>"$work/needed"
done
awk -v own="$work/python/" 'index($3, own) == 1 {print $3}' "$work/needed" | sort -u |
    xargs cp -L -t "$root/python/lib"
tools python - "$work/python/conda-meta" "$root/licenses" <<'PYTHON'
import json, pathlib, shutil, sys

for path in pathlib.Path(sys.argv[1]).glob("*.json"):
    package = json.loads(path.read_text())
    texts = pathlib.Path(package["extracted_package_dir"], "info/licenses")
    if texts.is_dir():
        shutil.copytree(texts, pathlib.Path(sys.argv[2], package["name"]))
PYTHON

# Compiled now and never checked against the source's time, since the root may be read-only.
find "$library" -name __pycache__ -prune -exec rm -r {} +
find "$root/python" -type f \( -name '*.so*' -o -name python3 \) -not -path '*.libs/*' \
    -exec "$work/tools/bin/$machine-conda-linux-gnu-strip" --strip-debug {} +
"$root/python/bin/python3" -I -B -m compileall -q -f -s "$root" \
    --invalidation-mode unchecked-hash "$library"
install "$source/deploy/bundle/fastcol" "$root/bin/fastcol"
mkdir "$root/deploy"
cp -r "$source"/deploy/{fastcol.toml,slurm,systemd} "$root/deploy"

mkdir -p "$out"
cp "$wheel" "$out"
tar -C "$work" --owner 0 --group 0 --mode go=rX -czf "$out/$name.tar.gz" "$name"
printf '%s\n' "$out/$(basename "$wheel")" "$out/$name.tar.gz"
