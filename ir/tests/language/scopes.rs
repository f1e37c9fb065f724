//! Outer tiles, reductions and stored fields.

use narrowcast_ir::{Dtype, Part, Tile};

use crate::support::{messages, recipe, run, seen, seen_in, snapshot};

/// From here on, adding 1 changes nothing.
const LARGE: f32 = 16_777_216.0;

#[test]
fn each_reduction_takes_x_or_any_term() {
    let cases = [
        ("amax", [4.0, 5.0]),
        ("min", [-4.0, -2.0]),
        ("max", [3.0, 5.0]),
        ("peak", [-4.0, 5.0]),
        ("sum", [0.0, 4.0]),
        ("mean", [0.0, 1.0]),
        ("count", [4.0, 4.0]),
    ];
    for (reduction, [of_x, of_term]) in cases {
        let first = |term| {
            seen(
                &format!("tile: [1, 4], let seen = tile.{reduction}{term}"),
                &[3.0, -4.0, 2.0, -1.0],
            )[0]
        };
        assert_eq!(first(""), of_x, "{reduction}");
        assert_eq!(first("(x)"), of_x, "{reduction}");
        assert_eq!(first("(1 - x)"), of_term, "{reduction}");
    }
}

#[test]
fn the_first_peak_wins_and_nan_spreads() {
    assert_eq!(
        seen(
            "tile: [1, 2], let seen = tile.peak(-x)",
            &[2.0, -2.0, -2.0, 2.0]
        ),
        [-2.0, -2.0, 2.0, 2.0]
    );
    for reduction in ["amax", "min", "max", "peak", "sum", "mean"] {
        let fields = format!("tile: [1, 3], let seen = tile.{reduction}(-x)");
        assert!(
            seen(&fields, &[1.0, f32::NAN, 9.0])[0].is_nan(),
            "{reduction}"
        );
    }
}

#[test]
fn a_ragged_tile_counts_only_its_own_elements() {
    let row = [1.0, 2.0, 3.0, 4.0, 5.0];
    let tiles = "tile: [1, 2], tile block: [1, 4]";
    let of = |expression| seen(&format!("{tiles}, let seen = {expression}"), &row);
    assert_eq!(of("tile.mean"), [1.5, 1.5, 3.5, 3.5, 5.0]);
    assert_eq!(of("tile.min(x + 1)"), [2.0, 2.0, 4.0, 4.0, 6.0]);
    assert_eq!(of("block.count"), [4.0, 4.0, 4.0, 4.0, 1.0]);
}

#[test]
fn a_term_counts_once_for_each_instance_of_its_own_scope() {
    let tiles = "tile: [1, 2], tile block: [1, 4], tile page: [1, 8]";
    let row = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
    let of = |expression| seen(&format!("{tiles}, let seen = {expression}"), &row)[0];
    assert_eq!(of("block.sum(amax)"), 6.0);
    assert_eq!(of("block.mean(amax)"), 3.0);
    assert_eq!(of("block.sum(amax + 0 * x)"), 12.0);
    assert_eq!(of("page.count(amax)"), 4.0);
    assert_eq!(of("page.sum(block.max)"), 11.0);
    assert_eq!(of("tensor.sum(tile.min)"), 16.0);
}

#[test]
fn a_sum_goes_tile_by_tile_and_in_rows_within_each() {
    let excess = |fields: &str, rows: &[&[f32]]| seen_in(fields, rows)[0] - LARGE;
    let flat = "tile: [2, 2], let seen = tile.sum";
    assert_eq!(excess(flat, &[&[LARGE, 0.0], &[1.0, 1.0]]), 0.0);
    assert_eq!(excess(flat, &[&[1.0, 1.0], &[LARGE, 0.0]]), 2.0);
    // One running sum goes through all tiles.
    let nested = "tile: [2, 1], tile block: [2, 2], let seen = block.sum";
    assert_eq!(excess(nested, &[&[1.0, LARGE], &[1.0, 0.0]]), 2.0);
    assert_eq!(excess(nested, &[&[LARGE, 1.0], &[0.0, 1.0]]), 0.0);
}

#[test]
fn the_tensor_adds_up_each_row_of_tiles_first() {
    let excess = |tile| {
        let fields = format!("tile: {tile}, let seen = tensor.sum");
        seen_in(&fields, &[&[LARGE, 0.0], &[1.0, 1.0]])[0] - LARGE
    };
    assert_eq!(excess("[1, 2]"), 2.0);
    assert_eq!(excess("[2, 2]"), 0.0);
}

