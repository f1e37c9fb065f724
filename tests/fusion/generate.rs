//! Random kernels and calls that have given pieces.

use narrowcast::{Dtype, Kernel, Operation, Outputs, Packing, Recipe, RunOptions, ScaleLayout};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::call::{Case, Groups};
use super::nests;
use crate::support::recipe;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece {
    Layout,
    Columns,
    Elementwise,
    RowSums,
    Rotation,
    Outside,
    Search,
    Groups,
    /// A rotation that the kernel undoes in its values. It rules out quantizing, so it is not among
    /// [`Piece::ALL`].
    Unrotation,
    /// Outer tiles, stored fields, reductions and loops. They take the place of the usual tile and
    /// scale, so they are not among [`Piece::ALL`] either.
    Nests,
    /// Tiles that are whole rows or columns. Few other pieces go with them and a column output, so they
    /// are not among [`Piece::ALL`].
    Lines,
    /// An input and an output for each tile, likewise.
    PerTile,
}

impl Piece {
    pub const ALL: [Self; 8] = [
        Self::Layout,
        Self::Columns,
        Self::Elementwise,
        Self::RowSums,
        Self::Rotation,
        Self::Outside,
        Self::Search,
        Self::Groups,
    ];
}

const USUAL_TILES: &[&str] = &[
    "1, 16", "1, 16", "1, 32", "1, 32", "1, 32", "1, 128", "16, 16", "32, 32", "128, 128", "32, 1",
    "1, 8", "1, 2", "2, 64", "1, 1", "4, 4",
];
const OTHER_TILES: &[&str] = &[
    "*, *", "*, *", "1, *", "1, *", "*, 1", "3, 24", "1, 100", "2, *", "1, 7", "*, 48", "1, 512",
];
const FORMATS: &[&str] = &[
    "e4m3", "e4m3", "e2m1", "e2m1", "e5m2", "e2m3", "int8", "int4", "int3", "bf16",
];
/// `@` is a factor.
const SCALES: &[&str] = &[
    "scale: e8m0 = pow2_floor(amax) / pow2(format.emax) * @",
    "scale: e8m0 = pow2_ceil(amax / format.max * @)",
    "scale: f32 = amax / format.max * @",
    "scale: f16 = tile.peak / -8 * @",
    "scale: bf16 = (tile.max - tile.min) / 15 * @, zero_point: -tile.min / scale",
    "scale: f32 = amax / format.max * @, residual: int3 = x / scale - code",
    "global_scale: f32 = tensor.amax / 2688, scale: e4m3 = amax / 6 / global_scale * @",
    "global_scale: f32 = tensor.amax / 2688, scale: e4m3 = amax / 6 / global_scale * @",
    "global_scale: f16 = tensor.max - tensor.min, scale: e5m2 = amax / global_scale * @",
    "global_scale: bf16 = tensor.peak, scale: e8m0 = amax / abs(global_scale) * @",
];
/// Fields, and then an expression for `x`.
const ELEMENTWISE: &[(&str, &str)] = &[
    ("input up per element", "silu(input) * up"),
    ("input up: f32 per element", "gelu_tanh(input) * up"),
    ("", "gelu(input)"),
    ("input smoothing: f32 per column", "input / smoothing"),
    (
        "input bias: f16 per column, input gain per tensor",
        "(input + bias) * gain",
    ),
    (
        "output powers: f32 per element = exp(input)",
        "input * sigmoid(input * 1.702)",
    ),
];
const ROW_SUMS: &[(&str, &str)] = &[
    ("input weight per column", "rms_norm(@, 1e-6) * weight"),
    (
        "input skip per element, output hidden per element = @ + skip",
        "rms_norm(hidden, 1e-5)",
    ),
    ("output sums: f32 per element = row_sum(@)", "@"),
    ("let centred = @ - row_mean(@)", "rms_norm(centred, 0.001)"),
];
/// Fields, and then a scale, or nothing for one of the usual.
const OUTSIDE: &[(&str, &str)] = &[
    (
        "input given per tensor, output seen per tensor = tensor.amax",
        "scale: f32 = given * @",
    ),
    (
        "input given per tensor",
        "global_scale: f32 = given / 2688, scale: e4m3 = amax / 6 / global_scale * @",
    ),
    (
        "input given: bf16 per tile",
        "scale: e8m0 = pow2_floor(given) * @",
    ),
    ("output seen: bf16 per tensor = tensor.max - tensor.min", ""),
    ("output seen per tensor = tensor.amax", ""),
    ("output seen per tile = amax", ""),
];

