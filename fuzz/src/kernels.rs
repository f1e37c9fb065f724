//! Compiled kernels against the reference, with every buffer against an inaccessible page.
//!
//! The text is a recipe. The bytes choose the kernel's options and the call, and the rest of them
//! start the input.

use arbitrary::Unstructured;
use narrowcast::{
    Backend, Chip, Dtype, Error, Kernel, Operation, Outputs, Packing, Recipe, ScaleLayout,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::call::Case;
use crate::{generate, join, recipes, split};

/// A recipe, with random choices.
pub fn fresh(seed: u64) -> Vec<u8> {
    join(
        &split(&recipes::fresh(seed)).0,
        &Pcg64::seed_from_u64(!seed).random::<[u8; 32]>(),
    )
}

/// Whether the reference takes the recipe with these options.
pub fn check(case: &[u8]) -> bool {
    let (text, bytes) = split(case);
    Recipe::parse(&text).is_ok_and(|recipe| compare(&recipe, Unstructured::new(bytes)).unwrap())
}

/// The first choice, three times in four.
fn mostly_first<T: Copy>(bytes: &mut Unstructured, choices: &[T]) -> arbitrary::Result<T> {
    Ok(*choices
        .get(bytes.choose_index(4 * choices.len())?)
        .unwrap_or(&choices[0]))
}

/// Cranelift takes every case. The others compile ten times as long, so half the cases go to one of
/// them.
fn backends(bytes: &mut Unstructured) -> arbitrary::Result<Vec<Backend>> {
    let slow = match (bytes.choose_index(4)?, *bytes.choose(Chip::ALL)?) {
        (1, _) => Some(Backend::Llvm),
        (2, chip) => Some(Backend::Emulated(chip)),
        _ => None,
    };
    Ok([Backend::Cranelift]
        .into_iter()
        .chain(slow.filter(|_| cfg!(feature = "mlir")))
        .collect())
}

fn compare(recipe: &Recipe, mut bytes: Unstructured) -> arbitrary::Result<bool> {
    use Operation::{Dequantize, FakeQuantize, Quantize};
    let operation = *bytes.choose(&[Quantize, Quantize, FakeQuantize, Dequantize])?;
    let types = (
        *bytes.choose(&[Dtype::Bf16, Dtype::Bf16, Dtype::F32, Dtype::F16])?,
        *bytes.choose(Dtype::ALL)?,
    );
    let builder = Kernel::builder(recipe, operation, types.0)
        .output(types.1)
        .packing(mostly_first(
            &mut bytes,
            &[Packing::Dense, Packing::Unpacked],
        )?)
        .outputs(mostly_first(&mut bytes, Outputs::ALL)?)
        .scale_layout(mostly_first(&mut bytes, ScaleLayout::ALL)?);
    let is_grouped = mostly_first(&mut bytes, &[false, true])?;
    let backends = backends(&mut bytes)?;
    let builder = builder.grouped(is_grouped).cached(false);
    let Ok(reference) = builder.clone().backend(Backend::Reference).compile() else {
        return Ok(false);
    };

    // Only the largest is shared among threads.
    let size = *bytes.choose(
        &[
            [2_000, 2_000, 8_000, 8_000, 20_000].repeat(8),
            vec![200_000],
        ]
        .concat(),
    )?;
    let rng = &mut Pcg64::seed_from_u64(bytes.arbitrary::<u32>()?.into());
    let mut case = Case {
        description: format!("{builder:?}"),
        builder,
        first_bytes: bytes.take_rest().to_vec(),
        ..Case::new(recipe, operation, types, [0, 0])
    };
    let calls = [size, 2_000].map(|size| {
        generate::call(&mut case, is_grouped, size, rng);
        (case.clone(), case.run(&reference))
    });
    for backend in backends {
        let kernel = match case.builder.clone().backend(backend).compile() {
            Err(Error::TooComplex(_)) => continue,
            kernel => {
                kernel.unwrap_or_else(|error| panic!("{error}\non {backend}: {}", case.description))
            }
        };
        for (case, wanted) in &calls {
            match (case.run(&kernel), wanted) {
                (Ok(got), Ok(wanted)) => case.assert_same(&got, wanted, backend),
                (Err(got), Err(wanted)) => assert_eq!(got.to_string(), wanted.to_string()),
                (got, _) => panic!("{:?} on {backend}: {}", got.err(), case.description),
            }
        }
    }
    Ok(true)
}
