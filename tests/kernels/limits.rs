//! The largest recipes either run on a small stack or are refused.

use narrowcast::{Backend, Dtype, Error, Kernel, Operation, Recipe};

use crate::support::*;

/// `count` steps from `a0 = x` and `t0 = amax`. In `step`, `@` stands for the step's number and `#`
/// for the one before.
fn repeated(head: &str, step: &str, count: usize) -> Recipe {
    let steps: String = (1..=count)
        .map(|n| {
            step.replace('@', &n.to_string())
                .replace('#', &(n - 1).to_string())
        })
        .collect();
    recipe(&format!(
        "{head}, let a0 = x, let t0 = amax, {steps} element: a{count}"
    ))
}

const MANY_TILE_VALUES: &str = "let t@ = sqrt(t#), let a@ = scaleb(a#, t@),";

#[test]
fn the_largest_kernels_run_on_a_small_stack() {
    let values: Vec<f32> = (0..600).map(|index| (index as f32).sin()).collect();
    let input = Wide::from_values(Dtype::F16, &[2, 300], &values);
    let recipes = [
        repeated("tile: [1, 3], format: e4m3", MANY_TILE_VALUES, 64),
        repeated("tile: [2, 1], format: e4m3", MANY_TILE_VALUES, 64),
        repeated("tile: [1, 16], format: e4m3", "let a@ = sqrt(a#),", 2000),
        repeated(
            "tile: [1, 16], format: e2m1, scale: e4m3 = amax",
            "let a@ = round(a# / scale, e2m1),",
            150,
        ),
    ];
    for recipe in recipes {
        let setup = Setup::new(&recipe, Backend::Reference);
        let input = input.clone();
        let run = move || _ = assert_quantizes_alike(&setup, &input);
        std::thread::Builder::new()
            .stack_size(128 << 10)
            .spawn(run)
            .unwrap()
            .join()
            .unwrap();
    }
}

#[track_caller]
fn assert_refused(recipe: &Recipe, backend: Backend, limit: &str) {
    let error = Kernel::builder(recipe, Operation::Quantize, Dtype::F32)
        .backend(backend)
        .compile()
        .unwrap_err();
    assert!(
        matches!(error, Error::TooComplex(_)) && error.to_string().contains(limit),
        "{backend}: {error}"
    );
}

/// A CPU's kernel keeps them on its stack. A GPU's threads compute their own.
#[test]
fn only_a_cpu_limits_the_values_of_a_tile() {
    let recipe = repeated("tile: [1, 3], format: e4m3", MANY_TILE_VALUES, 65);
    let (cpus, compared): (Vec<_>, _) = compiled_backends()
        .partition(|backend| [Backend::Cranelift, Backend::Llvm].contains(backend));
    cpus.into_iter()
        .for_each(|backend| assert_refused(&recipe, backend, "more than 256 values"));
    let setup = Setup {
        compared,
        ..Setup::new(&recipe, Backend::Reference)
    };
    assert_quantizes_alike(
        &setup,
        &Wide::from_values(Dtype::F32, &[2, 16], &varied(32)),
    );
}

#[test]
fn larger_ones_are_refused_with_the_limit() {
    let codebook: Vec<String> = (0..256).map(|value| value.to_string()).collect();
    let cases = [
        (
            repeated("format: e4m3", "let a@ = round(a#, e5m2, up),", 2000),
            "more than 8192 vector operations",
        ),
        (
            repeated(
                &format!("format: codebook({})", codebook.join(", ")),
                "let a@ = round(a#, format),",
                2000,
            ),
            "more than 8192",
        ),
    ];
    for (recipe, limit) in cases {
        for backend in compiled_backends() {
            assert_refused(&recipe, backend, limit);
        }
    }
}

#[cfg(feature = "mlir")]
#[test]
fn what_llvm_would_take_minutes_over_is_refused_for_a_gpu() {
    use narrowcast::Chip;

    let all_alive = |count: usize| {
        let forth: String = (1..=count)
            .map(|n| format!("let a{n} = a{} * x,", n - 1))
            .collect();
        let back: String = (1..count)
            .rev()
            .map(|n| format!("let b{n} = b{} + a{n},", n + 1))
            .collect();
        recipe(&format!(
            "format: e4m3, let a0 = x, {forth} let b{count} = a{count}, {back} element: b1"
        ))
    };
    let rows = "tile: [1, *], format: e4m3, scale: f32 = amax";
    let casts = |head, count| repeated(head, "let a@ = round(a# * 1.@, e5m2, up),", count);
    let compile = |recipe: &Recipe, chip| {
        Kernel::builder(recipe, Operation::Quantize, Dtype::F32).compile_for(chip)
    };
    for (recipe, chip, limit) in [
        (all_alive(170), Chip::Gfx942, "more than 160 values"),
        (
            casts("format: e4m3", 120),
            Chip::Gfx942,
            "more than 2048 vector operations",
        ),
        (casts(rows, 260), Chip::Sm90, "more than 100000 lines"),
    ] {
        let error = compile(&recipe, chip).unwrap_err();
        assert!(
            matches!(error, Error::TooComplex(_)) && error.to_string().contains(limit),
            "{chip}: {error}"
        );
    }
    compile(&all_alive(170), Chip::Sm90).unwrap();
    let values: Vec<String> = (0..256).map(|value| value.to_string()).collect();
    compile(
        &recipe(&format!("format: codebook({})", values.join(", "))),
        Chip::Gfx942,
    )
    .unwrap();
}
