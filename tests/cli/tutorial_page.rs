//! The tutorial's commands, listings and C program. Its Rust block is a doctest.

use std::fs;

use regex_lite::Regex;

use crate::support::Sandbox;

fn blocks(language: &str) -> Vec<String> {
    let page = include_str!("../../docs/tutorial.md").replace('\r', "");
    let fenced = page.split("```").skip(1).step_by(2);
    let texts = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    let blocks: Vec<String> = texts.map(str::to_owned).collect();
    assert!(!blocks.is_empty(), "the page has no {language} block");
    blocks
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("my_fp8.recipe", &blocks("recipe")[0]);
    sandbox
}

/// Without indentation and the numbers of values, which any change to the compiler shifts.
fn plain_lines(text: &str) -> Vec<String> {
    let value = Regex::new(r"\bv\d+").unwrap();
    text.lines()
        .map(|line| value.replace_all(line.trim(), "v").into_owned())
        .collect()
}

/// The stretches between an excerpt's `...` lines must lie in the listing, in their order.
fn assert_is_excerpt(excerpt: &str, listing: &str) {
    let (shown, lines) = (plain_lines(excerpt), plain_lines(listing));
    let mut rest = &lines[..];
    for stretch in shown.split(|line| line == "...") {
        let start = rest
            .windows(stretch.len())
            .position(|window| window == stretch);
        let start = start.unwrap_or_else(|| panic!("the listing lacks {stretch:#?}"));
        rest = &rest[start + stretch.len()..];
    }
}

#[test]
fn the_commands_print_and_write_what_the_page_shows() {
    let sandbox = sandbox();
    for example in blocks("console") {
        let (command, shown) = example
            .strip_prefix("$ narrowcast ")
            .unwrap()
            .split_once('\n')
            .unwrap();
        let printed = sandbox.exits(0, &command.split(' ').collect::<Vec<_>>());
        assert_eq!(printed.stdout, shown, "{command}");
        assert_eq!(printed.stderr, "", "{command}");
    }
    for kind in ["ir", "loops"] {
        let listing = fs::read_to_string(sandbox.path(&format!("out/my_fp8.{kind}"))).unwrap();
        for excerpt in blocks(kind) {
            assert_is_excerpt(&excerpt, &listing);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_c_program_prints_what_the_page_shows() {
    let sandbox = sandbox();
    sandbox.write("main.c", &blocks("c")[0]);
    let script = format!(
        "narrowcast() {{ \"$0\" \"$@\" >/dev/null; }}\n{}",
        blocks("sh")[0]
    );
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-ec", script.as_str(), env!("CARGO_BIN_EXE_narrowcast")])
        .current_dir(sandbox.path(""));
    let output = shell.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(String::from_utf8(output.stdout).unwrap(), blocks("text")[0]);
}
