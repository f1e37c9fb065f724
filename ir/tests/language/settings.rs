//! Parameters, and the ways to name a recipe in one string.

use std::error::Error;
use std::path::Path;

use narrowcast_ir::{Recipe, RecipeError};

use crate::support::{recipe, text_of};

fn fields(epsilon: &str, exact: bool) -> String {
    format!(
        "format: e4m3, param epsilon = {epsilon}, param twice = 2 * epsilon, param exact = {exact}"
    )
}

fn saved(name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, contents).unwrap();
    path.display().to_string()
}

#[test]
fn with_param_replaces_one_default() {
    let base = recipe(&fields("0", false));
    assert_eq!(
        base.with_param("exact", true).unwrap(),
        recipe(&fields("0", true))
    );
    for (value, text) in [
        (-0.0, "-0"),
        (1e-45, "1e-45"),
        (f32::NEG_INFINITY, "-inf"),
        (f32::NAN, "nan"),
    ] {
        assert_eq!(
            base.with_param("epsilon", value).unwrap(),
            recipe(&fields(text, false))
        );
        assert_ne!(base.with_param("epsilon", value).unwrap(), base);
    }
}

#[test]
fn with_param_checks_the_name_and_the_type() {
    let base = recipe(&fields("0", false));
    let errors = [
        base.with_param("exakt", true),
        base.with_param("exact", 1.0),
        base.with_param("twice", true),
    ];
    let expected = [
        "unknown parameter `exakt`: did you mean `exact`?",
        "the parameter `exact` takes `true` or `false`",
        "the parameter `twice` takes a number",
    ];
    assert_eq!(errors.map(|error| error.unwrap_err().to_string()), expected);
}

#[test]
fn a_preset_takes_settings() {
    let name = "transformer-engine/fp8-current";
    let base = Recipe::preset(name).unwrap();
    let expected = base
        .with_param("epsilon", 1e-6)
        .unwrap()
        .with_param("pow2", true)
        .unwrap();
    for settings in [
        "(epsilon=1e-6,pow2=true)",
        " ( POW2 = True, Epsilon = 1e-06, ) ",
    ] {
        assert_eq!(
            Recipe::load(&format!("{name}{settings}")).unwrap(),
            expected
        );
    }
    assert_eq!(Recipe::load(&format!("{name}()")).unwrap(), base);
}

#[test]
fn a_file_takes_settings_whatever_its_name() {
    for name in [
        "plain.recipe",
        "copy (1) {é}.RECIPE",
        "a.recipe.recipe",
        "a.txt",
        "a.recipe.txt",
    ] {
        let path = saved(name, text_of(&fields("0", false)));
        assert_eq!(Recipe::load(&path).unwrap(), recipe(&fields("0", false)));
        let set = Recipe::load(&format!("{path}(epsilon = pow2(-20), exact = true)")).unwrap();
        assert_eq!(set, recipe(&fields("pow2(-20)", true)));
    }
}

#[test]
fn only_load_reads_files() {
    for name in ["only.recipe", "only.txt"] {
        let path = saved(name, text_of("format: e4m3"));
        assert_eq!(Recipe::load(&path).unwrap(), recipe("format: e4m3"));
        assert!(path.parse::<Recipe>().is_err());
    }
}

#[test]
fn text_that_mentions_a_file_is_text() {
    for comment in ["// after a.recipe", "// after a.recipe (mine)"] {
        assert_eq!(
            Recipe::load(&format!("{} {comment}", text_of("format: e4m3"))).unwrap(),
            recipe("format: e4m3")
        );
    }
}

#[test]
fn a_mistake_in_a_file_names_the_file_and_the_line() {
    let path = saved(
        "wrong.recipe",
        "\u{feff}recipe r {\r\n    format: e4m4,\r\n}\r\n",
    );
    assert!(
        Recipe::load(&path)
            .unwrap_err()
            .to_string()
            .contains(&format!("{path}:2:13"))
    );
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let missing = Recipe::load("no/such.recipe").unwrap_err();
    assert_eq!(
        missing.to_string(),
        "cannot read the recipe file no/such.recipe"
    );
    assert!(matches!(
        Recipe::load("./nope(epsilon = 1)"),
        Err(RecipeError::Read { .. })
    ));
    let utf16 = Recipe::load(&saved("utf16.recipe", b"\xff\xfer\0e")).unwrap_err();
    assert_eq!(
        utf16.source().unwrap().to_string(),
        "it is not UTF-16LE text"
    );
    assert!(matches!(
        Recipe::load(&saved("long.recipe", "é".repeat(1 << 20))),
        Err(RecipeError::TooLong)
    ));
}
