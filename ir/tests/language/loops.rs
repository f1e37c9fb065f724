//! `repeat` and `sweep`.

use narrowcast_ir::internal::CallSite;

use crate::support::{messages, recipe, seen, seen_in, snapshot};

/// The values of a loop's counter, as the digits of a number.
fn digits(rounds: &str) -> f32 {
    let fields =
        format!("param n = 3, repeat i in {rounds} with seen = 0 {{ seen = 10 * seen + i }}");
    seen(&fields, &[7.0])[0]
}

#[test]
fn a_repeat_goes_through_its_ranges_and_values_in_order() {
    assert_eq!(digits("1..4"), 123.0);
    assert_eq!(digits("1..=4"), 1234.0);
    assert_eq!(digits("n - 1..2 * n"), 2345.0);
    assert_eq!(digits("-2..0"), -21.0);
    assert_eq!(digits("[9, 1..=2, 5..5, 6..4, n, 4..=4]"), 91234.0);
    assert_eq!(digits("[x, 0.5]"), 70.5);
}

#[test]
fn an_assignment_is_seen_by_what_follows_it() {
    let fibonacci =
        "repeat _ in 0..5 with a = 0, seen = a + 1 { let sum = a + seen, a = seen, seen = sum }";
    assert_eq!(seen(fibonacci, &[0.0]), [8.0]);
    let no_swap = "repeat _ in 0..1 with a = 1, b = 2 { a = b, b = a }, let seen = 10 * a + b";
    assert_eq!(seen(no_swap, &[0.0]), [22.0]);
    let twice = "repeat _ in 0..2 with seen = 1 { seen = seen + 1, seen = seen * 3 }";
    assert_eq!(seen(twice, &[0.0]), [21.0]);
}

#[test]
fn each_tile_runs_its_own_rounds() {
    let fields = "tile: [1, 2], repeat _ in 0..2 with seen = 1 { seen = tile.sum(x * seen) }";
    assert_eq!(
        seen(fields, &[1.0, 2.0, 3.0, 4.0, 5.0]),
        [9.0, 9.0, 49.0, 49.0, 25.0]
    );
}

#[test]
fn a_variable_may_have_a_value_for_each_element() {
    let fields = "tile: [1, 2], repeat _ in 0..2 with seen = x { seen = seen + tile.max(seen) }";
    assert_eq!(seen(fields, &[1.0, 2.0, 5.0]), [7.0, 8.0, 20.0]);
}

#[test]
fn an_inner_loop_starts_anew_and_may_assign_outer_variables() {
    let own = "repeat i in 1..=2 with seen = 0 { repeat j in 1..=2 with a = i { a = a * j + 1 }, seen = 10 * seen + a }";
    assert_eq!(seen(own, &[0.0]), [57.0]);
    let outer =
        "repeat i in 0..2 with seen = 0 { repeat j in 1..=2 { seen = 10 * seen + 2 * i + j } }";
    assert_eq!(seen(outer, &[0.0]), [1234.0]);
}

#[test]
fn a_loops_other_names_are_free_again_after_it() {
    let fields = "repeat i in 1..=2 with a = 0 { let t = i, a = a + t },
        repeat i in 1..=2 with b = a { let t = 10 * i, b = b + t }, let t = 100, let seen = b + t";
    assert_eq!(seen(fields, &[0.0]), [133.0]);
}

#[test]
fn a_sweep_goes_tile_by_tile_and_in_rows_within_each() {
    let rows: [&[f32]; 2] = [&[1.0, 2.0, 3.0], &[4.0, 5.0, 6.0]];
    let order = |scope, member| {
        let sweep = format!("sweep {scope} with seen = 0 {{ seen = 10 * seen + {member} }}");
        seen_in(&format!("tile: [2, 2], tile block: [2, 4], {sweep}"), &rows)
    };
    assert_eq!(order("tile", "x")[..3], [1245.0, 1245.0, 36.0]);
    assert_eq!(order("block", "x")[0], 124536.0);
    assert_eq!(order("block", "amax")[0], 56.0);
}

#[test]
fn what_starts_with_a_value_for_each_member_belongs_to_the_member() {
    let running_sums =
        "tile: [1, 3], sweep tile with sum = 0, seen = x { sum = sum + seen, seen = sum }";
    assert_eq!(
        seen(running_sums, &[1.0, 2.0, 3.0, 4.0, 5.0]),
        [1.0, 3.0, 6.0, 4.0, 9.0]
    );
}

