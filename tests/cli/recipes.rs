use narrowcast::{Preset, Recipe};

use crate::support::Sandbox;

#[test]
fn the_list_has_a_row_for_each_preset() {
    let list = Sandbox::new().succeeds(&["recipes"]);
    let names: Vec<_> = list
        .lines()
        .skip(1)
        .filter_map(|row| row.split(' ').next())
        .collect();
    assert_eq!(
        names,
        Preset::all().iter().map(Preset::name).collect::<Vec<_>>()
    );
    let row = list
        .lines()
        .find(|row| row.starts_with("modelopt/nvfp4 "))
        .unwrap();
    assert_eq!(
        row.split_whitespace().skip(1).take(4).collect::<Vec<_>>(),
        ["nvfp4", "e2m1", "[1,", "16]"]
    );
}

#[test]
fn a_preset_prints_as_its_file_and_loads_again() {
    let sandbox = Sandbox::new();
    let text = sandbox.succeeds(&["recipes", "NVFP4"]);
    assert_eq!(text, Preset::find("nvfp4").unwrap().text());
    sandbox.write("copy.recipe", text);
    assert_eq!(
        sandbox.succeeds(&["recipes", "copy.recipe"]),
        format!("{}\n", Recipe::preset("nvfp4").unwrap())
    );
}

#[test]
fn settings_show_in_the_printed_text() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "gain.recipe",
        "recipe gain { format: int8, param gain = 1, element: x * gain }",
    );
    assert!(
        sandbox
            .succeeds(&["recipes", "gain.recipe(gain=3)"])
            .contains("param gain = 3.0,")
    );
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    Sandbox::new().fails(2, &["recipes", "nvpf4"], "did you mean `nvfp4`?");
}
