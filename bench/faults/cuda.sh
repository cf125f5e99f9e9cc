# shellcheck shell=sh
# Shell functions for cuda.toml. The machine has NVIDIA's wheels in $SITE, and a toolkit and cuDNN of its own.

# Prints every copy of the files whose names match a pattern.
copies() {
    find "$SITE/nvidia" /usr/local/cuda/ /usr/lib/*-linux-gnu/ -name "$1" ! -path '*/stubs/*' | grep .
}

# Prints the machine's own copy of a library.
system_copy() {
    copies "$1" | grep -v "^$SITE" | head -n 1
}

# Compiles ripple.cu into the extension module $1. The other arguments go to nvcc.
ripple() {
    module=$1 && shift
    mkdir -p "$(dirname "$module")"
    nvcc -shared -Xcompiler -fPIC -I"$INCLUDE" "$FILES/ripple.cu" -o "$module" "$@"
}
