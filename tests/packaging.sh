#!/usr/bin/env bash
# Packages the three library crates, and runs the README's query in a new crate that depends on
# those packages, and then on this repository's last commit by URL. Each time it runs under the
# name `penstock` and under another. It then tries the README's dependency lines as written, and
# its compile error. With --features, it then checks each feature with only its own dependencies,
# which finds what .ci/features cannot: a missing feature of one of those.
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

# Prints the README's first block in a language.
readme_block() {
    sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`\$/q;/^\`\`\`/!p}" README.md
}

# Takes the dependency's name, and the manifest from its dependencies on.
run_with() {
    printf '[package]\nname = "readme-query"\nedition = "2024"\n\n%s\n' "$2" >"$user/Cargo.toml"
    readme_block rust | sed "s/penstock::/$1::/g" >"$user/src/main.rs"
    output=$(cd "$user" && cargo run --quiet)
    grep -qE '2013-01-01T00:00:00Z +\| EWR +\| 40 ' <<<"$output" ||
        fail "with $2, the query printed: $output"
    echo "ok: $(grep -m1 "^$1 = " <<<"$2")"
}

# Takes the dependency's name, where it comes from, and any more of the manifest.
run_readme() {
    run_with "$1" "[dependencies]
$1 = { package = \"penstock\", $2 }
serde = { version = \"1\", features = [\"derive\"] }
${3:-}"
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

# The README has the checkout beside the user's crate, in a folder called `penstock`.
ln -s "$repository" "$work/penstock"
run_with penstock "$(readme_block toml)"

sed -i 's/watermark f.at delay 1d;/event_time f.at;/' "$user/src/main.rs"
errors=$(cd "$user" && cargo build --quiet --color never 2>&1) && fail "the query compiles with no watermark"
while IFS= read -r line; do
    grep -qF -- "$line" <<<"$errors" || fail "the README has '$line', but the compiler said: $errors"
done < <(readme_block text | grep -vx ' *\.\.\.')
echo "ok: the compile error"

if [[ ${1:-} == --features ]]; then
    for feature in $(sed -n '/^\[features\]/,/^\[/s/^\([a-z0-9_-]*\) = .*/\1/p' engine/Cargo.toml); do
        cargo clippy --locked -p penstock --no-default-features --features "$feature" -- -D warnings
    done
fi
