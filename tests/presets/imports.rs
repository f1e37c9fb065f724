//! The modules of `src` import each other in the order that the architecture page gives.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use regex_lite::Regex;
use walkdir::WalkDir;

#[test]
fn each_module_uses_only_those_after_it() {
    let page = include_str!("../../docs/architecture.md").replace('\r', "");
    let list = page.split_once("those after it:").unwrap().1.split_once('.').unwrap().0;
    let order: Vec<&str> = list.split('`').skip(1).step_by(2).collect();
    let mut ranks: HashMap<&str, usize> =
        order.iter().zip(0..).map(|(&module, rank)| (module, rank)).collect();
    let (paths, words) =
        (Regex::new(r"\bcrate::(\{[^;]*|\w+)").unwrap(), Regex::new(r"(^|[{,])\s*(\w+)").unwrap());
    let names = |list| words.captures_iter(list).map(|found| found.get(2).unwrap().as_str());

    // What the crate's root exports counts as its module's.
    for export in
        Regex::new(r"pub use (\w+)::([^;]*)").unwrap().captures_iter(include_str!("../../src/lib.rs"))
    {
        if let Some(&rank) = ranks.get(&export[1]) {
            ranks.extend(names(export.get(2).unwrap().as_str()).map(|name| (name, rank)));
        }
    }
    assert_eq!(ranks["Kernel"], ranks["runtime"]);

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let sources = files.filter(|file| file.extension() == Some("rs".as_ref()));
    let sources: Vec<_> = sources.map(|file| (fs::read_to_string(&file).unwrap(), file)).collect();
    let comments = Regex::new(r"//.*").unwrap();
    for (text, file) in &sources {
        let module = Path::new(file.strip_prefix(&root).unwrap().iter().next().unwrap()).with_extension("");
        let module = module.to_str().unwrap();
        if matches!(module, "lib" | "main") || file.iter().any(|part| part == "tests" || part == "tests.rs") {
            continue;
        }
        let code = comments.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "");
        for path in paths.captures_iter(&code) {
            for name in words.captures_iter(&path[1]) {
                let is_later = ranks.get(&name[2]).is_none_or(|&rank| rank >= ranks[module]);
                assert!(is_later, "{} uses `{}`", file.display(), &name[2]);
            }
        }
    }
}
