use narrowcast::Recipe;

use crate::support::Sandbox;
use crate::tensors::{TensorFile, ramp};

#[test]
fn each_recipe_is_used_by_a_command_that_runs() {
    let page = include_str!("../../docs/cookbook.md").replace('\r', "");
    let sandbox = Sandbox::new();
    let file = |names: &[&str]| {
        names.iter().fold(TensorFile::default(), |file, name| {
            file.with(name, &[2, 20, 70], &ramp(2800))
        })
    };
    sandbox.write("in.safetensors", file(&["w"]).bytes());
    sandbox.write("more.safetensors", file(&["up", "skip"]).bytes());
    for block in page.split("```recipe\n").skip(1) {
        let text = block.split_once("```").unwrap().0;
        let name = format!("{}.recipe", Recipe::parse(text).unwrap().name());
        assert!(page.contains(&format!("-r {name}")), "{name}");
        sandbox.write(&name, text);
    }
    let commands: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("narrowcast "))
        .collect();
    assert!(commands.len() > 7);
    for command in commands {
        assert_eq!(
            sandbox
                .exits(0, &command.split(' ').collect::<Vec<_>>())
                .stderr,
            "",
            "{command}"
        );
    }
}
