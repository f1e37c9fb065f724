//! `recipe!`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use narrowcast::{Recipe, recipe};

fn parsed(text: &str) -> Recipe {
    Recipe::parse(text).unwrap()
}

/// The library that Cargo has built last, beside this test. A project of its own would take minutes
/// to build it again.
fn built_library() -> PathBuf {
    let folder = env::current_exe().unwrap().with_file_name("");
    let files = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let libraries = files.filter(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libnarrowcast-") && name.ends_with(".rlib")
    });
    libraries
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap()
}

#[test]
fn mistakes_are_compile_errors_on_their_tokens() {
    let library = built_library();
    let folder = tempfile::tempdir().unwrap();
    let quoted_library =
        regex_lite::Regex::new(r"note: tuple variant defined here(\n.+)*").unwrap();
    for name in ["bindings", "recipes", "warning"] {
        let output = Command::new("rustc")
            .args(["--edition=2024", "--emit=metadata", "--color=never"])
            .arg(format!("--extern=narrowcast={}", library.display()))
            .arg(format!(
                "-Ldependency={}",
                library.parent().unwrap().display()
            ))
            .arg(format!("--out-dir={}", folder.path().display()))
            .arg(format!("tests/recipe_macro/errors/{name}.rs"))
            .output()
            .unwrap();
        assert!(!output.status.success(), "{name}.rs compiles");
        let messages = String::from_utf8(output.stderr).unwrap();
        let messages = messages.split("error: aborting").next().unwrap();
        insta::assert_snapshot!(name, quoted_library.replace_all(messages, ""));
    }
}

#[test]
fn tokens_mean_what_the_same_text_does() {
    let mxfp8 = recipe! {
        recipe my_mxfp8 {
            tile: [1, 32],                  // rows, columns; `*` is the whole extent
            format: e4m3,
            rounding: nearest_even,         // nearest_away, toward_zero, up, down, stochastic
            scale: e8m0 = pow2_ceil(amax / format.max),
        }
    };
    let fields = "tile: [1, 32], format: e4m3, rounding: nearest_even, scale: e8m0 = pow2_ceil(amax / format.max)";
    assert_eq!(mxfp8, parsed(&format!("recipe my_mxfp8 {{ {fields} }}")));

    let int8 = recipe! {
        recipe my_int8 {
            tile: [1, *],
            format: int8,
            param epsilon = 1e-8,
            let m = 127.0 / max(amax, epsilon),
            scale: f32 = 1.0 / m,           // what is stored: value = code * scale
            element: x * m,                 // what is rounded; here `scale` would mean the stored value
        }
    };
    let text = "recipe my_int8 { tile: [1, *], format: int8, param epsilon = 1e-8,
        let m = 127 / max(amax, epsilon), scale: f32 = 1 / m, element: x * m }";
    assert_eq!(int8, parsed(text));

    let cast = recipe! { recipe my_cast { format: float(exponent = 3, mantissa = 2, bias = 3, specials = none) } };
    assert_eq!(cast, parsed("recipe my_cast { format: e3m2 }"));
}

#[test]
fn operators_and_numbers_keep_their_meaning_without_spaces() {
    let recipe = recipe!(recipe r { format:f16,element:select(x<=-1.&&!(x!=2f32)||x>=1_0e-1,x*-2,x--0.5e0) });
    let text = "recipe r { format: f16, element: select(x <= -1 && !(x != 2) || x >= 1, x * -2, x - -0.5) }";
    assert_eq!(recipe, parsed(text));
}

#[test]
fn so_do_inputs_outputs_signs_and_searches() {
    let recipe = recipe! {
        recipe r {
            tile: [1, 16], format: e2m1, input up per element, input weight: f32 per column,
            output sum per element = input + up, x: f32 = rms_norm(sum, 1e-6) * weight,
            rotation: hadamard(+++-+------+-+--), search top = [6, 4], scale: e4m3 = amax / top,
        }
    };
    let text = "recipe r { tile: [1, 16], format: e2m1, input up per element, input weight: f32 per column,
        output sum per element = input + up, x: f32 = rms_norm(sum, 1e-6) * weight,
        rotation: hadamard(+++-+------+-+--), search top = [6, 4], scale: e4m3 = amax / top }";
    assert_eq!(recipe, parsed(text));
}

