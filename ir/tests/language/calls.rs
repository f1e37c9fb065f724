//! The functions that a recipe defines, or takes from a library.

use narrowcast_ir::Recipe;

use crate::support::{
    assert_prints_faithfully, messages, mistake, recipe, seen, snapshot, with_e4m3,
};

#[test]
fn a_function_has_names_of_its_own() {
    let fields =
        "let a = 100, fn f(a, b) { let c = a - b, c * x }, let c = f(5, 2), let seen = a + f(c, a)";
    assert_eq!(seen(fields, &[2.0]), [-88.0]);
}

#[test]
fn results_may_be_several_or_conditions() {
    let fields = "fn split(v) { (floor(v), v - floor(v), v < 0) },
        let (_, part, is_negative) = split(x), let (whole, _, _) = split(x),
        let seen = select(is_negative, part, whole)";
    assert_eq!(seen(fields, &[2.5, -2.25]), [2.0, 0.75]);
    assert_eq!(
        seen("fn f(a) { (a + 1) * max(a, 2) }, let (seen) = f(x)", &[3.0]),
        [12.0]
    );
}

#[test]
fn an_argument_may_be_a_scope() {
    let fields = "tile: [1, 2], tile block: [1, 4],
        fn total(group) { group.sum }, fn share(part, whole) { total(part) / total(whole) },
        let seen = share(tile, block) + 10 * share(block, tensor)";
    assert_eq!(
        seen(fields, &[1.0, 0.0, 1.0, 2.0, 4.0]),
        [5.25, 5.25, 5.75, 5.75, 6.0]
    );
}

#[test]
fn each_call_runs_its_own_loops() {
    let fields = "fn power(base, n) { repeat _ in 0..n with p = 1 { p = p * base }, p },
        repeat i in 1..=2 with seen = power(x, 3) { seen = seen + power(i + 1, 2) }";
    assert_eq!(seen(fields, &[2.0, 3.0]), [21.0, 40.0]);
}

#[test]
fn a_parameter_may_share_its_name_with_a_format() {
    assert_eq!(
        seen(
            "fn f(int4) { int4 + int4.max + INT4.max }, let seen = f(1)",
            &[0.0]
        ),
        [15.0]
    );
}

#[test]
fn one_name_in_parentheses_is_a_plain_let() {
    assert_eq!(seen("let (_) = 2, let seen = _", &[0.0]), [2.0]);
    assert_eq!(
        mistake(&with_e4m3("let (_) = 1, let (_) = 2")).message(),
        "`_` is defined twice"
    );
}

#[test]
fn use_stands_for_the_functions_and_those_that_they_call() {
    let written = "format: int8, fn wrapped(v) { mantissa(v + 12582912) - 4194304 },
        fn nearest(v) { select(is_nan(v), 0, wrapped(v)) }";
    for uses in [
        "use ggml::nearest",
        "use ggml::{nearest, wrapped, nearest}",
        "use ggml::wrapped, use ggml::nearest, use ggml::wrapped",
    ] {
        assert_eq!(recipe(&format!("format: int8, {uses}")), recipe(written));
    }
}

#[test]
fn canonical_text_indents_blocks() {
    let recipe = recipe(
        "format:int8,tile:[1,2],tile b:[1,4],fn f(g){repeat i in[0..2]with a=0,c=1{sweep g{a=a+x*i}}(a,c)}
        let(p,_)=f(b),store d:f16 per b=p+b.mean(tile.amax)",
    );
    let expected = "recipe r {
    format: int8,
    tile: [1, 2],
    tile b: [1, 4],
    fn f(g) {
        repeat i in 0.0..2.0 with a = 0.0, c = 1.0 {
            sweep g {
                a = a + x * i,
            },
        },
        (a, c)
    },
    let (p, _) = f(b),
    store d: f16 per b = p + b.mean(amax),
}";
    assert_eq!(recipe.to_string(), expected);
    assert_prints_faithfully(&recipe);
}

#[test]
fn what_goes_wrong_in_a_library_points_at_the_call() {
    let text = with_e4m3(
        "tile: [1, 2], tile b: [1, 4], use ggml::under_peak, let (d, _, _) = under_peak(b, amax, 0), scale: f32 = d",
    );
    let warnings = Recipe::parse(&text).unwrap().warnings();
    assert_eq!(&text[warnings[0].span()], "under_peak(b, amax, 0)");

    for call in [
        "under_peak(1, amax, 8)",
        "under_peak(tile, amax, 8)",
        "under_peak(tile, x, true)",
    ] {
        let text = with_e4m3(&format!(
            "tile: [1, 2], use ggml::under_peak, let (d, _, _) = {call}"
        ));
        assert_eq!(&text[mistake(&text).span()], call);
    }
}

#[test]
fn mistakes_in_definitions() {
    snapshot!(messages(&[
        "fn f { 1 }",
        "fn f(a: f32) { a }",
        "fn f(a) -> f32 { a }",
        "fn f(x) { x }",
        "fn f(a, a) { a }",
        "fn max(a) { a }",
        "fn let(a) { a }",
        "fn f(a) { a }, fn f(b) { b }",
        "fn f(a) { let b = a }",
        "fn f(a) { let b = a, }",
        "fn f(a) { return a }",
        "fn f(a) { a = a + 1, a }",
        "fn f(a) { b = a + 1, b }",
        "fn f(a) { a, a }",
        "fn f(a) { f(a) }",
        "fn f(a) { g(a) }, fn g(a) { f(a) }",
        "param n = 1, fn f(a) { a * n }",
    ]));
}

#[test]
fn mistakes_in_calls() {
    snapshot!(messages(&[
        "fn f(a) { a }, element: f(1, 2)",
        "fn f(a) { a }, element: f",
        "fn f(a) { a }, element: f(tile)",
        "fn f(a) { a.max }, element: f(x)",
        "fn f(a) { (a, a) }, element: f(x)",
        "fn f(a) { (a, a) }, let (p, q, r) = f(x)",
        "fn f(a) { (a, a) }, let (p, q) = f(p)",
        "let (p, q) = (1, 2)",
    ]));
}

#[test]
fn mistakes_with_libraries() {
    snapshot!(messages(&[
        "use ggml",
        "use gguf::inverse",
        "use ggml::*",
        "use ggml::invers",
        "element: inverse(x)",
        "element: ggml::inverse(x)",
        "fn level(a) { a }, use ggml::affine",
        "use ggml::affine, fn level(a) { a }",
    ]));
}
