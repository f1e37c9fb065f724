//! Each limit holds exactly, and text far past it is refused. Quadratic work would stall these tests.

use narrowcast_ir::{Recipe, RecipeError};

use crate::support::{mistake, recipe, text_of};

const MAX_BYTES: usize = 1 << 20;

fn with_e4m3(fields: &str) -> String {
    text_of(&format!("format: e4m3, {fields}"))
}

/// Checks that `fields(limit)` is the last size that is accepted.
#[track_caller]
fn assert_limit(fields: impl Fn(usize) -> String, limit: usize, far: usize, message: &str) {
    let largest = Recipe::parse(&with_e4m3(&fields(limit))).unwrap();
    assert_eq!(Recipe::parse(&largest.to_string()).unwrap(), largest);
    for size in [limit + 1, far] {
        let mistake = mistake(&with_e4m3(&fields(size)));
        assert_eq!(mistake.message(), message);
        assert!(mistake.to_string().len() < 1000, "the message quotes too much");
    }
}

#[test]
fn size() {
    let padded = |bytes: usize| format!("{}//{}", with_e4m3(""), "x".repeat(bytes - with_e4m3("").len() - 2));
    assert_eq!(Recipe::parse(&padded(MAX_BYTES)).unwrap(), recipe("format: e4m3"));
    assert!(matches!(Recipe::parse(&padded(MAX_BYTES + 1)), Err(RecipeError::TooLong)));
}

#[test]
fn depth_fits_a_small_stack() {
    let shapes = [
        ("abs(", ")", 63),
        ("-", "", 63),
        ("", " + 1", 63),
        ("1 - (", ")", 63),
        ("(", ")", 128),
        ("-(1 + ", ")", 31),
        ("select(true || true && 1 < 1 + 1 * ", ", 1, 1)", 10),
    ];
    let check = move || {
        for (open, close, limit) in shapes {
            let nested = |depth: usize| format!("element: {}x{}", open.repeat(depth), close.repeat(depth));
            assert_limit(nested, limit, 20_000, "expressions nest at most 64 deep");
        }
    };
    // A quarter of a thread's usual 2 MiB, since frames are larger in a user's unoptimized build.
    std::thread::Builder::new().stack_size(512 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn operations() {
    let sums = |count: usize| {
        let lets: String = (1..count).map(|n| format!("let a{n} = a{} + 1,", n - 1)).collect();
        format!("let a0 = -x, {lets} element: a{}", count - 1)
    };
    assert_limit(sums, 1024, 2000, "a recipe has at most 2048 operations");
}

#[test]
fn names() {
    let aliases =
        |count: usize| (1..count).fold("let a0 = x,".to_owned(), |text, n| text + &format!("let a{n} = a0,"));
    assert_limit(aliases, 2048, 50_000, "a recipe defines at most 2048 names");
    let long = |length: usize| format!("let {} = 1", "a".repeat(length));
    assert_limit(long, 255, 1_000_000, "a name or a number has at most 255 characters");
    assert!("a".repeat(MAX_BYTES).parse::<Recipe>().unwrap_err().to_string().len() < 2000);
}

#[test]
fn tile() {
    let tall = |rows: usize| format!("tile: [{rows}, 1]");
    assert_limit(tall, 1 << 30, usize::MAX, "a tile's side must be between 1 and 1073741824");
}

#[test]
fn a_megabyte_of_built_in_names_is_read_once() {
    let call = format!("element: min({})", "x,".repeat(500_000));
    assert_eq!(mistake(&with_e4m3(&call)).message(), "`min` takes 2 arguments, not 500000");
}

#[test]
fn every_parameter_can_be_set_at_once() {
    let each = |line: fn(usize) -> String| (0..2048).map(line).collect::<String>();
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("many.recipe");
    std::fs::write(&path, with_e4m3(&each(|n| format!("param p{n} = 0,")))).unwrap();
    let set = Recipe::load(&format!("{}({})", path.display(), each(|n| format!("p{n} = {n},")))).unwrap();
    assert_eq!(set, Recipe::parse(&with_e4m3(&each(|n| format!("param p{n} = {n},")))).unwrap());
}
