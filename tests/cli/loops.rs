//! Snapshots of `compile --emit loops`. After a change to a schedule, `INSTA_UPDATE=always` renews
//! them.

use std::fs;

use crate::support::Sandbox;

const CAST: &str = "recipe r { tile: [1, 32], format: int8, scale: f32 = amax }";
const CPU: &str = "--target=x86_64-linux-gnu";

/// Each function of a kernel's loop program.
fn functions(recipe: &str, flags: &[&str]) -> Vec<String> {
    let sandbox = Sandbox::new();
    let command = [
        "compile",
        "--recipe",
        recipe,
        "--input=bf16",
        "--emit=loops",
        "--name=k",
        "-o",
        ".",
    ];
    sandbox.succeeds(&[&command, flags].concat());
    let text = fs::read_to_string(sandbox.path("k.loops")).unwrap();
    text.split_inclusive("\n}\n")
        .map(|function| function.trim_start().to_owned())
        .collect()
}

/// The lines that open and close functions, loops and branches, without the values' numbers, which
/// any change would shift.
fn outline(functions: &[String]) -> String {
    let lines = functions
        .iter()
        .flat_map(|function| function.split_inclusive('\n'));
    let kept: String = lines.filter(|line| line.contains(['{', '}'])).collect();
    let numbered = regex_lite::Regex::new(r"\bv\d+").unwrap();
    numbered.replace_all(&kept, "v").into_owned()
}

#[test]
fn a_cpu_kernel_and_its_c_functions() {
    let functions = functions(CAST, &[CPU, "--backend=cranelift", "--op=quantize"]);
    insta::assert_snapshot!("cpu_main_phase", functions[0]);
    insta::assert_snapshot!("cpu_c_functions", outline(&functions[1..]));
}

#[test]
fn a_palette() {
    let functions = functions("nvfp4", &[CPU, "--backend=cranelift", "--op=dequantize"]);
    insta::assert_snapshot!("cpu_palette", outline(&functions[..1]));
}

#[test]
fn a_fused_cpu_kernel() {
    let functions = functions(
        CAST,
        &[
            CPU,
            "--backend=cranelift",
            "--op=quantize",
            "--outputs=rows+transposed",
        ],
    );
    let own = functions
        .iter()
        .filter(|function| function.starts_with("local"));
    insta::assert_snapshot!("cpu_fused", outline(&Vec::from_iter(own.cloned())));
}

#[test]
fn gpu_kernels() {
    insta::assert_snapshot!("sm_90_aligned", functions(CAST, &["--target=sm_90"])[0]);
    insta::assert_snapshot!(
        "gfx942_tensor_scale",
        outline(&functions("nvfp4", &["--target=gfx942"]))
    );
}

#[test]
fn code_does_not_grow_with_a_loops_rounds() {
    let lines = |rounds: usize, target: &str| {
        let recipe = format!(
            "recipe r {{ tile: [1, 32], format: int8,
                repeat k in 0..{rounds} with s = amax {{ s = tile.mean(abs(x - s)) + k }},
                scale: f32 = s }}"
        );
        functions(&recipe, &[target, "--op=quantize"])
            .concat()
            .lines()
            .count()
    };
    for target in [CPU, "--target=sm_90"] {
        assert_eq!(lines(40, target), lines(4000, target), "{target}");
    }
}
