//! The rules on which file of the library may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// Each folder of `src/`, and the others that it may import. `docs/architecture.md` has their jobs.
const FOLDERS: [(&str, &str); 13] = [
    ("os", ""),
    ("base", "os"),
    ("cl", "os base"),
    ("source", "os base"),
    ("driver", "os base cl source"),
    ("key", "os base source driver"),
    ("store", "os base"),
    ("crash", "os base store"),
    ("steps", "os base cl source driver key store crash"),
    ("policy", "os base crash"),
    ("worker", "os base cl source driver key store crash steps policy"),
    ("engine", "os base cl source driver key store crash steps policy worker"),
    ("api", "os base cl source driver key store crash steps policy worker engine"),
];

type Name = Vec<String>;

/// One file, without its tests.
#[derive(Default)]
struct Module {
    /// What each `use` brings in, by the name that it gets here.
    uses: BTreeMap<String, Name>,
    /// Whether it re-exports all that the files below it define.
    has_glob: bool,
    defined: BTreeSet<String>,
    /// Every path in its code.
    paths: Vec<Name>,
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut name: Name) {
        let mut bind = |ident: &syn::Ident, here: &syn::Ident| {
            name.extend((ident != "self").then(|| ident.to_string()));
            let here = if here == "self" { name.last().unwrap().clone() } else { here.to_string() };
            self.uses.insert(here, name.clone());
        };
        match tree {
            UseTree::Name(item) => bind(&item.ident, &item.ident),
            UseTree::Rename(item) => bind(&item.ident, &item.rename),
            UseTree::Path(path) => {
                self.add_use(&path.tree, joined(&name, &[path.ident.to_string()]))
            }
            UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_use(tree, name.clone()))
            }
            UseTree::Glob(_) => self.has_glob = true,
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(item) => {
                let before = self.uses.clone();
                self.add_use(&item.tree, Name::new());
                // A re-export is counted where it is used.
                if matches!(item.vis, syn::Visibility::Inherited) {
                    let new = self.uses.iter().filter(|(here, _)| !before.contains_key(*here));
                    self.paths.extend(new.map(|(_, name)| name.clone()));
                }
            }
            Item::Mod(_) => {}
            _ => {
                self.defined.extend(item_name(item).map(ToString::to_string));
                visit::visit_item(self, item);
            }
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        path.segments.iter().for_each(|part| self.visit_path_arguments(&part.arguments));
    }
}

fn item_name(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(syn::ItemConst { ident, .. })
        | Item::Enum(syn::ItemEnum { ident, .. })
        | Item::Static(syn::ItemStatic { ident, .. })
        | Item::Struct(syn::ItemStruct { ident, .. })
        | Item::Trait(syn::ItemTrait { ident, .. })
        | Item::Type(syn::ItemType { ident, .. }) => Some(ident),
        Item::Fn(function) => Some(&function.sig.ident),
        _ => None,
    }
}

/// The files, by their module's name from `crate` on.
struct Library(BTreeMap<Name, Module>);

impl Library {
    fn read() -> Self {
        let mut library = Self(BTreeMap::new());
        library
            .add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"), vec!["crate".into()]);
        library
    }

    fn add(&mut self, file: &Path, name: Name) {
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
        let mut module = Module::default();
        module.visit_file(&syntax);
        for item in &syntax.items {
            let Item::Mod(child @ syn::ItemMod { content: None, .. }) = item else { continue };
            let child = child.ident.to_string();
            let choices = [format!("{child}.rs"), format!("{child}/mod.rs"), "unix/mod.rs".into()];
            let found =
                choices.iter().map(|path| file.with_file_name(path)).find(|path| path.exists());
            if child != "simulation" && !child.ends_with("tests") {
                self.add(&found.unwrap(), joined(&name, &[child]));
            }
        }
        self.0.insert(name, module);
    }

    /// The full name of what `path` means in the module `here`, with re-exports followed.
    fn resolve(&self, here: &[String], path: &[String]) -> Name {
        let ([first, rest @ ..], Some(module)) = (path, self.0.get(here)) else {
            return here.to_vec();
        };
        let child = joined(here, &path[..1]);
        match (first.as_str(), module.uses.get(first)) {
            ("crate", _) => self.resolve(&path[..1], rest),
            ("self", _) => self.resolve(here, rest),
            ("super", _) => self.resolve(&here[..here.len() - 1], rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(used)) if used[0] != *first => self.resolve(here, &joined(used, rest)),
            _ => {
                let is_in_reach =
                    |name: &Name| name == here || (module.has_glob && name.starts_with(here));
                let home = self
                    .0
                    .iter()
                    .find(|(name, file)| is_in_reach(name) && file.defined.contains(first));
                home.map_or_else(|| path.to_vec(), |(name, _)| joined(name, &path[..1]))
            }
        }
    }

