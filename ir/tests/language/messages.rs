//! Error messages, as a user sees them.

use narrowcast_ir::Recipe;

use crate::support::{messages, mistake, rendered, snapshot, text_of};

#[test]
fn a_mistake_has_a_message_a_place_and_help() {
    let text = "recipe r { format: e4m4 }";
    let mistake = mistake(text);
    assert_eq!(
        (mistake.message(), mistake.help()),
        ("unknown format `e4m4`", Some("did you mean `e4m3`?"))
    );
    assert_eq!(&text[mistake.span()], "e4m4");
}

#[test]
fn outline() {
    let texts = [
        "",
        "format: e4m3",
        "recipe { format: e4m3 }",
        "recipe my-fp8 { format: e4m3 }",
        "recipe r { format: e4m3",
        "recipe r { format: e4m3 } recipe s { format: e5m2 }",
        "recipe r {}",
        "recipe r {\n    format: e4m3\n    tile: [1, 32]\n}",
        "recipe r {\r\n\t// 注释\r\n\tformat: e4m3;\r\n}",
        "# mine\nrecipe r { format: e4m3 }",
        "recipe r { /* format: e4m3 }",
        "recipe r { format： e4m3 }",
    ];
    snapshot!(rendered(texts.map(str::to_owned)));
}

#[test]
fn fields() {
    snapshot!(messages(&[
        "scales: f32 = amax",
        "block_size: 32",
        "m = 448 / amax",
        "tile = [1, 32]",
        "tile: 32",
        "tile: [32]",
        "tile: [1x32]",
        "tile: [0, 32]",
        "tile: [1, -1]",
        "FORMAT: e5m2",
        "rounding: nearest",
        "overflow: clamp",
        "negative_zero: 0",
        "scale: amax / 448",
        "scale: format.max / amax",
        "scale: f32",
        "scale: fp32 = amax",
        "zero_point: int8 = 0",
        "residual: f32 = x - code",
        "residual: input = x - code",
        "let a: f32 = 1",
        "param a",
        "let a = 1, param a = 2",
        "let scale = 1",
        "param a = amax",
    ]));
}

#[test]
fn formats() {
    let formats = [
        "e4m4",
        "fp8",
        "\"e4m3\"",
        "f32",
        "float(exponent = 3)",
        "float(exp = 3)",
        "float(exponent = 3, exponent = 4)",
        "float(exponent = 9, mantissa = 2, specials = none)",
        "float(exponent = 3, mantissa = 2, specials = inf)",
        "codebook(0)",
        "codebook(0, -0)",
        "codebook(0, 1, ties = down)",
        "codebook(0, 1, ties = up, ties = up)",
        "codebook(0, 1, 2), rounding: up",
        "int8, scale: f32 = format.eps",
    ];
    snapshot!(rendered(
        formats.map(|format| text_of(&format!("format: {format}")))
    ));
}

#[test]
fn expressions() {
    snapshot!(messages(&[
        "scale: f32 = amx",
        "scale: f32 = global_amax",
        "scale: f32 = amax(x)",
        "scale: f32 = max(abs(x))",
        "scale: f32 = amax.max(1)",
        "scale: f32 = tensr.amax",
        "scale: f32 = e4m4.max",
        "scale: f32 = tile.median",
        "scale: f32 = f32::MAX",
        "scale: f32 = pow2_cel(amax)",
        "scale: f32 = log2(amax)",
        "scale: f32 = 2^-127",
        "scale: f32 = pow2(0.5)",
        "scale: f32 = 0x1p-3",
        "scale: f32 = .5",
        "scale: f32 = 1e39",
        "scale: f32 = 1e-46",
        "scale: f32 = (amax + 1",
        "scale: f32 = amax *",
        "scale: f32 = if amax > 0 { 1 } else { 2 }",
        "scale: f32 = select(amax, 1, 2)",
        "scale: f32 = select(amax = 0, 1, 2)",
        "scale: f32 = amax > 0",
        "element: select(0 < x < 1, 1, 2)",
        "element: round(x)",
        "element: round(x, bf16, stochastic)",
        "element: x * m, let m = 2",
        "let m = m + 1",
    ]));
}

