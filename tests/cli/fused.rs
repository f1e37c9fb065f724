//! Layouts, column outputs, stacks and a recipe's inputs and outputs, in the commands that work on
//! files.

use narrowcast::{Recipe, bf16, fake_quantize};
use serde_json::Value;

use crate::support::Sandbox;
use crate::tensors::{TensorFile, ramp};

const PRODUCT: &str =
    "recipe product { format: int8, input up per element, input weight per column,
    input gain per tensor, output sum per element = input + up, x: sum * weight, scale: f32 = gain,
    output seen per tensor = tensor.amax }";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn floats(file: &TensorFile, name: &str) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&file.tensors[name].data)
}

/// `in` has two tensors, and `more` the inputs of `product.recipe` for them.
fn with_inputs() -> Sandbox {
    let file = TensorFile::default()
        .with("a", &[2, 2], &[1.0_f32, 2.0, 3.0, 4.0])
        .with("b", &[2], &[5.0_f32, 6.0]);
    let more = TensorFile::default()
        .with("a.up", &[2, 2], &[1.0_f32, 0.0, 1.0, 0.0])
        .with("up", &[2], &[-1.0_f32, 2.0])
        .with("norm:w", &[2], &[1.0_f32, -2.0])
        .with("narrow", &[2], &[bf16::ONE; 2]);
    let sandbox = file.in_sandbox();
    sandbox.write("more", more.bytes());
    sandbox.write("product.recipe", PRODUCT);
    sandbox
}

#[test]
fn inputs_are_numbers_or_tensors_and_outputs_are_kept() {
    let sandbox = with_inputs();
    sandbox.succeeds(&words(
        "quantize in -o out -r product.recipe --with up=more --with weight=more:norm:w --with gain=2",
    ));
    let file = TensorFile::load(&sandbox, "out");
    assert_eq!(
        file.tensors["a.codes"].data,
        [1, -2, 2, -4].map(i8::cast_unsigned)
    );
    assert_eq!(file.tensors["b.codes"].data, [2, -8].map(i8::cast_unsigned));

    sandbox.succeeds(&words("dequantize out -o back"));
    let expected = TensorFile::default()
        .with("a", &[2, 2], &[2.0_f32, -4.0, 4.0, -8.0])
        .with("a.sum", &[2, 2], &[2.0_f32, 2.0, 4.0, 4.0])
        .with("a.seen", &[1], &[8.0_f32])
        .with("b", &[2], &[4.0_f32, -16.0])
        .with("b.sum", &[2], &[4.0_f32, 8.0])
        .with("b.seen", &[1], &[16.0_f32]);
    assert_eq!(TensorFile::load(&sandbox, "back"), expected);
}

#[test]
fn inputs_that_the_file_itself_holds_are_copied() {
    let file =
        TensorFile::default()
            .with("h", &[2], &[3.0_f32, 4.0])
            .with("h.up", &[2], &[2.0_f32, 3.0]);
    let sandbox = file.in_sandbox();
    let recipe = "recipe r { format: int8, input up per element, x: input * up }";
    sandbox.succeeds(&[
        "quantize", "in", "-o", "out", "-r", recipe, "--with", "up=./in",
    ]);
    let out = TensorFile::load(&sandbox, "out");
    assert_eq!(out.listing(), ["h.codes U8 [2]", "h.up F32 [2]"]);
    assert_eq!(out.tensors["h.codes"].data, [6, 12]);
}

