#!/usr/bin/env bash
# Compiles and links the extension for macOS on both processors. Nothing here can run it.
. tools/cross/common.sh

for target in arm64:aarch64:osx-arm64 x86_64:x86_64:osx-64; do
    IFS=: read -r processor zig_name platform <<<"$target"
    fetch_python "$platform"
    cat >"$prefix/cc" <<END
#!/usr/bin/env bash
# Zig links no bundles. CPython loads a shared library just as well.
exec "$(command -v python)" -m ziglang cc -target $zig_name-macos.11.0 "\${@/#-bundle/-shared}"
END
    chmod +x "$prefix/cc"
    build "$platform-$python_version" "$prefix/site" Python_SOABI="cpython-${python_version/./}-darwin" \
        CMAKE_SYSTEM_NAME=Darwin CMAKE_SYSTEM_PROCESSOR="$processor" CMAKE_C_COMPILER="$prefix/cc" \
        Python_INCLUDE_DIR="$prefix/include/python$python_version"
    echo "Linked $(basename "$prefix"/site/pyworkq/_engine.*.so) for $processor"
done