#[test]
fn a_sweep_within_a_repeat_revises_its_members() {
    let fields = "tile: [1, 3], repeat _ in 0..2 with seen = x { sweep tile with sum = 0 { sum = sum + seen, seen = sum } }";
    assert_eq!(seen(fields, &[1.0, 2.0, 3.0]), [1.0, 4.0, 10.0]);
}

#[test]
fn a_sweep_of_tiles_may_sweep_or_reduce_each() {
    let of = |body| {
        let fields =
            format!("tile: [1, 2], tile block: [1, 4], sweep block with seen = 1 {{ {body} }}");
        seen(&fields, &[1.0, 2.0, 3.0, 4.0])[0]
    };
    assert_eq!(
        of("sweep tile with a = seen { a = 10 * a + x }, seen = 2 * a"),
        44868.0
    );
    assert_eq!(of("seen = tile.sum(seen * x)"), 21.0);
}

/// `recipe!` sets parameters at run time, where it has no way to fail.
#[test]
fn a_macro_cannot_set_a_parameter_that_decides_a_size() {
    let recipe = recipe(
        "format: int8, param side = 4, param last = 3, param is_fine = true, param free = 2, tile: [1, side],
        fn f(n) { repeat i in 0..n with a = x { a = a + i }, a },
        element: f(select(is_fine, last, 1)) * free",
    );
    let bindable = recipe
        .params()
        .filter(|name| CallSite::can_bind(&recipe, name));
    assert_eq!(Vec::from_iter(bindable), ["free"]);
}

#[test]
fn mistakes_in_headers() {
    snapshot!(messages(&[
        "for i in 0..8 { }",
        "repeat 8 { }",
        "repeat i in 8 with a = 0 { a = i }",
        "repeat i in 8..0 with a = 0 { a = i }",
        "repeat i in [] with a = 0 { a = i }",
        "repeat i in 0..0.5 with a = 0 { a = i }",
        "repeat i in 0..amax with a = 0 { a = i }",
        "repeat i in 0..1e9 with a = 0 { a = i }",
        "repeat i in 0..8 with a { a = i }",
        "repeat i in 0..8 with a = 0 b = 0 { a = i }",
        "repeat i in 0..8 with i = 0 { i = 1 }",
        "repeat i in 0..8 with a = i { a = 1 }",
        "repeat i in 0..8 with done = false { done = true }",
        "sweep x with a = 0 { a = x }",
        "sweep with a = 0 { a = x }",
    ]));
}

#[test]
fn mistakes_in_bodies() {
    snapshot!(messages(&[
        "repeat i in 0..8 { let a = i }",
        "repeat i in 0..8 { a = i }",
        "repeat i in 0..8 with a = 0 { i = a }",
        "repeat i in 0..8 with a = 0 { x = a }",
        "repeat i in 0..8 with a = 0 { a += i }",
        "repeat i in 0..8 with a = 0 { let a = a + i }",
        "repeat i in 0..8 with a = 0 { if i > 0 { a = i } }",
        "repeat i in 0..8 with a = 0 { scale: f32 = a }",
        "repeat i in 0..8 with a = 0 { let b = i a = b }",
        "repeat i in 0..8 with a = 0 { a = i }, a = 1",
        "repeat i in 0..8 with a = 0 { let b = i, a = b }, element: b",
        "let a = 0, repeat i in 0..8 { a = i }",
    ]));
}

#[test]
fn loops_that_cannot_run() {
    snapshot!(messages(&[
        "repeat _ in 0..8 with a = 1 { a = tensor.sum(a * x) }",
        "repeat _ in 0..8 with a = 1 { a = tile.sum(a * x) }",
        "sweep tile with a = 0 { a = a + x }",
        "tile: [1, 4], sweep tile with a = 0 { a = a + amax }",
        "tile: [1, 4], sweep tile with l = x { l = tile.sum(l) }",
        "tile: [1, *], sweep tile with l = x { l = l + 1 }",
        "tile: [1, 4], repeat _ in 0..8 with a = 0 { a = a + x }, scale: f32 = a",
        "tile: [1, 4], repeat _ in 0..8 with a = 0 { a = a + scale }, scale: f32 = a",
        "repeat _ in 0..8 with a = input { a = a * a }, x: a",
        "repeat _ in 0..8 with a = code { a = a * a }, value: a",
    ]));
}
