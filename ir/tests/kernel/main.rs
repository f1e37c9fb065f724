//! File tests of the kernel IR, and checks of which recipes each rewrite takes.
//!
//! A file under `files/` is a recipe whose first line is `// OPERATION INPUT`, followed by `words`
//! for a GPU that converts E4M3. Its snapshot holds the program at every stage, or for a fused
//! recipe each step once it is rewritten. After a change to a pass, read and accept the new ones
//! with `cargo insta review`.

mod division;

use narrowcast_ir::internal::lane::{FloatOp, Op};
use narrowcast_ir::internal::{
    Axis, Conversion, Excess, Level, Registers, Signature, Stages, Step, Target, Value, tile,
};
use narrowcast_ir::{Dtype, FloatFormat, Operation, Outputs, Preset, Recipe};

fn words() -> Target {
    let conversions = vec![Conversion {
        format: FloatFormat::E4M3,
        excess: Excess::Saturates,
    }];
    Target {
        registers: Registers::Words,
        conversions,
        ..Target::default()
    }
}

fn stages(recipe: &Recipe, operation: Operation, input: Dtype, target: &Target) -> Stages {
    Stages::new(
        &Signature::new(recipe, operation, input),
        Step::Main(Axis::Rows),
        target,
    )
    .unwrap()
}

fn every_step(signature: &Signature, target: &Target) -> Vec<(Step, Stages)> {
    signature
        .steps()
        .into_iter()
        .map(|step| (step, Stages::new(signature, step, target).unwrap()))
        .collect()
}

#[test]
fn files_compile_to_their_snapshots() {
    insta::glob!("files/*.recipe", |path| {
        let text = std::fs::read_to_string(path).unwrap();
        let header: Vec<&str> = text.split_whitespace().skip(1).take(3).collect();
        let target = if header[2] == "words" {
            words()
        } else {
            Target::default()
        };
        let signature = Signature::new(
            &Recipe::parse(&text).unwrap(),
            header[0].parse().unwrap(),
            header[1].parse().unwrap(),
        );
        let stages = match &every_step(&signature, &target)[..] {
            [(_, only)] => only.to_string(),
            steps => steps
                .iter()
                .map(|(step, stages)| format!("// step {step}\n{}\n", stages.rewritten))
                .collect(),
        };
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("ir", stages);
        });
    });
}

#[test]
fn every_preset_verifies_at_every_stage() {
    for preset in Preset::all() {
        let recipe = Recipe::parse(preset.text()).unwrap();
        for &operation in Operation::ALL {
            for &input in Dtype::ALL {
                for target in [Target::default(), words()] {
                    let outputs = if operation == Operation::Quantize {
                        Outputs::RowsAndTransposed
                    } else {
                        Outputs::Rows
                    };
                    let signature = Signature {
                        outputs,
                        ..Signature::new(&recipe, operation, input)
                    };
                    assert!(
                        every_step(&signature, &target)
                            .iter()
                            .all(|(_, stages)| !stages.legalized.stores.is_empty())
                    );
                }
            }
        }
    }
}

/// The fast operation in the rewritten program, if there is one.
fn fast_path(recipe: &str, operation: Operation, input: Dtype) -> Option<&'static str> {
    let recipe = recipe
        .parse()
        .or_else(|_| Recipe::parse(&format!("recipe r {{ {recipe} }}")))
        .unwrap();
    let text = stages(&recipe, operation, input, &Target::default())
        .rewritten
        .to_string();
    [
        "encode_shifted",
        "encode_by_thresholds",
        "encode_magnitude",
        "encode_lowered",
        "encode_small",
        "decode_shifted",
    ]
    .into_iter()
    .find(|op| text.contains(op))
}

#[test]
fn fast_paths_follow_from_conditions_and_not_from_names() {
    let shifted = Some("encode_shifted");
    let thresholds = Some("encode_by_thresholds");
    let magnitude = Some("encode_magnitude");
    let lowered = Some("encode_lowered");
    let cases = [
        ("mxfp8", Dtype::Bf16, shifted),
        ("mxfp4", Dtype::Bf16, shifted),
        ("torchao/mxfp8-e4m3-rceil", Dtype::Bf16, shifted),
        (
            "tile: [64, 1], format: e3m4, rounding: nearest_away, scale: f32 = pow2_ceil(amax) / 8",
            Dtype::Bf16,
            shifted,
        ),
        ("mxfp8", Dtype::F16, shifted),
        ("mxfp6", Dtype::F16, magnitude),
        ("format: e4m3", Dtype::F16, magnitude),
        ("gguf/q8-0", Dtype::F32, Some("encode_small")),
        ("gguf/q4-0", Dtype::Bf16, Some("encode_small")),
        ("torchao/int4-asymmetric", Dtype::Bf16, Some("encode_small")),
        (
            "format: int8, scale: f32 = amax, element: scale / x",
            Dtype::Bf16,
            None,
        ),
        ("format: int8, scale: f32 = tile.max", Dtype::Bf16, None),
        ("mxfp8", Dtype::F32, magnitude),
        ("mxfp4", Dtype::F16, thresholds),
        ("nvfp4", Dtype::Bf16, thresholds),
        ("torchao/nvfp4", Dtype::Bf16, thresholds),
        ("transformer-engine/nvfp4", Dtype::Bf16, thresholds),
        (
            "tile: [1, 32], format: e2m1, scale: e5m2 = amax / 5",
            Dtype::Bf16,
            thresholds,
        ),
        ("nvfp4", Dtype::F32, magnitude),
        (
            "tile: [1, 16], format: e2m1, scale: f32 = amax / 6",
            Dtype::Bf16,
            lowered,
        ),
        ("compressed-tensors/fp8-channel", Dtype::Bf16, lowered),
        (
            "format: e3m4, scale: f32 = amax / 15",
            Dtype::Bf16,
            magnitude,
        ),
        (
            "format: e4m3, rounding: toward_zero, scale: f32 = amax / 448",
            Dtype::Bf16,
            magnitude,
        ),
        (
            "format: e4m3, overflow: ieee, scale: e8m0 = amax",
            Dtype::Bf16,
            None,
        ),
        (
            "format: e4m3, scale: e8m0 = amax, element: x / scale + 1",
            Dtype::Bf16,
            None,
        ),
        (
            "format: e4m3, scale: e8m0 = amax, element: scale / x",
            Dtype::Bf16,
            None,
        ),
    ];
    for (recipe, input, expected) in cases {
        assert_eq!(
            fast_path(recipe, Operation::Quantize, input),
            expected,
            "{recipe} from {input}"
        );
    }
    assert_eq!(
        fast_path("mxfp4", Operation::Dequantize, Dtype::Bf16),
        Some("decode_shifted")
    );
    assert_eq!(fast_path("nvfp4", Operation::Dequantize, Dtype::Bf16), None);
}