#[test]
fn so_do_outer_tiles_fields_loops_and_functions() {
    let recipe = recipe! {
        recipe r {
            use ggml::{inverse, weight}, fn both(a) { (tile.min(a), tile.max(a)) },
            tile: [1, 16], tile block: [1, 256], format: uint4, let (low, high) = both(x),
            repeat k in [0, -2..=-1, 1..3] with s = high - low {
                sweep tile { s = s + k * weight(1, s) },
            },
            store d: f16 per block = block.max(s), scale: f32 = inverse(d),
        }
    };
    let text = "recipe r { use ggml::{inverse, weight}, fn both(a) { (tile.min(a), tile.max(a)) },
        tile: [1, 16], tile block: [1, 256], format: uint4, let (low, high) = both(x),
        repeat k in [0, -2..=-1, 1..3] with s = high - low { sweep tile { s = s + k * weight(1, s) } },
        store d: f16 per block = block.max(s), scale: f32 = inverse(d) }";
    assert_eq!(recipe, parsed(text));
}

#[test]
fn doc_comments_are_comments() {
    let recipe = recipe! {
        /// Before, with "quotes".
        recipe r {
            //! Inside.
            /** 块 */ format: e4m3,
            /// After.
        }
    };
    assert_eq!(recipe, parsed("recipe r { format: e4m3 }"));
}

fn bound(epsilon: f32, flag: bool) -> Recipe {
    recipe! {
        recipe r { format: e4m3, param epsilon = 1, param kept = 2, param r#type = false },
        r#type = flag,
        epsilon = [epsilon].into_iter().fold::<f32, _>(-0.0, |sum, next| sum + next),
    }
}

#[test]
fn each_evaluation_binds_its_own_values() {
    for (epsilon, flag) in [
        (0.5, true),
        (0.5, true),
        (0.5, false),
        (0.0, false),
        (-0.0, false),
        (f32::NAN, true),
    ] {
        let text = format!(
            "recipe r {{ format: e4m3, param epsilon = {epsilon:?}, param kept = 2, param type = {flag} }}"
        );
        assert_eq!(bound(epsilon, flag), parsed(&text));
    }
}

#[test]
fn the_same_values_are_not_parsed_again() {
    let plain = || recipe!(recipe r { format: e4m3 });
    let with = |a: f32| recipe!(recipe r { format: e4m3, param a = 1 }, a = a);
    let is_shared = |a: Recipe, b: Recipe| std::ptr::eq(a.name(), b.name());
    assert!(is_shared(plain(), plain()));
    assert!(is_shared(with(2.0), with(2.0)));
    assert!(!is_shared(with(2.0), with(3.0)));
}

#[test]
#[deny(unused_parens)]
fn fragments_from_another_macro_stay_whole() {
    macro_rules! family {
        ($(#[$doc:meta])* $name:ident, $format:ty, $width:literal, $step:expr, $bias:expr, $param:ident = $value:expr) => {
            recipe! {
                $(#[$doc])*
                recipe $name {
                    tile: [1, $width],
                    format: $format,
                    param $param = 1,
                    param whole = 1,
                    scale: float(exponent = 4, mantissa = 3, bias = $bias, specials = none) = $step / $format.max,
                },
                $param = $value * 2.0,
                whole = $value
            }
        };
    }
    let recipe = family!(/** Passed on. */ wide, e5m2, 64, amax + floor, -1, floor = 1.0 + 2.0);
    let text = "recipe wide { tile: [1, 64], format: e5m2, param floor = 6, param whole = 3,
        scale: float(exponent = 4, mantissa = 3, bias = -1, specials = none) = (amax + floor) / e5m2.max }";
    assert_eq!(recipe, parsed(text));
}

#[test]
fn the_callers_names_are_neither_needed_nor_captured() {
    use ::narrowcast as renamed;
    mod narrowcast {
        pub const ONE: f32 = 1.0;
    }
    const SITE: f32 = 2.0;
    fn recipe_warning() -> f32 {
        4.0
    }

    #[expect(deprecated, reason = "a tile of zeros becomes NaN")]
    let recipe = renamed::recipe! {
        recipe r { format: e4m3, param a = 0, element: x / amax },
        a = narrowcast::ONE + SITE + recipe_warning()
    };
    assert_eq!(
        recipe,
        parsed("recipe r { format: e4m3, param a = 7, element: x / amax }")
    );
}
