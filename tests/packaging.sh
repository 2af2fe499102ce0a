#!/usr/bin/env bash
# Packages the three library crates, and runs the README's query in a new crate that depends on
# those packages, and then on this repository's last commit by URL. Each time it runs under the
# name `penstock` and under another. With --features, it then checks each feature with only its
# own dependencies, which finds what .ci/features cannot: a missing feature of one of those.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# With one target folder, profile and lock file, the dependencies are built once.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target} CARGO_PROFILE_DEV_DEBUG=false

crates=(penstock-macros penstock-core penstock)
version=$(cargo pkgid penstock | sed 's/.*[#@]//')
# The packages are built below. Cargo's own verification would take the core of an earlier run from
# its cache, since the version is the same.
cargo package --quiet --locked --no-verify "${crates[@]/#/--package=}"

fail() {
    echo "$1" >&2
    exit 1
}

for crate in "${crates[@]}"; do
    package=$work/$crate-$version
    tar -xzmf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$work"
    for file in LICENSE-APACHE LICENSE-MIT README.md; do
        cmp "$file" "$package/$file"
    done
    # A build sees only the files that its features include, and none of the doctests'.
    while IFS=: read -r source included; do
        file=$(realpath -m "$(dirname "$source")/$included")
        [[ $file == "$package"/* && -f $file ]] || fail "$crate lacks $included, which $source includes"
    done < <(grep -rHoP 'include_(str|bytes)!\("\K[^"]+' "$package/src")
done

# Alone, a crate cannot lean on a feature of a dependency that the engine turns on.
for crate in penstock-macros penstock-core; do
    cargo check --quiet --locked --manifest-path "$work/$crate-$version/Cargo.toml"
done

user=$work/user
mkdir -p "$user/src"
cp Cargo.lock rust-toolchain.toml "$user"

# Takes the dependency's name, where it comes from, and any more of the manifest.
run_readme() {
    cat >"$user/Cargo.toml" <<END
[package]
name = "readme-query"
edition = "2024"

[dependencies]
$1 = { package = "penstock", $2 }
serde = { version = "1", features = ["derive"] }
${3:-}
END
    sed -n '/^```rust$/,/^```$/{/^```$/q;/^```/!p}' README.md | sed "s/penstock::/$1::/g" >"$user/src/main.rs"
    output=$(cd "$user" && cargo run --quiet)
    grep -qE '2013-01-01T00:00:00Z +\| EWR +\| United +\| 2 +\| 42 +\| 40 ' <<<"$output" ||
        fail "as $1 from $2, the query printed: $output"
    echo "ok: $1 = { $2 }"
}

patches=$(
    echo "[patch.crates-io]"
    for crate in "${crates[@]}"; do echo "$crate = { path = \"../$crate-$version\" }"; done
)
for name in penstock streams; do
    run_readme "$name" "version = \"$version\"" "$patches"
done
for name in penstock streams; do
    run_readme "$name" "git = \"file://$repository\", rev = \"$(git rev-parse HEAD)\""
done

if [[ ${1:-} == --features ]]; then
    for feature in $(sed -n '/^\[features\]/,/^\[/s/^\([a-z0-9_-]*\) = .*/\1/p' engine/Cargo.toml); do
        cargo clippy --locked -p penstock --no-default-features --features "$feature" -- -D warnings
    done
fi
