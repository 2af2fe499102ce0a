//! Which modules may use which, checked on the sources' text.

use std::fs;

use super::sources::{root, source_files};

/// Each source file's path within `src`, and its code without comments and unit tests.
fn sources(package: &str) -> Vec<(String, String)> {
    let code = |text: &str| {
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        // A module within a file only gathers names, and its `super` is that file.
        let is_skipped = |line: &str| {
            line.trim_start().starts_with("//") || line.starts_with("    pub use super::")
        };
        Vec::from_iter(lines.filter(|line| !is_skipped(line))).join("\n")
    };
    source_files(package).into_iter().map(|(path, text)| (path, code(&text))).collect()
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The names that follow `prefix` in paths, as `a` and `b` do in `crate::{a::X, b}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for (at, _) in code.match_indices(prefix) {
        if code[..at].ends_with(|c: char| c.is_alphanumeric() || "_$:".contains(c)) {
            continue;
        }
        let (rest, mut depth) = (&code[at + prefix.len()..], 0);
        names.push(first_word(rest));
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The names at the crate's root that a file uses, by `crate::` or by enough of `super::`.
fn root_names<'a>(path: &str, code: &'a str) -> Vec<&'a str> {
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    [names_after(code, "crate::"), names_after(code, &"super::".repeat(depth))].concat()
}

#[test]
fn paths_are_found_in_every_spelling() {
    let code =
        "use crate::{a::{X, Y}, b};\nuse super::c;\nsuper::super::d::f(crate::e::Z, $crate::g)";
    assert_eq!(root_names("top/inner.rs", code), ["a", "b", "e", "d"]);
}

#[test]
fn a_module_uses_only_those_declared_above_it() {
    let mut faults = Vec::new();
    for package in ["core", "engine"] {
        let all = sources(package);
        let (_, lib) = all.iter().find(|(path, _)| path == "lib.rs").unwrap();
        let declared =
            lib.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
        let order: Vec<_> = declared.map(first_word).collect();
        // Any other name is one that `exports` puts at the root.
        let place = |name: &str| {
            let find = |name: &str| order.iter().position(|module| *module == name);
            find(name).or(find("exports")).unwrap_or(order.len())
        };
        for (path, code) in all.iter().filter(|(path, _)| path != "lib.rs") {
            let below = root_names(path, code)
                .into_iter()
                .filter(|name| place(name) > place(first_word(path)));
            faults.extend(below.map(|name| format!("{package}/src/{path} uses crate::{name}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[track_caller]
fn assert_unused(
    package: &str,
    applies: impl Fn(&str) -> bool,
    prefix: &str,
    banned: impl Fn(&str) -> bool,
) {
    for (path, code) in sources(package).iter().filter(|(path, _)| applies(path)) {
        let found = names_after(code, prefix).into_iter().find(|name| banned(name));
        assert!(found.is_none(), "{package}/src/{path} uses {prefix}{}", found.unwrap());
    }
}

#[test]
fn core_does_no_io_and_starts_no_thread() {
    assert_unused(
        "core",
        |_| true,
        "std::",
        |name| ["env", "fs", "os", "process", "thread"].contains(&name),
    );
    assert_unused("core", |_| true, "std::io::", |name| name != "Error");
    assert_unused("core", |_| true, "std::net::", |name| !name.starts_with("Ip"));
    let manifest = fs::read_to_string(root().join("core/Cargo.toml")).unwrap();
    assert!(!manifest.contains("tokio") && !manifest.contains("timely"));
}

#[test]
fn only_the_runtime_uses_timely() {
    assert_unused("engine", |path| !path.starts_with("runtime/"), "timely::", |_| true);
}

#[test]
fn connectors_reach_into_neither_core_nor_the_engine() {
    // These turn a connector into a part of a plan.
    let glue = ["connectors/loads.rs", "connectors/provider.rs", "connectors/registry.rs"];
    let applies = |path: &str| path.starts_with("connectors/") && !glue.contains(&path);
    let public =
        ["change", "codec", "connector", "error", "record", "row", "rules", "shape", "time"];
    assert_unused("engine", applies, "penstock_core::", |name| !public.contains(&name));
    assert_unused("engine", applies, "penstock_core::connector::", |name| {
        name == "engine" || name.starts_with("Any")
    });
    assert_unused("engine", applies, "penstock_core::codec::", |name| name != "Key");
    let inner = ["checkpoint", "cluster", "monitor", "runtime", "spill"];
    assert_unused("engine", applies, "crate::", |name| inner.contains(&name));
}

#[test]
fn formats_name_no_connector() {
    let is_format = |path: &str| path.starts_with("format/");
    assert_unused("engine", is_format, "crate::", |name| ["connectors", "storage"].contains(&name));
    let of_planning = ["Ledger", "Planner", "Sink", "Source", "SourceContext", "Split"];
    assert_unused("engine", is_format, "penstock_core::connector::", |name| {
        of_planning.contains(&name)
    });
}

#[test]
fn connectors_name_a_format_only_to_construct_or_to_choose_by_name() {
    let exempt = [
        "connectors/files/builder.rs",
        "connectors/kafka/by_name/columns.rs",
        "connectors/kafka/message.rs",
        "connectors/kafka/mod.rs",
        "connectors/kafka/sink/typed.rs",
        "connectors/kafka/source/typed.rs",
        "connectors/registry.rs",
        // An earlier run may have left files to join in any built-in format.
        "connectors/files/sink/join.rs",
    ];
    let applies = |path: &str| path.starts_with("connectors/") && !exempt.contains(&path);
    // The files of each built-in format are private to `format/`, so the compiler checks those.
    let particular = ["BuiltIn", "Json", "Raw", "Utf8"];
    assert_unused("engine", applies, "crate::format::", |name| particular.contains(&name));
}
