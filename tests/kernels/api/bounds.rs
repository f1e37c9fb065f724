//! Every buffer lies flush against an inaccessible page, so a stray read or write ends the process.

use narrowcast::{Backend, Dtype, Operation, Packing, Parts, Recipe, Tensor, TensorMut};
use region::Protection;

use crate::backends::cpu_backends;
use crate::fenced::{Fenced, Flush};
use crate::support::*;

const SHAPES: [[usize; 2]; 9] = [
    [1, 1],
    [1, 15],
    [2, 16],
    [3, 31],
    [2, 33],
    [4, 64],
    [17, 5],
    [33, 47],
    [2, 1027],
];

#[test]
fn the_byte_beyond_a_fenced_buffer_is_inaccessible() {
    let protection = |address: *const u8| region::query(address).unwrap().protection();
    let mut first = Fenced::new(&[1; 5], Flush::Start);
    let mut last = Fenced::new(&[1; 5], Flush::End);
    assert_eq!(
        protection(first.bytes().as_ptr().wrapping_sub(1)),
        Protection::NONE
    );
    assert_eq!(
        protection(last.bytes().as_ptr_range().end),
        Protection::NONE
    );
}

/// Runs the three operations between fences, where they must give the bytes that they give
/// elsewhere.
pub fn assert_stays_inside(setup: &Setup, (input, output): (Dtype, Dtype), shape: &[usize]) {
    let wide = Wide::from_values(input, shape, &varied(shape.iter().product()));
    let narrow = setup.quantize(&wide);
    let restored = setup.dequantize(&narrow, &wide, output);
    for flush in [Flush::Start, Flush::End, Flush::Almost] {
        let context = || format!("{input} {shape:?} to {output} at the {flush:?} with {setup:?}");
        let unwritten = |length: usize| Fenced::new(&vec![UNWRITTEN; length], flush);
        let mut source = Fenced::new(&wide.bytes, flush);
        let source = Tensor::from_bytes(source.bytes(), input, shape).unwrap();
        let mut buffers: Vec<_> = narrow
            .layout
            .parts()
            .map(|(part, grid)| (part, unwritten(grid.bytes())))
            .collect();
        let mut parts = buffers
            .iter_mut()
            .fold(Parts::new(), |parts, (part, buffer)| {
                parts.with(*part, buffer.bytes())
            });

        let kernel = setup.kernel(Operation::Quantize, input, input);
        kernel
            .quantize_into(source, parts.as_mut_slices(), &setup.options)
            .unwrap();
        assert!(
            parts.as_slices() == narrow.parts.as_slices(),
            "quantizing {}",
            context()
        );

        for operation in [Operation::Dequantize, Operation::FakeQuantize] {
            let kernel = setup.kernel(operation, input, output);
            let mut written = unwritten(restored.bytes.len());
            let target = TensorMut::from_bytes(written.bytes(), output, shape).unwrap();
            match operation {
                Operation::Dequantize => {
                    kernel.dequantize_into(parts.as_slices(), target, &setup.options)
                }
                _ => kernel.fake_quantize_into(source, target, &setup.options),
            }
            .unwrap();
            assert!(
                *written.bytes() == restored.bytes,
                "{operation} of {}",
                context()
            );
        }
    }
}

fn setups(recipe: &Recipe, backends: Vec<Backend>) -> impl Iterator<Item = Setup> {
    let packings = if recipe.format().bits() < 8 {
        &[Packing::Dense, Packing::Unpacked][..]
    } else {
        &[Packing::Dense]
    };
    compiled(backends).flat_map(move |backend| {
        packings.iter().map(move |&packing| Setup {
            packing,
            ..Setup::new(recipe, backend)
        })
    })
}

#[test]
fn kernels_stay_inside_their_buffers_for_every_tile_and_width() {
    let mut sweep = Sweep::new(7);
    let mut types = Dtype::ALL
        .iter()
        .flat_map(|&input| Dtype::ALL.iter().map(move |&output| (input, output)))
        .cycle();
    let mut scales = ["e8m0", "f16", "f32", "e4m3", "bf16"].into_iter().cycle();
    for tile in [
        "[1, 32]", "[1, 7]", "[1, *]", "[32, 1]", "[*, 1]", "[16, 16]", "[*, *]",
    ] {
        for format in [
            "int2", "int3", "e2m1", "int5", "e3m2", "int7", "e4m3", "f16",
        ] {
            let scale = scales.next().unwrap();
            let recipe = recipe(&format!(
                "tile: {tile}, format: {format}, scale: {scale} = amax / format.max"
            ));
            for (setup, types) in setups(&recipe, sweep.deal()).zip(&mut types) {
                SHAPES
                    .iter()
                    .for_each(|shape| assert_stays_inside(&setup, types, shape));
            }
        }
    }
}

/// After enough rows, narrow tensors get code of their own.
#[test]
fn narrow_tensors_give_the_references_results_inside_their_buffers() {
    const NARROW: [[usize; 2]; 6] = [
        [8300, 1],
        [64, 2],
        [5501, 3],
        [1001, 17],
        [131, 127],
        [300, 64],
    ];
    let presets = [
        "nvfp4",
        "torchao/int4-asymmetric",
        "xla/split-bf16",
        "torchao/float8-128x128",
    ];
    let others = [
        "tile: [1, *], format: e3m2, scale: f32 = amax / 28",
        "tile: [5, 1], format: int3, scale: bf16 = tile.peak / 3",
        "tile: [3, 7], format: int2, scale: e8m0 = amax",
        "tile: [*, *], format: int7, scale: f16 = amax / 63",
    ];
    let recipes = presets
        .map(|name| Recipe::preset(name).unwrap())
        .into_iter()
        .chain(others.map(recipe));
    let backends = cpu_backends().into_iter().cycle();
    for (number, (recipe, backend)) in recipes.zip(backends).enumerate() {
        let dtype = Dtype::ALL[number % Dtype::ALL.len()];
        let mut setup = Setup::new(&recipe, backend);
        setup.compared = vec![backend];
        setup.options = setup.options.threads(2);
        let wide = |shape: &[usize]| Wide::from_values(dtype, shape, &varied(shape[0] * shape[1]));
        assert_stays_inside(&setup, (dtype, dtype), &[1 << 17, 1]);
        assert_quantizes_alike(&setup, &wide(&[70_000, 2]));
        for shape in NARROW {
            assert_backends_agree(&setup, &wide(&shape), dtype);
            assert_stays_inside(&setup, (dtype, dtype), &shape);
        }
    }
}

#[test]
fn kernels_stay_inside_every_kind_of_part_and_on_several_threads() {
    let mut sweep = Sweep::new(1);
    let presets = [
        "mxfp8",
        "nvfp4",
        "torchao/int4-asymmetric",
        "gguf/q4-0",
        "bitsandbytes/nf4",
        "xla/split-bf16",
    ];
    let recipes = presets.map(|name| Recipe::preset(name).unwrap());
    for recipe in recipes
        .into_iter()
        .chain([recipe("format: e2m1, rounding: stochastic")])
    {
        for mut setup in setups(&recipe, sweep.deal()) {
            setup.options = setup.options.threads(3);
            for shape in SHAPES.iter().chain(&[[97, 2051]]) {
                assert_stays_inside(&setup, (Dtype::Bf16, Dtype::Bf16), shape);
            }
        }
    }
}
