//! Text as people save and type it.

use narrowcast_ir::{Preset, Recipe};

use crate::support::{mistake, recipe};

#[test]
fn line_ends_marks_and_spacing_do_not_matter() {
    let variants: [fn(&str) -> String; 6] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace(' ', "\t"),
        |text| text.replace(' ', "\u{a0}").replace('\n', "  \n\n"),
        |text| format!("//(x)\n{} // Größe 量化 مقياس 🙂", text.replace(",\n", ", /* a /* é */ b */\n")),
    ];
    for preset in Preset::all() {
        for variant in variants {
            assert_eq!(
                variant(preset.text()).parse::<Recipe>().unwrap(),
                Recipe::parse(preset.text()).unwrap()
            );
        }
    }
}

#[test]
fn the_languages_own_words_take_any_case() {
    let fields = "tile: [1, 2], format: float(exponent = 4, mantissa = 3, specials = nan), rounding: up,
        negative_zero: false, scale: input = select(true, max(amax, tensor.min), format.max), element: x / scale";
    let shouted = Recipe::parse(&format!("RECIPE r {{ {} }}", fields.to_uppercase())).unwrap();
    assert_eq!(shouted, recipe(fields));
}

#[test]
fn a_users_names_keep_their_case() {
    assert!(recipe("format: e4m3, param M = 1, param m = 2").params().eq(["M", "m"]));
    assert_eq!(
        mistake("recipe r { format: e4m3, let Gain = 1, element: gain }").help(),
        Some("did you mean `Gain`?")
    );
}

#[test]
fn preset_names_take_any_case_and_underscores() {
    assert_eq!(" OCP/MXFP8_E4M3\r\n".parse::<Recipe>().unwrap(), Recipe::preset("mxfp8").unwrap());
}
