//! The limits of scopes, loops and functions. Each holds exactly, and text far past it is refused.
//! Quadratic or exponential work would stall these tests.

use narrowcast_ir::{Expr, Format, LoopBuilder, Recipe, RecipeError};

use crate::support::{assert_limit, mistake, on_small_stack, recipe, with_e4m3};

/// A line for each number below `count`.
fn each(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn outer_tiles_and_fields() {
    let tiles =
        |count| "tile: [1, 2],".to_owned() + &each(count, |n| format!("tile t{n}: [1, 4],"));
    assert_limit(tiles, 3, 2000, "a recipe has at most 3 outer tiles");
    let fields = |count| each(count, |n| format!("store f{n}: f16 per tile = amax,"));
    assert_limit(
        fields,
        8,
        2000,
        "a recipe has at most 8 fields with `store`",
    );

    recipe("format: e4m3, tile: [1, 2], tile block: [256, 256]");
    let huge = with_e4m3("tile: [1, 2], tile block: [1073741824, 1073741824]");
    assert!(
        mistake(&huge)
            .message()
            .starts_with("nested tiles span at most 65536 elements")
    );
}

#[test]
fn reductions() {
    let unused =
        |count| "tile: [1, 2],".to_owned() + &each(count, |n| format!("let s{n} = tile.sum(x),"));
    assert_limit(
        unused,
        64,
        1000,
        "a recipe has at most 64 reductions, beside the extremes of `x`",
    );

    let read = |scope: &str, count| {
        let sums = each(count, |n| format!(" + {scope}.sum(x + {n})"));
        format!("tile: [1, 2], scale: f32 = 1{sums}")
    };
    let message = "a recipe's fields read at most 20 results of reductions and loops";
    assert_limit(|count| read("tile", count), 20, 60, message);
    let message = "a recipe has at most 8 reductions of the tensor, beside the extremes of `x`";
    assert_limit(|count| read("tensor", count), 8, 60, message);

    let chain = |count| {
        format!(
            "scale: f32 = {}0{}",
            "tensor.sum(x - ".repeat(count),
            ")".repeat(count)
        )
    };
    assert_limit(
        chain,
        4,
        30,
        "this recipe needs more than 8 passes before its cast",
    );
}

#[test]
fn rounds() {
    let range = |end: usize| format!("repeat i in 0..{end} with a = x {{ a = a + i }}");
    recipe(&format!("format: e4m3, {}", range(4096)));
    let nested = "repeat i in 0..64 with a = x { repeat j in 0..65 { a = a + j } }";
    for (fields, rounds) in [
        (range(4097), 4097),
        (range(1 << 24), 1 << 24),
        (nested.to_owned(), 4160),
    ] {
        let message = format!("a `repeat` has at most 4096 rounds, not {rounds}");
        assert_eq!(mistake(&with_e4m3(&fields)).message(), message);
    }
    assert_eq!(
        mistake(&with_e4m3(&range(usize::MAX))).message(),
        "a range lies between -16777216 and 16777216"
    );
}

#[test]
fn a_list_that_is_too_long_is_pointed_at() {
    let text = with_e4m3(&format!(
        "let n = 1, repeat i in [{}] with a = x {{ a = a + i }}",
        "n,".repeat(4000)
    ));
    let mistake = mistake(&text);
    assert_eq!(mistake.message(), "a recipe has at most 2048 operations");
    assert!(text[mistake.span()].starts_with("repeat i"));
}

#[test]
fn a_megabyte_of_ranges_is_read_once() {
    let text = with_e4m3(&format!("element: {}", "0..".repeat(340_000)));
    assert_eq!(mistake(&text).message(), "expected `,` or `}`, found `..`");
}

#[test]
fn loops_and_variables() {
    let loops = |count| {
        each(count, |n| {
            format!("repeat _ in 0..2 with a{n} = x {{ a{n} = -a{n} }},")
        })
    };
    assert_limit(loops, 32, 2000, "a recipe has at most 32 loops");
    let variables = |count| {
        let starts = each(count, |n| format!("a{n} = x,"));
        format!(
            "repeat i in 0..2 with {starts} {{ {} }}",
            each(count, |n| format!("a{n} = i,"))
        )
    };
    assert_limit(variables, 16, 2000, "a loop has at most 16 variables");
}

#[test]
fn nesting_fits_a_small_stack() {
    on_small_stack(|| {
        let loops = |depth: usize| {
            let inner = "repeat _ in 0..2 {".repeat(depth - 1);
            format!(
                "repeat _ in 0..2 with a = x {{ {inner} a = -a {}",
                "}".repeat(depth)
            )
        };
        assert_limit(loops, 4, 50_000, "loops nest at most 4 deep");

        let loops_in_calls = |depth: usize| {
            let looping = |n| {
                format!(
                    "fn f{}(v) {{ repeat _ in 0..2 with a = v {{ a = f{n}(a) }}, a }},",
                    n + 1
                )
            };
            format!(
                "fn f0(v) {{ -v }}, {} element: f{depth}(x)",
                each(depth, looping)
            )
        };
        assert_limit(loops_in_calls, 4, 200, "loops nest at most 4 deep");

        let calls = |depth: usize| {
            let calling = |n| format!("fn f{}(v) {{ {}f{n}(v) }},", n + 1, "-".repeat(62));
            format!(
                "fn f0(v) {{ v }}, {} element: f{}(x)",
                each(depth - 1, calling),
                depth - 1
            )
        };
        assert_limit(calls, 8, 256, "calls of functions nest at most 8 deep");

        let arguments = |depth| {
            format!(
                "fn f(v) {{ v }}, element: {}x{}",
                "f(".repeat(depth),
                ")".repeat(depth)
            )
        };
        assert_limit(arguments, 63, 100_000, "expressions nest at most 64 deep");
    });
}

#[test]
fn the_longest_chain_of_results_is_checked_for_warnings_on_a_small_stack() {
    on_small_stack(|| {
        let sums = each(64, |n| format!("let s{} = tile.sum(x + s{n}),", n + 1));
        let loops = each(32, |n| {
            format!(
                "sweep tile with s{0} = 0 {{ s{0} = x + s{1} }},",
                n + 65,
                n + 64
            )
        });
        let recipe = recipe(&format!(
            "format: e4m3, tile: [1, 2], let s0 = 0, {sums} {loops} scale: f32 = s96"
        ));
        assert_eq!(recipe.warnings(), []);
    });
}

#[test]
fn functions() {
    let functions = |count| each(count, |n| format!("fn f{n}() {{ 1 }},"));
    assert_limit(functions, 256, 50_000, "a recipe has at most 256 functions");
    assert_eq!(
        recipe(&format!(
            "format: e4m3, {}",
            "use ggml::inverse,".repeat(20_000)
        )),
        recipe("format: e4m3, use ggml::inverse")
    );
}

/// Written out, each of these would take years.
#[test]
fn calls_cannot_multiply_without_end() {
    let refusal = |first: &str, call: &str| {
        let calls = |n: usize| {
            each(100, |own| {
                format!("let a{own} = {},", call.replace('#', &n.to_string()))
            })
        };
        let functions = each(7, |n| format!("fn f{}(v) {{ {} v }},", n + 1, calls(n)));
        mistake(&with_e4m3(&format!("{first}, {functions} element: f7(x)")))
    };
    let too_many = "a recipe's functions expand to at most 65536 names and calls";
    assert_eq!(refusal("fn f0(v) { v }", "f#(v)").message(), too_many);
    assert_eq!(
        refusal("fn f0(v) { -v }", "f#(v)").message(),
        "a recipe has at most 2048 operations"
    );

    // Scopes are names too.
    let wide = format!("fn wide(v, {}) {{ v }}", each(1000, |n| format!("s{n},")));
    let calls = each(100, |n| {
        format!("let a{n} = wide(v, {}),", "tile,".repeat(1000))
    });
    let text = with_e4m3(&format!("{wide}, fn f(v) {{ {calls} v }}, element: f(x)"));
    assert_eq!(mistake(&text).message(), too_many);
}

/// Written out, each of these would fill any memory.
#[test]
fn the_builders_loops_have_the_same_size() {
    let start = || LoopBuilder::sweep("tile");
    let long = (0..17).fold(Expr::x(), |a, _| a.clone() * a);
    let loops = [
        (0..100_000).fold(start(), |inner, _| start().run(inner)),
        (0..100_000).fold(start(), |own, _| own.with("a", long.clone())),
        (0..100_000).fold(start(), |own, _| own.assign("a", long.clone())),
    ];
    for own in loops {
        let built = Recipe::builder("r").format(Format::E4M3).run(own).build();
        assert!(matches!(built, Err(RecipeError::TooLong)));
    }
}