#[test]
fn a_wrong_input_is_named_and_nothing_is_written() {
    let sandbox = with_inputs();
    let refuses = |status, with: &str, cause| {
        let mut args = words("quantize in -o out -r product.recipe");
        args.extend(with.split(' ').flat_map(|with| ["--with", with]));
        sandbox.fails(status, &args, cause);
        assert!(!sandbox.path("out").exists());
    };
    refuses(2, "up=1 gain=1", "`product` has the input `weight`");
    refuses(
        2,
        "up=1 gain=1 wieght=1",
        "unknown input `wieght`: did you mean `weight`?",
    );
    refuses(2, "up=1 up=2", "`up` is given twice");
    refuses(2, "seen=1", "unknown input `seen`");
    refuses(2, "up", "`=` and its value");
    refuses(1, "up=1 gain=1 weight=1..5", "there is no file \"1..5\"");
    refuses(
        1,
        "up=1 gain=1 weight=1,2,3",
        "`weight` of \"a\" has one value per column, so it takes 2 or one for all, not 3",
    );
    refuses(
        1,
        "up=1 gain=1 weight=more",
        "more has no tensor \"a.weight\" or \"weight\"",
    );
    refuses(
        1,
        "up=1 gain=1 weight=more:narrow",
        "write `input weight: bf16 per column`",
    );
    refuses(
        1,
        "up=1 gain=1 weight=more:a.up",
        "so it takes 2, but \"a.up\" has the shape [2, 2]",
    );
    refuses(
        1,
        "up=more:up gain=1 weight=1",
        "must have the shape [2, 2], but \"up\" has [2]",
    );

    let args = "quantize in -o more -r product.recipe --with up=more --with weight=1 --with gain=1";
    sandbox.fails(1, &words(args), "it holds an input of the recipe");
    sandbox.fails(
        2,
        &words("quantize in -o out -r transformer-engine/fp8-current --with epsilon=1"),
        "is a parameter",
    );
}

#[test]
fn a_number_must_be_finite_in_its_inputs_type() {
    let sandbox = TensorFile::default()
        .with("w", &[2], &[narrowcast::f16::ONE; 2])
        .in_sandbox();
    sandbox.write(
        "r",
        "recipe r { format: int8, input up per column, input gain per tensor, x: input * up * gain }",
    );
    for command in [
        "quantize in -o out -r r",
        "compare in -r r",
        "explain -r r --input f16 1 2",
        "diff r r --input f16",
        "verify -r r --input f16",
        "bench -r r --input f16",
    ] {
        for (up, gain, cause) in [
            (
                "1",
                "1e99",
                "`gain` takes finite f32 values, and 1e99 is none",
            ),
            (
                "1",
                "nan",
                "`gain` takes finite f32 values, and nan is none",
            ),
            (
                "-65520",
                "1",
                "`up` takes finite f16 values, and -65520 is none",
            ),
        ] {
            sandbox.fails(
                2,
                &words(&format!("{command} --with up={up} --with gain={gain}")),
                cause,
            );
        }
    }
    sandbox.fails(
        2,
        &words("quantize in -o out -r r --with up=1,inf --with gain=1"),
        "and inf is none",
    );
    sandbox.succeeds(&words(
        "quantize in -o out -r r --with up=-65519,0 --with gain=3.4028235e38",
    ));
}

#[test]
fn an_output_cannot_take_the_name_of_a_part_or_a_tensor() {
    let sandbox = TensorFile::small()
        .with("w.seen", &[1], &[1.0_f32])
        .in_sandbox();
    for name in ["codes", "seen"] {
        let recipe = format!("recipe r {{ format: int8, output {name} per tensor = tensor.amax }}");
        sandbox.fails(
            1,
            &["quantize", "in", "-o", "out", "-r", &recipe],
            "rename the recipe's output",
        );
    }
}

#[test]
fn column_outputs_layouts_and_stacks_have_shapes_of_their_own() {
    let sandbox = TensorFile::default()
        .with("w", &[3, 20, 35], &ramp(2100))
        .in_sandbox();
    let listing = |flags| {
        sandbox.succeeds(&words(&format!("quantize in -o out -r nvfp4 {flags}")));
        TensorFile::load(&sandbox, "out")
            .listing()
            .join(", ")
            .replace("w.", "")
    };
    assert_eq!(
        listing("--scale-layout 128x4"),
        "codes U8 [3, 20, 18], global_scale F32 [1], scales U8 [512]"
    );
    assert_eq!(
        listing("--stack"),
        "codes U8 [3, 20, 18], global_scale F32 [3, 1], scales U8 [3, 20, 3]"
    );
    assert_eq!(
        listing("--outputs columns"),
        "column_codes U8 [3, 20, 18], column_global_scale F32 [1], column_scales U8 [4, 35]"
    );
    assert_eq!(
        listing("--outputs transposed --unpacked"),
        "column_codes U8 [35, 60], column_global_scale F32 [1], column_scales U8 [35, 4]"
    );
    assert_eq!(
        listing("--outputs rows+transposed --stack --scale-layout amd"),
        "codes U8 [3, 20, 18], column_codes U8 [3, 35, 10], column_global_scale F32 [3, 1], column_scales U8 [3, 2048], \
         global_scale F32 [3, 1], scales U8 [3, 2048]"
    );
}

