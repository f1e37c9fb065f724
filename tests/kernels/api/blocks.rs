//! ggml's blocks in calls that the golden data does not reach.

use narrowcast::{
    Backend, Dtype, Error, Kernel, Layout, Operation, Outputs, Packing, Part, Recipe, RunOptions,
    ScaleLayout, Tensor,
};

use super::bounds::assert_stays_inside;
use crate::support::*;

/// Q5_K's parts without its search, which would make the reference slow.
const LIKE_Q5_K: &str = "tile: [1, 32], tile block: [1, 256], format: uint5,
    store d: f16 per block = block.amax / 63, store dmin: f16 per block = block.min,
    scale: uint6 = amax / d, store offset: uint6 per tile = 20 * abs(tile.peak),
    element: 7 * x + 15, value: d * scale * code - dmin * offset";

fn in_blocks(recipe: &Recipe, backend: Backend) -> Setup {
    Setup {
        packing: Packing::Ggml,
        ..Setup::new(recipe, backend)
    }
}

#[test]
fn blocks_are_the_references_and_stay_inside_their_buffer() {
    let mut sweep = Sweep::new(1);
    let presets = ["ggml/q5-1", "ggml/q8-0", "ggml/tq2-0", "gguf/mxfp4"];
    let recipes = presets.map(|name| Recipe::preset(name).unwrap());
    for recipe in recipes.into_iter().chain([recipe(LIKE_Q5_K)]) {
        let setup = Setup {
            compared: sweep.deal(),
            ..in_blocks(&recipe, Backend::Cranelift)
        };
        // The last two are cut into pieces: across, and down.
        for shape in [[0, 256], [3, 0], [1, 256], [3, 8448], [131, 512]] {
            let input = Wide::from_values(Dtype::Bf16, &shape, &varied(shape[0] * shape[1]));
            assert_backends_agree(&setup, &input, Dtype::F32);
        }
        for backend in cpu_backends() {
            assert_stays_inside(&setup.on(backend), (Dtype::Bf16, Dtype::F32), &[3, 768]);
        }
    }
}

#[test]
fn groups_have_the_blocks_of_their_rows() {
    let recipe = recipe(LIKE_Q5_K);
    let values = varied(6 * 512);
    let input = Tensor::new(&values, &[6, 512]).unwrap();
    let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32).packing(Packing::Ggml);
    let options = RunOptions::new();
    let whole = builder.clone().compile().unwrap();
    let whole = whole.quantize(input, &options).unwrap();
    for backend in backends() {
        let kernel = builder.clone().grouped(true).backend(backend);
        let kernel = kernel.compile().unwrap();
        for call in [
            kernel.call().stack(3),
            kernel.call().group_ends(&[0, 5, 5, 6]),
        ] {
            let grouped = call.quantize(input, &options).unwrap();
            assert!(grouped.codes() == whole.codes(), "{backend}");
            assert_eq!(grouped.scale_values(), whole.scale_values());
            assert!(grouped.dequantize::<f32>().unwrap() == whole.dequantize::<f32>().unwrap());
        }
    }
}

#[test]
fn the_layout_has_only_blocks() {
    let recipe = Recipe::preset("ggml/q4-k").unwrap();
    let layout = Layout::new(&recipe, Dtype::F16, &[2, 3, 512], Packing::Ggml).unwrap();
    let [(Part::Codes, blocks)] = Vec::from_iter(layout.parts())[..] else {
        panic!("{layout:?}");
    };
    assert_eq!((blocks.rows(), blocks.columns()), (6, 2));
    assert_eq!((blocks.row_bytes(), blocks.bytes()), (288, 1728));
    assert_eq!(blocks.code(&[0; 1728], 0, 0), None);
}

#[test]
fn what_no_block_holds_is_refused() {
    let builder = |name| {
        Kernel::builder(
            &Recipe::preset(name).unwrap(),
            Operation::Quantize,
            Dtype::F32,
        )
        .packing(Packing::Ggml)
    };
    let refusals = [
        // Its codes have the size of Q4_0's, but are signed.
        (builder("gguf/q4-0"), "none of ggml's blocks"),
        (builder("nvfp4"), "none of ggml's blocks"),
        (
            builder("ggml/q8-0").outputs(Outputs::Columns),
            "no column output",
        ),
        (
            builder("ggml/q8-0").scale_layout(ScaleLayout::Amd),
            "scale layout",
        ),
    ];
    for (builder, cause) in refusals {
        for error in [
            builder.layout(&[1, 256]).unwrap_err(),
            builder.compile().unwrap_err(),
        ] {
            assert!(
                matches!(&error, Error::Choice(text) if text.contains(cause)),
                "{error}"
            );
        }
    }

    let kernel = builder("ggml/q8-0").compile().unwrap();
    let ragged = Tensor::new(&[0.0_f32; 96], &[2, 48]).unwrap();
    let error = kernel.quantize(ragged, &RunOptions::new()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "rows of 48 elements are not whole blocks of 32"
    );
}