#[test]
fn order() {
    snapshot!(messages(&[
        "element: x / scale",
        "let unused = zero_point",
        "scale: f32 = abs(x)",
        "global_scale: f32 = amax",
        "scale: f32 = scale * 2",
        "scale: f32 = zero_point, zero_point: 1",
        "value: code * amax",
    ]));
}

#[test]
fn inputs_and_outputs() {
    let nine = String::from_iter((0..9).map(|number| format!("input i{number} per tensor, ")));
    snapshot!(messages(&[
        "input: bf16",
        "input up",
        "input per element",
        "input up per row",
        "input up per channel",
        "input up: e4m3 per element",
        "input up per element = 1",
        "input residual per element",
        "input amax per tensor",
        "output seen = tensor.amax",
        "output seen per tensor",
        "output seen per tensor = amax",
        "output seen per column = input",
        "output seen per element = x",
        "output seen per tile = code",
        "input s per tile, global_scale: f32 = s",
        "input s per tensor, value: code * s",
        "input w per column, scale: f32 = w",
        "x: input * up, input up per element",
        "x: input * up",
        &nine,
    ]));
}

#[test]
fn work_before_the_cast() {
    snapshot!(messages(&[
        "x = input * 2",
        "x: x * 2",
        "x: input / amax",
        "x: e5m2 = input",
        "input s per tile, x: input / s",
        "x: rms_norm(input)",
        "x: rmsnorm(input, 1e-6)",
        "x: relu(input)",
        "x: input / sum(input)",
        "element: input",
        "scale: f32 = row_mean(abs(x))",
        "x: row_sum(input) + row_sum(input) + row_sum(input) + row_sum(input) + row_sum(input)",
        "rotation: 32",
        "rotation: hadamard(24)",
        "rotation: hadamard(+-+-)",
        "rotation: hadamard(1, -1, 1, 1)",
    ]));
}

#[test]
fn searches() {
    snapshot!(messages(&[
        "search: [6, 4]",
        "search s = 6",
        "tile: [1, 16], search s = [6]",
        "tile: [1, 16], search s = [1, 2, 3, 4, 5, 6, 7, 8, 9]",
        "tile: [1, 16], search s = [1, 2], search t = [1, 2]",
        "tile: [1, 16], search s = [1, x], scale: f32 = s",
        "tile: [1, 16], search s = [1, scale], scale: f32 = s",
        "tile: [1, 16], search s = [1, 2], global_scale: f32 = s",
        "tile: [1, 16], search s = [1, 2], scale: f32 = s, value: code * s",
        "tile: [1, 16], search s = [1, 2], scale: f32 = amax",
        "tile: [1, *], search s = [1, 2], scale: f32 = s",
        "tile: [1, 16], search s = [1, 2] weighted x, scale: f32 = s",
        "tile: [1, 16], search s = [1, 2] weighted by code, scale: f32 = s",
        "tile: [1, 16], search s = [1, 2] weighted by s, scale: f32 = s",
        "tile: [1, 16], search s = [1, 2], scale: f32 = tensor.max(s)",
        "tile: [1, 16], search s = [1, 2], repeat _ in 0..2 with a = s { a = a * a }, scale: f32 = a",
    ]));
}

#[test]
fn settings() {
    let fp8 = |settings| format!("transformer-engine/fp8-current{settings}");
    let specs = [
        "mxfp9".to_owned(),
        "torchao/nvfp".to_owned(),
        "mxfp8(epsilon=1)".to_owned(),
        fp8("(epsilom=1)"),
        fp8("(epsilon=1, epsilon=2)"),
        fp8("(epsilon=true)"),
        fp8("(epsilon=1 < 2)"),
        fp8("(epsilon=amax)"),
        fp8("(pow2=1)"),
        fp8("(epsilon=1"),
        fp8("(1e-6)"),
    ];
    let errors = specs.map(|spec| format!("error: {}\n\n", spec.parse::<Recipe>().unwrap_err()));
    snapshot!(errors.concat());
}