    fn names_used_by(&self, module: &Name) -> impl Iterator<Item = Name> {
        self.0[module].paths.iter().map(move |path| self.resolve(module, path))
    }

    /// The other files that define what `module` uses.
    fn imports(&self, module: &Name) -> BTreeSet<Name> {
        let items = self.names_used_by(module).filter(|name| !self.0.contains_key(name));
        let files = items.map(|name| name[..name.len() - 1].to_vec());
        files.filter(|file| file != module && self.0.contains_key(file)).collect()
    }

    /// `module`, and every file that it imports, however indirectly.
    fn reach(&self, module: &Name) -> BTreeSet<Name> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![module.clone()]);
        while let Some(file) = pending.pop() {
            if reached.insert(file.clone()) {
                pending.extend(self.imports(&file));
            }
        }
        reached
    }

    /// The files in a folder of `src/`.
    fn files_in(&self, folder: &str) -> impl Iterator<Item = &Name> {
        self.0.keys().filter(move |name| name.get(1).is_some_and(|own| own == folder))
    }

    /// A way in which `module` itself reaches out of the process's memory.
    fn effect(&self, module: &Name) -> Option<String> {
        const EFFECTS: &str = "std::env std::fs std::net std::process std::thread std::time::Instant \
            std::time::SystemTime cl3::load_library libc:: rustix:: tempfile:: crate::os::system";
        let mut names = self.names_used_by(module).map(|name| name.join("::"));
        names.find(|name| EFFECTS.split(' ').any(|effect| name.starts_with(effect)))
    }
}

fn joined(front: &[String], back: &[String]) -> Name {
    [front, back].concat()
}

#[test]
fn no_files_import_each_other_even_by_way_of_others() {
    let library = Library::read();
    let mut imports: BTreeMap<_, _> =
        library.0.keys().map(|name| (name, library.imports(name))).collect();
    assert!(imports.values().flatten().count() > 300, "the imports were not understood");
    while let Some(&end) = imports.keys().find(|name| {
        imports[**name].iter().all(|used| !imports.contains_key(used))
            || imports.values().all(|used| !used.contains(**name))
    }) {
        imports.remove(end);
    }
    assert!(imports.is_empty(), "these are part of a cycle: {:?}", imports.keys());
}

#[test]
fn each_folder_imports_only_what_the_table_allows() {
    let library = Library::read();
    for (file, _) in library.0.iter().filter(|(file, _)| file.len() > 1) {
        let allowed = FOLDERS.iter().find(|(folder, _)| *folder == file[1]);
        let (folder, allowed) = allowed.unwrap_or_else(|| panic!("{file:?} is in no known folder"));
        for used in library.imports(file) {
            let is_allowed = used[1] == *folder || allowed.split(' ').any(|own| own == used[1]);
            assert!(is_allowed, "{} imports {}", file.join("::"), used.join("::"));
        }
    }
}

#[test]
fn an_import_is_followed_through_every_re_export() {
    let library = Library::read();
    let name = |text: &str| text.split("::").map(str::to_owned).collect::<Name>();
    // The file names `crate::Device`, which `lib.rs` has from `cl/mod.rs`.
    assert!(library.imports(&name("crate::driver::loaded")).contains(&name("crate::cl::device")));
}

#[test]
fn the_policy_reaches_nothing_that_does_io() {
    let library = Library::read();
    let effect_of = |file: &Name| {
        let mut reached = library.reach(file).into_iter();
        reached.find_map(|used| Some((library.effect(&used)?, used)))
    };
    assert!(library.files_in("steps").any(|file| effect_of(file).is_some()));
    assert!(library.files_in("policy").count() > 10);
    for file in library.files_in("policy") {
        assert_eq!(effect_of(file), None, "{file:?}");
    }
}

#[test]
fn the_policy_names_no_vendor() {
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/policy")).unwrap() {
        let path = file.unwrap().path();
        let text = if path.is_file() { fs::read_to_string(&path).unwrap() } else { continue };
        for vendor in ["AMD", "Intel", "Mesa", "NVIDIA", "PoCL", "PTX", "rusticl"] {
            assert!(!text.contains(vendor), "{} names {vendor}", path.display());
        }
    }
}
