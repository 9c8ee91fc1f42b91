#!/bin/sh
# Builds and installs rdmalab with the library that `rdmalab exec` needs: bindings/install.sh [FOLDER]
set -eu
folder=${1:-${CARGO_HOME:-$HOME/.cargo}/bin}
root=$(dirname "$0")/..
target=${CARGO_TARGET_DIR:-$root/target}
cargo build --locked --release --workspace --manifest-path "$root/Cargo.toml" --target-dir "$target"
install -D -t "$folder" "$target/release/rdmalab" "$target/release/librdmalab_dropin.so"
echo "Installed rdmalab and librdmalab_dropin.so in $folder"