#[test]
fn every_output_and_layout_comes_back() {
    let values = ramp(40 * 70);
    let sandbox = TensorFile::default()
        .with("w", &[40, 70], &ramp(40 * 70))
        .in_sandbox();
    let text = |tile| format!("recipe r {{ tile: {tile}, format: e2m1, scale: e4m3 = amax / 6 }}");
    let [by_rows, by_columns] = ["[1, 16]", "[16, 1]"].map(|tile| {
        fake_quantize(&values, &[40, 70], &Recipe::parse(&text(tile)).unwrap()).unwrap()
    });
    assert_ne!(by_rows, by_columns);
    sandbox.write("r.recipe", text("[1, 16]"));
    for (flags, way_back, expected) in [
        ("--scale-layout=deepgemm", "", &by_rows),
        ("--outputs=rows+columns --scale-layout=128x4", "", &by_rows),
        (
            "--outputs=rows+columns --scale-layout=amd",
            " --from-columns",
            &by_columns,
        ),
        ("--outputs=rows+transposed", " --from-columns", &by_columns),
        ("--outputs=columns", "", &by_columns),
        ("--outputs=transposed --scale-layout=128x4", "", &by_columns),
    ] {
        sandbox.succeeds(&words(&format!("quantize in -o out -r r.recipe {flags}")));
        sandbox.succeeds(&words(&format!("dequantize out -o back{way_back}")));
        assert_eq!(
            TensorFile::load(&sandbox, "back"),
            TensorFile::default().with("w", &[40, 70], expected),
            "{flags}"
        );
    }
    sandbox.succeeds(&words("quantize in -o out -r r.recipe"));
    sandbox.fails(
        1,
        &words("dequantize out -o back --from-columns"),
        "out has no column output",
    );
}

#[test]
fn a_rotation_is_undone_unless_it_is_asked_for() {
    let sandbox = TensorFile::default()
        .with("w", &[17], &[1.0_f32; 17])
        .in_sandbox();
    sandbox.write("r", "recipe r { format: int8, rotation: hadamard(16) }");
    sandbox.succeeds(&words("quantize in -o out -r r"));
    let restored = |flags| {
        assert_eq!(
            sandbox
                .exits(0, &words(&format!("dequantize out -o back{flags}")))
                .stderr,
            ""
        );
        floats(&TensorFile::load(&sandbox, "back"), "w")
    };
    assert_eq!(restored(""), [1.0; 17]);
    assert_eq!(
        restored(" --rotated"),
        [&[4.0][..], &[0.0; 15], &[1.0]].concat()
    );

    let values = ramp(40 * 70);
    sandbox.write(
        "in",
        TensorFile::default().with("w", &[40, 70], &values).bytes(),
    );
    sandbox.write(
        "r",
        "recipe r { format: f16, rotation: hadamard(32), column_rotation: hadamard(+++-+------+-+--) }",
    );
    for outputs in ["rows+columns", "rows+transposed"] {
        sandbox.succeeds(&words(&format!(
            "quantize in -o out -r r --outputs {outputs}"
        )));
        for flags in ["", " --from-columns"] {
            let errors = restored(flags)
                .into_iter()
                .zip(&values)
                .map(|(after, before)| (after - before).abs());
            assert!(errors.fold(0.0, f32::max) < 0.01, "{outputs}{flags}");
        }
    }
}

#[test]
fn a_refused_combination_is_wrong_usage() {
    let sandbox = TensorFile::small().in_sandbox();
    for command in [
        "quantize in -o out",
        "verify",
        "bench --size 64KiB",
        "compile --input bf16 -o out",
    ] {
        let args = format!("{command} -r ggml/q4-k --outputs rows+columns");
        sandbox.fails(2, &words(&args), "has no column output");
    }
}

