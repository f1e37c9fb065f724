//! Text as people save and type it.

use narrowcast_ir::{Dtype, Format, Preset, Recipe, RecipeError};

use crate::support::{assert_prints_faithfully, mistake, recipe, run, seen};

#[test]
fn line_ends_marks_and_spacing_do_not_matter() {
    let variants: [fn(&str) -> String; 7] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace(' ', "\t"),
        |text| text.replace(' ', "\u{a0}").replace('\n', "  \n\n"),
        |text| text.replace('\n', " \u{200f}// שלום\n\u{200e}"),
        |text| {
            format!(
                "//(x)\n{} // Größe 量化 مقياس 🙂",
                text.replace(",\n", ", /* a /* é */ b */\n")
            )
        },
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
    assert!(
        recipe("format: e4m3, param M = 1, param m = 2")
            .params()
            .eq(["M", "m"])
    );
    assert_eq!(
        mistake("recipe r { format: e4m3, let Gain = 1, element: gain }").help(),
        Some("did you mean `Gain`?")
    );
}

#[test]
fn preset_names_take_any_case_and_underscores() {
    assert_eq!(
        " OCP/MXFP8_E4M3\r\n".parse::<Recipe>().unwrap(),
        Recipe::preset("mxfp8").unwrap()
    );
}

#[test]
fn formats_take_other_libraries_names_wherever_one_is_written() {
    let fields = |name: &str| {
        format!(
            "format: {name}, scale: {name} = round(amax / {name}.max, {name}), residual: {name} = ulp(x, {name})"
        )
    };
    let names = [
        (
            "e4m3",
            &["E4M3", "e4m3fn", "float8_e4m3fn", "Float8_E4M3FN"][..],
        ),
        ("e5m2", &["float8_e5m2"]),
        ("e4m3fnuz", &["float8_e4m3fnuz"]),
        ("e2m1", &["float4_e2m1fn"]),
        ("e8m0", &["float8_e8m0fnu"]),
        ("bf16", &["BF16", "bfloat16"]),
    ];
    for (own, others) in names {
        others
            .iter()
            .for_each(|other| assert_eq!(recipe(&fields(other)), recipe(&fields(own))));
    }
    assert!(
        "float8_e4m3".parse::<Format>().is_err(),
        "it has infinities, so it is another format"
    );
}

fn from_file(name: &str, bytes: &[u8]) -> Result<Recipe, RecipeError> {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, bytes).unwrap();
    Recipe::load(path.to_str().unwrap())
}

#[test]
fn a_file_reads_as_any_editor_or_shell_saves_it() {
    let text = "\u{feff}// Größe 量化\r\nrecipe r {\r\n\tformat:\tFloat8_E4M3FN,\r\n}\r\n";
    assert_eq!(
        from_file("Saved.RECIPE", text.as_bytes()).unwrap(),
        recipe("format: e4m3")
    );

    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = Vec::from_iter(text.encode_utf16().flat_map(to_bytes));
        assert_eq!(
            from_file("other.recipe", &utf16).unwrap(),
            recipe("format: e4m3")
        );
    }
    let error =
        from_file("other.recipe", b"// Gr\xf6\xdfe\nrecipe r { format: e4m3 }").unwrap_err();
    assert_eq!(
        std::error::Error::source(&error).unwrap().to_string(),
        "it is not UTF-8 text"
    );
}

#[test]
fn a_mistake_is_shown_alike_however_the_text_was_saved() {
    for text in [
        "recipe r { format: e4m4 }\n",
        "// 量化\nrecipe r {\n\tformat: /* é */ e4m4,\n}\n",
        "recipe r {\n",
    ] {
        let shown = |text: &str| mistake(text).to_string();
        for saved in [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\u{feff}{text}"),
        ] {
            assert_eq!(shown(&saved), shown(text), "{saved:?}");
        }
    }
}

/// The message cuts a long line, wherever its characters' bytes fall.
#[test]
fn a_mistake_is_shown_beside_long_comments_in_any_script() {
    for (script, count) in ["é", "量", "🙂", "\t", "e\u{301}", "م"]
        .into_iter()
        .flat_map(|s| (60..160).map(move |n| (s, n)))
    {
        let comment = format!("/* {} */", script.repeat(count));
        for text in [
            format!("recipe r {{ {comment} format: e4m4 {comment} }}"),
            format!("recipe r {{ format: e4m3, element: min({comment} x {comment}) }}"),
            format!(
                "recipe r {{ format: e4m3, {comment} element: min(\n{comment}\n{comment} x) {comment} }}"
            ),
        ] {
            assert!(mistake(&text).to_string().contains('^'), "{text}");
        }
    }
}

#[test]
fn the_words_of_loops_and_functions_may_be_names() {
    let words = "store repeat sweep fn use with in weighted by ties up mantissa row block sum mean count ggml int1 uint1 field_0 for return _";
    for word in words.split(' ') {
        for definition in [
            "let $ = 3",
            "param $ = 3",
            "search $ = [3, 3]",
            "output $ per tensor = 3",
        ] {
            let fields = format!(
                "tile: [1, 2], format: int8, {definition}, element: $ + max($, x), zero_point: $ - $"
            );
            let recipe = recipe(&fields.replace('$', word));
            assert_prints_faithfully(&recipe);
            assert_eq!(run(&recipe, Dtype::F32, &[4.0], &[]).value, 7.0, "{recipe}");
        }
        let fields = "input $ per tensor, x: input * $, format: int8";
        assert_prints_faithfully(&recipe(&fields.replace('$', word)));
    }
    for word in words.split(' ').filter(|word| *word != "_") {
        let fields = "fn f($) { repeat i in 0..2 with a = $ { a = a + $ }, a }, fn g($) { $ },
            repeat i in 0..2 with $ = 1 { $ = f($) }, let seen = g($)";
        assert_eq!(seen(&fields.replace('$', word), &[0.0]), [9.0], "{word}");
    }
}

#[test]
fn loops_and_functions_need_no_spaces_and_no_commas_after_braces() {
    let spaced =
        "format: int8 , tile : [ 1 , 2 ] , tile b : [ 1 , 4 , ] , use ggml :: { inverse , } ,
        fn f ( a , ) { let c = a , ( c , a , ) , } , let ( p , _ , ) = f ( 1 ) ,
        repeat i in [ - 1 ..= 1 , 3 .. 5 , ] with s = 0 , { sweep b { s = s + x , } , } ,
        store d : f16 per b = b . max ( s * x )";
    let tight =
        "format:int8,tile:[1,2],tile b:[1,4],USE GGML::inverse,FN f(a){let c=a,(c,a)}let(p,_)=f(1),
        REPEAT i IN[-1..=1,3..5]WITH s=0{SWEEP b{s=s+x}}STORE d:F16 PER b=b.MAX(s*x)";
    assert_eq!(recipe(spaced), recipe(tight));
}