fn pick<T: Copy>(rng: &mut Pcg64, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn rotation(rng: &mut Pcg64) -> String {
    let size = pick(rng, &[16, 16, 32, 64, 128]);
    let signs: String = (0..size).map(|_| pick(rng, &['+', '-'])).collect();
    format!(
        "hadamard({})",
        if rng.random_bool(0.7) {
            signs
        } else {
            size.to_string()
        }
    )
}

pub fn fields(pieces: &[Piece], rng: &mut Pcg64) -> String {
    let has = |piece| pieces.contains(&piece);
    let tiles = if has(Piece::Lines) {
        &["1, *", "1, *", "*, 1"]
    } else if has(Piece::Search) || rng.random_bool(0.7) {
        USUAL_TILES
    } else {
        OTHER_TILES
    };
    let tile = pick(rng, tiles);
    let format = pick(rng, FORMATS);
    let rounding = pick(
        rng,
        &["nearest_even", "nearest_even", "stochastic", "toward_zero"],
    );
    let mut fields = vec![format!(
        "tile: [{tile}], format: {format}, rounding: {rounding}"
    )];

    let mut x = "input".to_owned();
    for (piece, choices) in [
        (Piece::Elementwise, ELEMENTWISE),
        (Piece::RowSums, ROW_SUMS),
    ] {
        if has(piece) {
            let (own, expression) = pick(rng, choices);
            fields.push(own.replace('@', &format!("({x})")));
            x = expression.replace('@', &format!("({x})"));
        }
    }
    if x != "input" {
        fields.push(format!(
            "x: {}{x}",
            pick(rng, &["", "", "f32 = ", "f16 = "])
        ));
    }
    if has(Piece::Rotation) || has(Piece::Unrotation) {
        let sides = if has(Piece::Columns) {
            rng.random_range(1..4)
        } else {
            1
        };
        fields.extend((sides & 1 != 0).then(|| format!("rotation: {}", rotation(rng))));
        fields.extend((sides & 2 != 0).then(|| format!("column_rotation: {}", rotation(rng))));
    }
    if has(Piece::Nests) {
        fields.retain(|field| !field.is_empty());
        return nests::fields(&fields[1..].join(", "), rng);
    }
    let (outside, scale) = if has(Piece::PerTile) {
        (
            "input given: bf16 per tile, output seen per tile = amax * given",
            "scale: f32 = given * @",
        )
    } else if has(Piece::Outside) {
        pick(rng, OUTSIDE)
    } else {
        ("", "")
    };
    let scale = if scale.is_empty() {
        pick(rng, SCALES)
    } else {
        scale
    };
    fields.push(outside.to_owned());
    if has(Piece::Search) {
        let candidates = pick(
            rng,
            &["1, 2", "1, 1.5", "0.5, 1, 2", "1, 0.9, 0.8, 1.1, 1.25"],
        );
        fields.push(format!("search factor = [{candidates}]"));
    }
    fields.push(scale.replace('@', if has(Piece::Search) { "factor" } else { "1" }));
    fields.retain(|field| !field.is_empty());
    fields.join(", ")
}

/// The kernel, which narrowcast may refuse. It has no call yet.
pub fn kernel(pieces: &[Piece], rng: &mut Pcg64) -> Case {
    use Operation::{Dequantize, FakeQuantize, Quantize};
    use Outputs::{Columns, Rows, RowsAndColumns, RowsAndTransposed, Transposed};
    let has = |piece| pieces.contains(&piece);
    let recipe = recipe(&fields(pieces, rng));
    let input = pick(rng, &[Dtype::Bf16, Dtype::Bf16, Dtype::F32, Dtype::F16]);
    let turned = [
        Columns,
        Transposed,
        RowsAndColumns,
        RowsAndTransposed,
        RowsAndTransposed,
    ];
    let is_rotated = !has(Piece::Unrotation);
    let outputs = match has(Piece::Columns) {
        true if is_rotated => pick(rng, &turned),
        true => Columns,
        false => Rows,
    };
    let operation = match outputs {
        _ if !is_rotated => pick(rng, &[Dequantize, FakeQuantize]),
        Rows | Columns if has(Piece::Layout) => pick(rng, &[Quantize, Quantize, Dequantize]),
        Rows | Columns => pick(rng, &[Quantize, Quantize, FakeQuantize]),
        _ => Quantize,
    };
    let layout = if has(Piece::Layout) {
        pick(rng, &ScaleLayout::ALL[1..])
    } else {
        ScaleLayout::RowMajor
    };
    let packing = pick(rng, &[Packing::Dense, Packing::Dense, Packing::Unpacked]);
    let output = pick(rng, Dtype::ALL);
    let builder = Kernel::builder(&recipe, operation, input)
        .output(output)
        .packing(packing)
        .rotated(is_rotated);
    Case {
        builder: builder
            .outputs(outputs)
            .scale_layout(layout)
            .grouped(has(Piece::Groups)),
        description: format!(
            "{operation} {input} to {output}, {outputs}, {layout}, {packing}, rotated: {is_rotated}\n{recipe}"
        ),
        ..Case::new(&recipe, operation, (input, output), [0, 0])
    }
}

/// Gives the case a shape of up to about `size` elements, and the rest of a call.
pub fn call(case: &mut Case, is_grouped: bool, size: usize, rng: &mut Pcg64) {
    let columns = match rng.random_range(0..6) {
        0 => rng.random_range(1..70),
        1 | 2 => pick(rng, &[32, 64, 128, 256, 384, 576, 1024, 2048]),
        3 => rng.random_range(100..300),
        4 => rng.random_range(1000..1300),
        _ => rng.random_range(size / 16..size / 3),
    };
    let most_rows = (size / columns).max(1);
    let mut rows = rng
        .random_range(most_rows.div_ceil(8)..=most_rows)
        .min(1100);
    if rng.random_bool(0.3) && rows > 32 {
        rows -= rows % pick(rng, &[16, 32]);
    }
    let count = rng.random_range(1..6);
    case.groups = match rng.random_range(0..8) {
        _ if !is_grouped => Groups::None,
        0 => Groups::None,
        1..4 => {
            rows = rows.next_multiple_of(count);
            Groups::Stack(count)
        }
        _ => {
            // A fifth of the groups are empty, at either end.
            let mut end = || {
                rng.random_range(0..=rows * 5 / 4)
                    .saturating_sub(rows / 8)
                    .min(rows) as u32
            };
            let mut ends: Vec<u32> = (1..count).map(|_| end()).chain([rows as u32]).collect();
            ends.sort();
            Groups::Ends(ends)
        }
    };
    let mut origin = || pick(rng, &[0, 0, 6, 7, u64::from(u32::MAX) - 21]);
    let options = RunOptions::new().origin(origin(), origin());
    (case.shape, case.options) = (
        [rows, columns],
        options.seed(rng.random()).threads(rng.random_range(1..5)),
    );
    (case.gap, case.seed) = (pick(rng, &[0, 0, 0, 3, 64]), rng.random());
}

/// A recipe with some of the pieces that a recipe's text alone decides. Every other seed has nests.
pub fn seeded_recipe(seed: u64) -> Recipe {
    let rng = &mut Pcg64::seed_from_u64(seed);
    let optional = [
        Piece::Elementwise,
        Piece::RowSums,
        Piece::Rotation,
        Piece::Outside,
        Piece::Search,
    ];
    let mut pieces = Vec::from_iter(optional.into_iter().filter(|_| rng.random_bool(0.3)));
    pieces.extend(seed.is_multiple_of(2).then_some(Piece::Nests));
    recipe(&fields(&pieces, rng))
}
