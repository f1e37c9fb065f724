//! Imports point one way: the modules of `src` follow the architecture page's order, and no
//! siblings form a cycle.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use regex_lite::{Captures, Regex};
use walkdir::WalkDir;

#[test]
fn each_module_uses_only_those_after_it() {
    let page = include_str!("../../docs/architecture.md").replace('\r', "");
    let list = page
        .split_once("those after it:")
        .unwrap()
        .1
        .split_once('.')
        .unwrap()
        .0;
    let order: Vec<&str> = list.split('`').skip(1).step_by(2).collect();
    let mut ranks: HashMap<&str, usize> = order
        .iter()
        .zip(0..)
        .map(|(&module, rank)| (module, rank))
        .collect();
    let paths = Regex::new(r"\bcrate::(\{[^;]*|\w+)").unwrap();
    let words = Regex::new(r"(^|[{,])\s*(\w+)").unwrap();
    let names = |list| {
        words
            .captures_iter(list)
            .map(|found| found.get(2).unwrap().as_str())
    };

    // What the crate's root exports counts as its module's.
    for export in Regex::new(r"pub use (\w+)::([^;]*)")
        .unwrap()
        .captures_iter(include_str!("../../src/lib.rs"))
    {
        if let Some(&rank) = ranks.get(&export[1]) {
            ranks.extend(names(export.get(2).unwrap().as_str()).map(|name| (name, rank)));
        }
    }
    assert_eq!(ranks["Kernel"], ranks["runtime"]);

    for (path, code) in &read_modules("src") {
        let Some(module) = path
            .first()
            .map(String::as_str)
            .filter(|&module| module != "main")
        else {
            continue;
        };
        for used in paths.captures_iter(code) {
            for name in words.captures_iter(&used[1]) {
                let is_later = ranks
                    .get(&name[2])
                    .is_none_or(|&rank| rank >= ranks[module]);
                assert!(is_later, "{} uses `{}`", path.join("::"), &name[2]);
            }
        }
    }
}

#[test]
fn sibling_modules_form_no_cycle() {
    let cycles = ["src", "ir/src"].map(|root| imports_in_cycles(&read_modules(root)));
    assert!(
        cycles.iter().all(Vec::is_empty),
        "in src, and in ir/src: {cycles:#?}"
    );
}

#[test]
fn the_cycle_check_follows_folders_and_re_exports() {
    let check = |code_of_b: &str| {
        let files = [
            ("", "pub use top::Exported;"),
            ("top", "pub use a::{Inner as Exported}; pub struct Shared;"),
            ("top/a", "pub use self::inner::Inner;"),
            ("top/a/inner", "use crate::top::{Shared, c::{self, C}};"),
            ("top/b", code_of_b),
            ("top/c", "use super::b::B;"),
        ];
        let module = |(path, code): (&str, &str)| (segments(path, "/"), code.to_owned());
        imports_in_cycles(&files.map(module).into())
    };
    assert!(check("use super::Shared; use std::a;").is_empty());
    for code in [
        "use super::a::Inner;",
        "use super::Exported;",
        "fn f(_: crate::Exported) {}",
    ] {
        assert_eq!(
            check(code),
            [
                "top::a uses top::c",
                "top::b uses top::a",
                "top::c uses top::b"
            ],
            "{code}"
        );
    }
}

/// The names that lead from a crate's root to a module.
type ModulePath = Vec<String>;

fn segments(path: &str, separator: &str) -> Vec<String> {
    path.split(separator)
        .filter(|segment| !segment.is_empty())
        .map(str::to_owned)
        .collect()
}

/// The code of each file under a crate's root, without comments and tests.
fn read_modules(root: &str) -> BTreeMap<ModulePath, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    let comments = Regex::new(r"//.*").unwrap();
    let inline_modules = Regex::new(r"(?ms)^(?:pub\S* )?mod (\w+) \{$.*?^\}").unwrap();
    let mut modules = BTreeMap::new();
    for file in WalkDir::new(&root)
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
    {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let mut path = segments(name.to_str().unwrap(), std::path::MAIN_SEPARATOR_STR);
        if file.extension() != Some("rs".as_ref()) || path.iter().any(|part| part == "tests") {
            continue;
        }
        path.pop_if(|last| last == "mod" || last == "lib");
        let text = fs::read_to_string(&file).unwrap().replace('\r', "");
        let code = comments.replace_all(&text, "");
        // An inline module counts as part of its file, which is what `super` means in it.
        let code = inline_modules.replace_all(&code, |module: &Captures| match &module[1] {
            "tests" => String::new(),
            _ => module[0]
                .replace("super::", "self::")
                .replace("self::self::", "super::"),
        });
        modules.insert(path, code.into_owned());
    }
    modules
}

