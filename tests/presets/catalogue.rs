//! The list of presets, and what every preset file has.

use std::collections::BTreeSet;

use narrowcast::{Preset, Recipe};

use crate::presets::support::in_repository;

/// `library/name` for each file in the folders under `folder`.
pub fn names_under(folder: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for library in in_repository(folder)
        .read_dir()
        .unwrap()
        .map(Result::unwrap)
    {
        for file in library.path().read_dir().unwrap().map(Result::unwrap) {
            let library = library.file_name();
            let path = file.path();
            names.insert(format!(
                "{}/{}",
                library.display(),
                path.file_stem().unwrap().display()
            ));
        }
    }
    names
}

#[test]
fn the_list_has_each_file_of_the_folder_once() {
    let mut listed: Vec<&str> = Preset::all().iter().map(Preset::name).collect();
    listed.sort_unstable();
    assert_eq!(listed, Vec::from_iter(names_under("ir/presets")));
}

#[test]
fn each_preset_is_named_for_its_file_and_has_no_warnings() {
    for preset in Preset::all() {
        let recipe = Recipe::preset(preset.name()).unwrap();
        assert_eq!(recipe.name(), preset.name().replace(['/', '-'], "_"));
        assert_eq!(recipe.warnings(), []);
    }
}

#[test]
fn each_preset_opens_by_saying_where_it_differs() {
    for preset in Preset::all() {
        let summary = preset.summary();
        assert!(preset.text().starts_with("// "), "{}", preset.name());
        let endings = [
            " No known difference.",
            " It follows no library's bytes.",
            " Not run against it.",
        ];
        assert!(
            summary.contains(" Differs ") || endings.iter().any(|end| summary.ends_with(end)),
            "{summary}"
        );
    }
}

#[test]
fn short_names_stand_for_presets() {
    let full_names =
        ["mxfp8", "mxfp6", "MXFP4", "nvfp4"].map(|short| Preset::find(short).unwrap().name());
    assert_eq!(
        full_names,
        [
            "ocp/mxfp8-e4m3",
            "ocp/mxfp6-e2m3",
            "ocp/mxfp4",
            "modelopt/nvfp4"
        ]
    );
    let full_names = ["fp8", "W4A16"].map(|short| Preset::find(short).unwrap().name());
    assert_eq!(
        full_names,
        ["compressed-tensors/fp8-channel", "compressed-tensors/w4a16"]
    );
}