#[test]
fn a_short_divisor_of_bf16_input_becomes_a_factor() {
    let multiplies = |recipe: &str, input| {
        let stages = stages(
            &recipe.parse().unwrap(),
            Operation::Quantize,
            input,
            &Target::default(),
        );
        stages.rewritten.to_string().contains("shorten")
    };
    assert!(multiplies("torchao/float8-per-row", Dtype::Bf16));
    assert!(multiplies("compressed-tensors/fp8-block", Dtype::Bf16));
    for element in [
        "x / max(scale, pow2(-100))",
        "x / select(scale != 0, scale, pow2(-100)) * select(scale != 0, 1, pow2(100))",
        "x / select(scale > 0, scale, pow2(-100)) * select(scale > 0, 1, pow2(100))",
    ] {
        let recipe =
            format!("recipe r {{ format: e4m3, scale: bf16 = amax / 448, element: {element} }}");
        assert!(multiplies(&recipe, Dtype::Bf16), "{element}");
    }
    assert!(!multiplies("torchao/float8-per-row", Dtype::F16));
    assert!(!multiplies(
        "recipe r { format: e4m3, scale: f32 = amax / 448 }",
        Dtype::Bf16
    ));
}

#[test]
fn the_way_back_clamps_no_element_on_the_fast_path() {
    // Its codes are as wide as the output, so nothing that a tile shares bounds them.
    let presets = Preset::all()
        .iter()
        .filter(|preset| preset.name() != "xla/split-bf16");
    for preset in presets {
        let recipe = Recipe::parse(preset.text()).unwrap();
        for target in [Target::default(), words()] {
            for &dtype in Dtype::ALL {
                let program = stages(&recipe, Operation::Dequantize, dtype, &target).rewritten;
                let hot = program.reachable([program.stores[0].value], |_, inst| match inst.op {
                    tile::Op::Guard if program[inst.args[0]].level < Level::Element => {
                        &inst.args[..2]
                    }
                    _ => &inst.args[..],
                });
                let clamps = |&value: &Value| program[value].op == tile::Op::Saturate(dtype);
                assert!(!hot.iter().any(clamps), "{} to {dtype}", preset.name());
            }
        }
    }
    let has_guard = |dtype| {
        let stages = stages(
            &"gguf/q8-0".parse().unwrap(),
            Operation::Dequantize,
            dtype,
            &Target::default(),
        );
        stages.rewritten.to_string().contains("guard")
    };
    assert_eq!(
        [Dtype::F32, Dtype::Bf16, Dtype::F16].map(has_guard),
        [false, false, true]
    );
}

#[test]
fn no_preset_divides_its_elements_on_the_fast_path_of_a_gpu() {
    for preset in Preset::all() {
        let recipe = Recipe::parse(preset.text()).unwrap();
        for &operation in Operation::ALL {
            let mut program = stages(&recipe, operation, Dtype::Bf16, &words()).legalized;
            let roots: Vec<_> = program.tiers()[0]
                .stores
                .iter()
                .map(|store| store.value)
                .collect();
            let work = program.reachable(roots, |_, inst| &inst.args);
            let divides = |&value: &Value| {
                program[value].level == Level::Element
                    && program[value].op == Op::Float(FloatOp::Div)
            };
            assert!(!work.iter().any(divides), "{operation} {}", preset.name());
        }
    }
}

#[test]
fn a_loop_stays_a_loop_however_many_rounds_it_has() {
    let sizes = |rounds: usize, target: &Target| {
        let recipe = Recipe::parse(&format!(
            "recipe r {{
                tile: [1, 16], format: int4,
                repeat i in 0..{rounds} with s = amax {{ s = tile.sum(round(x / (s + i), format) * x) }},
                scale: f32 = s,
            }}"
        ));
        let signature = Signature::new(&recipe.unwrap(), Operation::Quantize, Dtype::F32);
        let steps = every_step(&signature, target).into_iter();
        Vec::from_iter(steps.map(|(_, stages)| stages.to_string().lines().count()))
    };
    for target in [Target::default(), words()] {
        assert_eq!(sizes(4, &target), sizes(4000, &target));
    }
}