/// A path that a module mentions.
struct Import {
    path: Vec<String>,
    /// The name that a `use` gives it.
    name: Option<String>,
}

fn imports(code: &str) -> Vec<Import> {
    let uses = Regex::new(r"\buse ([^;]*);").unwrap();
    let innermost_list = Regex::new(r"([\w:]+)::\{([^{}]*)\}").unwrap();
    let mut imports = Vec::new();
    for statement in uses.captures_iter(code) {
        // `a::{b, c::{d, e}}` becomes `a::b,a::c::d,a::c::e`.
        let mut tree = statement[1].to_owned();
        while innermost_list.is_match(&tree) {
            let expand = |list: &Captures| {
                let items = list[2]
                    .split(',')
                    .map(str::trim)
                    .filter(|item| !item.is_empty());
                Vec::from_iter(items.map(|item| format!("{}::{item}", &list[1]))).join(",")
            };
            tree = innermost_list.replace_all(&tree, expand).into_owned();
        }
        for item in tree.split(',') {
            let (path, alias) = item.split_once(" as ").unzip();
            let path = segments(path.unwrap_or(item).trim_end_matches("::self"), "::");
            imports.push(Import {
                name: alias.map(str::to_owned).or(path.last().cloned()),
                path,
            });
        }
    }
    let qualified = Regex::new(r"\b(crate|super)(::\w+)+").unwrap();
    let rest = uses.replace_all(code, "");
    imports.extend(qualified.find_iter(&rest).map(|path| Import {
        path: segments(path.as_str(), "::"),
        name: None,
    }));
    imports
}

/// The module that defines what `path` names in `module`. For another crate's item, that is a
/// module which imports it.
fn home(
    imports: &BTreeMap<ModulePath, Vec<Import>>,
    module: &[String],
    path: &[String],
) -> ModulePath {
    let mut module = module.to_vec();
    for (index, segment) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ if imports.contains_key(&child) => module = child,
            _ => {
                // `use name;` and `use self::name;` lead nowhere else.
                let is_source = |import: &&Import| {
                    import.name.as_ref() == Some(segment)
                        && import.path.iter().find(|part| *part != "self") != Some(segment)
                };
                let Some(import) = imports[&module].iter().find(is_source) else {
                    break;
                };
                return home(
                    imports,
                    &module,
                    &[&import.path, &path[index + 1..]].concat(),
                );
            }
        }
    }
    module
}

/// The imports between siblings that lie on a cycle. A folder counts as one module.
fn imports_in_cycles(modules: &BTreeMap<ModulePath, String>) -> Vec<String> {
    let imports = BTreeMap::from_iter(
        modules
            .iter()
            .map(|(module, code)| (module.clone(), imports(code))),
    );
    let mut edges = BTreeSet::new();
    for (module, own) in &imports {
        for home in own
            .iter()
            .map(|import| home(&imports, module, &import.path))
        {
            // The two paths part at a pair of siblings, unless one module is inside the other.
            if let Some(fork) = module.iter().zip(&home).position(|(a, b)| a != b) {
                edges.insert((module[..=fork].join("::"), home[..=fork].join("::")));
            }
        }
    }
    let reaches = |start: &String, goal: &String| {
        let mut seen = BTreeSet::new();
        let mut pending = vec![start];
        while let Some(next) = pending.pop() {
            pending.extend(
                edges
                    .iter()
                    .filter(|(from, to)| from == next && seen.insert(to))
                    .map(|(_, to)| to),
            );
        }
        seen.contains(goal)
    };
    edges
        .iter()
        .filter(|(from, to)| reaches(to, from))
        .map(|(from, to)| format!("{from} uses {to}"))
        .collect()
}