fn compared(sandbox: &Sandbox, args: &[&str]) -> Value {
    let report: Value =
        serde_json::from_str(&sandbox.succeeds(&[&["compare", "in", "--json"], args].concat()))
            .unwrap();
    report["recipes"][0].clone()
}

#[test]
fn compare_undoes_a_rotation() {
    // This rotates to 16 magnitudes of 1.25, which round to 1, and so comes back as 4.
    let mut values = [0.0_f32; 16];
    values[3] = 5.0;
    let sandbox = TensorFile::default().with("w", &[16], &values).in_sandbox();
    let row = compared(
        &sandbox,
        &[
            "-r",
            "recipe r { format: int4, rotation: hadamard(+++-+------+-+--) }",
        ],
    );
    assert_eq!(row["max_error"], 1.0);
    assert!(
        (row["sqnr_db"].as_f64().unwrap() - 10.0 * 25_f64.log10()).abs() < 1e-9,
        "{row}"
    );
}

#[test]
fn compare_measures_against_what_is_cast() {
    // `x` is 2, -4, 4, -8 and 4, -16, in steps of 3.
    let row = compared(
        &with_inputs(),
        &words("-r product.recipe --with up=more --with weight=1,-2 --with gain=3"),
    );
    assert!(
        (row["sqnr_db"].as_f64().unwrap() - 10.0 * (372.0_f64 / 6.0).log10()).abs() < 1e-9,
        "{row}"
    );
}

#[test]
fn compare_counts_what_the_winner_of_a_search_clips() {
    let sandbox = TensorFile::default()
        .with("w", &[4], &[7.25_f32, 1.0, 1.0, 1.0])
        .in_sandbox();
    let recipe = |more| {
        format!(
            "recipe r {{ tile: [1, 4], format: int4, search s = [1.05, 1], scale: f32 = s, {more} }}"
        )
    };
    // With a scale of 1.05 nothing is clipped, and that wins.
    assert_eq!(
        compared(&sandbox, &["-r", &recipe("")])["clipped_share"],
        0.0
    );
    assert_eq!(
        compared(&sandbox, &["-r", &recipe("").replace("1.05", "2")])["clipped_share"],
        0.25
    );
    sandbox.fails(
        1,
        &["compare", "in", "-r", &recipe("residual: f16 = 0")],
        "both a search and a residual",
    );
}

#[test]
fn choices_that_change_nothing_get_a_note() {
    let sandbox = TensorFile::default()
        .with("a", &[2, 48], &ramp(96))
        .in_sandbox();
    let notes = |fields: &str, layout| {
        let recipe = format!("recipe r {{ format: e4m3, {fields} }}");
        sandbox
            .exits(
                0,
                &[
                    "quantize",
                    "in",
                    "-o",
                    "out",
                    "-r",
                    &recipe,
                    "--scale-layout",
                    layout,
                ],
            )
            .stderr
    };
    assert_eq!(notes("rotation: hadamard(16), scale: f32 = 1", "amd"), "");
    assert!(notes("", "amd").contains("no scales for `--scale-layout amd`"));
    assert!(notes("column_rotation: hadamard(16)", "row-major").contains("only a column output"));
    assert!(
        notes("rotation: hadamard(32)", "row-major")
            .contains("fewer than 32 values, which is not rotated, in 1")
    );
}

#[test]
fn scales_in_the_wrong_order_are_refused() {
    let sandbox = TensorFile::default()
        .with("a", &[4, 64], &ramp(256))
        .in_sandbox();
    sandbox.write(
        "more",
        TensorFile::default()
            .with("given", &[2, 4], &ramp(8))
            .bytes(),
    );
    let recipe =
        "recipe r { tile: [1, 32], input given per tile, format: e4m3, scale: f32 = given }";
    sandbox.fails(
        1,
        &[
            "quantize",
            "in",
            "-o",
            "out",
            "-r",
            recipe,
            "--with",
            "given=more",
        ],
        "rows of 2 tiles",
    );
}
