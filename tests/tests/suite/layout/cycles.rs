//! No files may use each other in a circle. A file uses the files that define what it names, so a
//! name is followed through any `mod.rs` that only passes it on.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit::{self, Visit};

use super::sources::source_files;

/// The names from the crate's root to a module, or the segments of a path.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    /// The path that each name was imported by.
    imports: BTreeMap<String, Names>,
    /// The paths in its own code.
    used: Vec<Names>,
}

impl Module {
    fn import(&mut self, mut path: Names, tree: &syn::UseTree, is_used: bool) {
        let (last, alias) = match tree {
            syn::UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.import(path, &inner.tree, is_used);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(path.clone(), tree, is_used));
            }
            syn::UseTree::Glob(_) => return self.used.extend(is_used.then_some(path)),
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        self.used.extend(is_used.then(|| path.clone()));
        self.imports.insert(alias.or_else(|| path.last().cloned()).unwrap(), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        // Even a private import of a folder's own file may be there only for the files below it.
        let passes_on =
            self.file.ends_with("mod.rs") || !matches!(item.vis, syn::Visibility::Inherited);
        self.import(Names::new(), &item.tree, !passes_on);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A module within a file holds tests, or gathers that file's names.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    /// `pub(super)` names a module without using it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

struct Crate(BTreeMap<Names, Module>);

impl Crate {
    fn of(files: Vec<(String, String)>) -> Self {
        let parse = |(file, text): (String, String)| {
            let names = file.trim_end_matches(".rs").split('/');
            let names = names.filter(|name| !["mod", "lib"].contains(name)).map(String::from);
            let names = names.collect();
            let mut module = Module { file, ..Module::default() };
            module.visit_file(&syn::parse_file(&text).unwrap());
            (names, module)
        };
        Self(files.into_iter().map(parse).collect())
    }

    /// The module that defines what `path` names in the module `at`. For a path that leads out of
    /// the crate, that is the last module on its way.
    fn definer(&self, mut at: Names, path: &[String]) -> Names {
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            // A function can have the name of the module that it is passed on from.
            let import = self.0[&at].imports.get(name);
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ => match import.filter(|import| import[0] != *name) {
                    Some(import) => {
                        return self.definer(at, &[import, &path[index + 1..]].concat());
                    }
                    None => break,
                },
            }
        }
        at
    }

    /// The files that each file uses.
    fn uses(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut uses = BTreeMap::new();
        for (at, module) in &self.0 {
            // A lone name that is not imported is a variable, even if a module has that name too.
            let paths = module.used.iter();
            let paths =
                paths.filter(|path| path.len() > 1 || module.imports.contains_key(&path[0]));
            let files = paths.map(|path| &*self.0[&self.definer(at.clone(), path)].file);
            uses.insert(&*module.file, files.filter(|file| *file != module.file).collect());
        }
        uses
    }

    /// The shortest circle through each file that is in one, as `a -> b -> a`.
    fn cycles(&self) -> BTreeSet<String> {
        let uses = self.uses();
        let through = |start: &str| {
            let (mut ways, mut seen) = (vec![vec![start]], BTreeSet::new());
            while !ways.is_empty() {
                let way = ways.remove(0);
                for &next in uses[way[way.len() - 1]].iter().filter(|next| seen.insert(**next)) {
                    if next == start {
                        let least = (0..way.len()).min_by_key(|at| way[*at]).unwrap();
                        return Some([&way[least..], &way[..=least]].concat().join(" -> "));
                    }
                    ways.push([&way[..], &[next]].concat());
                }
            }
            None
        };
        uses.keys().filter_map(|file| through(file)).collect()
    }
}

#[test]
fn a_circle_is_found_through_a_folder_that_passes_names_on() {
    let cycles = |b: &str| {
        let files = [
            ("lib.rs", "mod top;"),
            ("top/mod.rs", "mod a; mod b; pub use a::A; use b::B; struct Own(A);"),
            ("top/a.rs", "use super::{B as Other}; pub(super) struct A(Other);"),
            ("top/b.rs", b),
        ];
        let files = files.map(|(file, text)| (file.to_owned(), text.to_owned()));
        Vec::from_iter(Crate::of(files.into()).cycles())
    };
    assert_eq!(cycles("pub struct B;"), [""; 0]);
    assert_eq!(cycles("pub struct B(crate::top::A);"), ["top/a.rs -> top/b.rs -> top/a.rs"]);
    let through_the_folder = "top/a.rs -> top/b.rs -> top/mod.rs -> top/a.rs";
    assert_eq!(cycles("use super::Own; pub struct B;"), [through_the_folder]);
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let of = |package| Crate::of(source_files(package)).cycles();
    let cycles = ["macros", "core", "engine"].map(|package| (package, of(package)));
    assert!(cycles.iter().all(|(_, cycles)| cycles.is_empty()), "{cycles:#?}");
}
