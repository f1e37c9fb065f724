//! Each limit holds exactly, and text far past it is refused. Quadratic work would stall these
//! tests.

use narrowcast_ir::internal::CallSite;
use narrowcast_ir::{Expr, Format, Recipe, RecipeError, Tile};

use crate::support::{assert_limit, mistake, on_small_stack, recipe, with_e4m3};

const MAX_BYTES: usize = 1 << 20;

#[test]
fn size() {
    let padded = |bytes: usize| {
        format!(
            "{}//{}",
            with_e4m3(""),
            "x".repeat(bytes - with_e4m3("").len() - 2)
        )
    };
    assert_eq!(
        Recipe::parse(&padded(MAX_BYTES)).unwrap(),
        recipe("format: e4m3")
    );
    assert!(matches!(
        Recipe::parse(&padded(MAX_BYTES + 1)),
        Err(RecipeError::TooLong)
    ));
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
            let nested =
                |depth: usize| format!("element: {}x{}", open.repeat(depth), close.repeat(depth));
            assert_limit(nested, limit, 20_000, "expressions nest at most 64 deep");
        }
    };
    on_small_stack(check);
}

#[test]
fn operations() {
    let sums = |count: usize| {
        let lets: String = (1..count)
            .map(|n| format!("let a{n} = a{} + 1,", n - 1))
            .collect();
        format!("let a0 = -x, {lets} element: a{}", count - 1)
    };
    assert_limit(sums, 1024, 2000, "a recipe has at most 2048 operations");
}

#[test]
fn names() {
    let aliases = |count: usize| {
        (1..count).fold("let a0 = x,".to_owned(), |text, n| {
            text + &format!("let a{n} = a0,")
        })
    };
    assert_limit(aliases, 2048, 50_000, "a recipe defines at most 2048 names");
    let long = |length: usize| format!("let {} = 1", "a".repeat(length));
    assert_limit(
        long,
        255,
        1_000_000,
        "a name or a number has at most 255 characters",
    );
    assert!(
        "a".repeat(MAX_BYTES)
            .parse::<Recipe>()
            .unwrap_err()
            .to_string()
            .len()
            < 2000
    );
}

#[test]
fn tile() {
    let tall = |rows: usize| format!("tile: [{rows}, 1]");
    let message = "a tile's side must be between 1 and 1073741824";
    assert_limit(tall, 1 << 30, usize::MAX, message);
    assert_limit(
        |columns| format!("tile: [1, {columns}]"),
        1 << 30,
        usize::MAX,
        message,
    );
    for side in [0, (1 << 30) + 1, usize::MAX] {
        let built = Recipe::builder("r")
            .format(Format::E4M3)
            .tile(Tile::new(1, side))
            .build();
        assert!(built.unwrap_err().to_string().starts_with(message));
    }
}

#[test]
fn a_megabyte_of_built_in_names_is_read_once() {
    let call = format!("element: min({})", "x,".repeat(500_000));
    assert_eq!(
        mistake(&with_e4m3(&call)).message(),
        "`min` takes 2 arguments, not 500000"
    );
}

#[test]
fn every_parameter_can_be_set_at_once() {
    let each = |line: fn(usize) -> String| (0..2048).map(line).collect::<String>();
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("many.recipe");
    std::fs::write(&path, with_e4m3(&each(|n| format!("param p{n} = 0,")))).unwrap();
    let set = Recipe::load(&format!(
        "{}({})",
        path.display(),
        each(|n| format!("p{n} = {n},"))
    ))
    .unwrap();
    assert_eq!(
        set,
        Recipe::parse(&with_e4m3(&each(|n| format!("param p{n} = {n},")))).unwrap()
    );
}

fn built(element: Expr) -> Result<Recipe, RecipeError> {
    Recipe::builder("r")
        .format(Format::E4M3)
        .element(element)
        .build()
}

#[test]
fn the_builder_has_the_same_depth() {
    type Step = fn(Expr) -> Expr;
    let steps: [(Step, usize); 5] = [
        (Expr::abs, 63),
        (|a| -a, 63),
        (|a| a + 1.0, 63),
        (|a| 1.0 - a, 63),
        (|a| Expr::x().less_than(a).select(1.0, 2.0), 31),
    ];
    for (step, limit) in steps {
        let nested = |depth: usize| built((0..depth).fold(Expr::x(), |inner, _| step(inner)));
        nested(limit).unwrap();
        for depth in [limit + 1, 300_000] {
            assert!(
                nested(depth)
                    .unwrap_err()
                    .to_string()
                    .starts_with("expressions nest at most 64 deep")
            );
        }
    }
    // Signs of a number are no levels, so this is the deepest that the builder can write.
    let number = (0..64).fold(Expr::from(1.0), |inner, _| -inner);
    let sum = (0..63).fold(number, |sum, _| sum + 1.0);
    assert_eq!(
        built(sum).unwrap(),
        recipe(&format!("format: e4m3, element: 1{}", " + 1".repeat(63)))
    );
}

/// Written out, each of these would fill any memory.
#[test]
fn the_builder_has_the_same_size() {
    let squared = |times: usize| (0..times).fold(Expr::x(), |a, _| a.clone() * a);
    let start = Recipe::builder("r").format(Format::E4M3);
    let many = || std::iter::repeat_n(squared(17), 1_000_000);
    let results = [
        built(squared(60)),
        built((0..60).fold(Expr::x(), |a, _| a.clone().max(a))),
        built(Expr::call("min", many())),
        start.clone().search("s", many()).build(),
        many()
            .fold(start, |builder, value| builder.define("a", value))
            .build(),
    ];
    assert!(
        results
            .iter()
            .all(|result| matches!(result, Err(RecipeError::TooLong)))
    );
}

#[test]
fn an_unknown_name_gets_a_short_message() {
    let params: String = (0..2048).map(|n| format!("param p{n} = 0,")).collect();
    let error = recipe(&format!("format: e4m3, {params}"))
        .with_param(&"z".repeat(MAX_BYTES), 1.0)
        .unwrap_err();
    let message = error.to_string();
    assert!(
        message.len() < 1000 && message.ends_with("p63 and 1984 more"),
        "{message}"
    );
}

/// `recipe!` sets parameters at run time, where it has no way to fail.
#[test]
fn a_macros_recipe_leaves_room_for_its_parameters() {
    let name = |n: usize| format!("{n:_>255}");
    let alias = |n: usize| format!("    let {} = {},\n", name(n), name(0));
    let mut fields = format!(
        "    format: e4m3,\n    param p = 0.0,\n    param {} = 0.0,\n",
        name(0)
    );
    let room = |fields: &str| MAX_BYTES - "recipe r {\n}".len() - fields.len();
    fields.extend((1..=room(&fields) / alias(1).len()).map(alias));
    let own_name = "r".repeat(1 + room(&fields));
    let full = Recipe::parse(&format!("recipe {own_name} {{\n{fields}}}")).unwrap();
    assert!(matches!(
        full.with_param("p", -1e15),
        Err(RecipeError::TooLong)
    ));
    assert!(matches!(
        CallSite::check_room(&full, 1),
        Err(RecipeError::TooLong)
    ));
    assert!(CallSite::check_room(&full, 0).is_ok());
}