#[test]
fn a_field_reads_back_as_it_is_stored() {
    let recipe = recipe(
        "tile: [1, 2], tile block: [1, 4], format: uint2,
        store step: int4 per block = block.amax / 4,
        store low: int8 per tile = tile.min,
        store sign: uint1 per element = select(x < 0, 1, 0),
        element: (x - low) / step, value: code * step + low",
    );
    let names = Vec::from_iter(recipe.fields());
    assert_eq!(
        names,
        [
            ("step", Part::Field0),
            ("low", Part::Field1),
            ("sign", Part::Field2)
        ]
    );
    assert!(recipe.outer_tiles().eq([("block", Tile::new(1, 4))]));

    let outcome = run(&recipe, Dtype::F32, &[6.5, 1.25, 0.0, -9.0], &[]);
    let codes =
        [Part::Field0, Part::Field1, Part::Field2, Part::Codes].map(|part| outcome.code(part));
    assert_eq!(codes, [2, 1, 0, 3]);
    assert_eq!(outcome.value, 7.0);
}

#[test]
fn a_field_may_reduce_the_codes() {
    let recipe = recipe("tile: [1, 3], format: int8, store total: int8 per tile = tile.sum(code)");
    assert_eq!(
        run(&recipe, Dtype::F32, &[0.6, 0.6, 0.6], &[]).code(Part::Field0),
        3
    );
}

#[test]
fn a_side_follows_its_parameter() {
    let recipe =
        recipe("format: int8, param n = 4, let wide = 2 * n, tile: [1, n], tile block: [1, wide]");
    let wider = recipe.with_param("n", 16.0).unwrap();
    assert_eq!(
        [wider.tile(), wider.outermost_tile()],
        [Tile::new(1, 16), Tile::new(1, 32)]
    );
    for side in [0.0, 1.5, -4.0, 1e10, f32::NAN, f32::INFINITY] {
        let message = recipe.with_param("n", side).unwrap_err().to_string();
        assert!(message.starts_with("a tile's side must be"), "{message}");
    }
}

#[test]
fn mistakes_in_tiles() {
    snapshot!(messages(&[
        "tile: [1, 16], tile: [1, 256]",
        "tile block: [1, 256]",
        "tile: [1, 16], tile block = [1, 256]",
        "tile: [1, 16], tile block: [1, 24]",
        "tile: [1, 16], tile a: [1, 256], tile b: [1, 64]",
        "tile: [1, 16], tile all: [*, *]",
        "tile: [1, 16], tile element: [1, 32]",
        "tile: [1, 16], tile f16: [1, 32]",
        "tile: [1, 16], tile block: [512, 512]",
        "tile: [1, n], param n = 16",
        "param n = 1.5, tile: [1, n]",
        "let n = amax, tile: [1, n]",
        "let n = input.emax, tile: [1, n]",
    ]));
}

#[test]
fn mistakes_in_reductions() {
    snapshot!(messages(&[
        "scale: f32 = block.amax",
        "tile: [1, 16], scale: f32 = block.amax, tile block: [1, 32]",
        "tile: [1, 16], tile block: [1, 32], scale: f32 = block",
        "tile: [1, 16], scale: f32 = tile.sum(amax)",
        "tile: [1, 16], scale: f32 = tile.sum(x, x)",
        "tile: [1, 16], scale: f32 = tile.count(x > 0)",
        "tile: [1, 16], scale: f32 = tile.sum(code)",
        "tile: [1, 16], value: code * tile.max(code)",
        "tile: [1, 16], x: input / tile.max(input)",
    ]));
}

#[test]
fn mistakes_in_fields() {
    snapshot!(messages(&[
        "store: f16 per tile = amax",
        "store d per tile = amax",
        "store d: f16 = amax",
        "store d: f16 per row = amax",
        "store scales: f16 per tile = amax",
        "store d: f32 per element = x",
        "store d: f16 per tile = x",
        "store d: f16 per tile = d",
        "store d: f16 per tile = scale, scale: f32 = d",
        "store d: f16 per tensor = 1, x: input * d",
        "tile: [1, 16], tile block: [1, 32], store d: f16 per block = amax",
    ]));
}

#[test]
fn a_field_cannot_share_its_name_with_any_buffer() {
    for name in ["column_codes", "output", "workspace", "extra_7"] {
        let text = format!("recipe r {{ format: e4m3, store {name}: f16 per tile = amax }}");
        let message = crate::support::mistake(&text).to_string();
        assert!(message.contains("the name of another array"), "{message}");
    }
}
