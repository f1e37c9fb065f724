use crate::support::Sandbox;

fn explain(recipe: &str, more: &[&str]) -> String {
    Sandbox::new().succeeds(&[&["explain", "--recipe", recipe], more].concat())
}

/// What follows `name` on each line that starts with it, with single spaces.
fn rows(trace: &str, name: &str) -> Vec<String> {
    let lines = trace
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    lines
        .filter(|words| words.first() == Some(&name))
        .map(|words| words[1..].join(" "))
        .collect()
}

#[test]
fn multiplying_and_dividing_by_a_scale_give_different_codes() {
    let multiplies =
        "recipe r { format: e4m3, let m = 448 / amax, scale: f32 = 1 / m, element: x * m }";
    let divides = "recipe r { format: e4m3, scale: f32 = amax / 448 }";
    let values = ["0.1", "4.875", "13"];
    assert!(rows(&explain(multiplies, &values), "4.875")[0].contains("0x73 = 176.0"));
    assert!(rows(&explain(divides, &values), "4.875")[0].contains("0x72 = 160.0"));
}

#[test]
fn each_step_is_shown_at_its_level() {
    let recipe = "recipe r {
        tile: [1, 2], format: uint4, param steps = 15, global_scale: f32 = tensor.amax / 8,
        let flat = tile.max == tile.min,
        scale: e8m0 = select(flat, 1, (tile.max - tile.min) / steps), zero_point: -tile.min / scale,
        let moved = x / scale + zero_point, element: moved, value: (code - zero_point) * scale }";
    insta::assert_snapshot!(explain(recipe, &["-1", "6.25", "16"]), @r"
    r: f32 to uint4, nearest_even, tile [1, 2]
      tensor.amax   16.0
      global_scale  2.0 -> f32 0x40000000 = 2.0
      steps         15.0

      tile [0, 0]
      tile.max      6.25
      tile.min      -1.0
      flat          false
      scale         0.48333332 -> e8m0 0x7e = 0.5
      zero_point    2.0 -> uint4 0x2 = 2.0

      x     moved  element  code        value  error
      -1.0  0.0    0.0      0x0 = 0.0   -1.0   0.0
      6.25  14.5   14.5     0xe = 14.0  6.0    -0.25

      tile [0, 1]
      tile.max      16.0
      tile.min      16.0
      flat          true
      scale         1.0 -> e8m0 0x7f = 1.0
      zero_point    -16.0 -> uint4 0x0 = 0.0

      x     moved  element  code        value  error
      16.0  16.0   16.0     0xf = 15.0  15.0   -1.0
    ");
}

#[test]
fn negative_and_special_values_mix_with_flags() {
    let args = "explain -inf -1e-3 --input bf16 NaN -.5 -0 inf -r ieee.recipe -nan";
    let sandbox = Sandbox::new();
    sandbox.write("ieee.recipe", "recipe r { format: e5m2, overflow: ieee }");
    let trace = sandbox.succeeds(&args.split(' ').collect::<Vec<_>>());
    let inputs: Vec<_> = trace
        .lines()
        .skip(3)
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert_eq!(
        inputs,
        ["-inf", "-0.0009994507", "NaN", "-0.5", "-0.0", "inf", "NaN"]
    );
}

#[test]
fn values_fill_tiles_of_any_shape() {
    for (tile, amaxes) in [
        ("[1, 2]", &["2.0", "4.0", "5.0"][..]),
        ("[3, 1]", &["3.0", "5.0"]),
        ("[2, 2]", &["4.0", "5.0"]),
        ("[*, 1]", &["5.0"]),
        ("[1, *]", &["5.0"]),
        ("[128, 128]", &["5.0"]),
    ] {
        let recipe = format!("recipe r {{ tile: {tile}, format: int8, scale: f32 = amax }}");
        assert_eq!(
            rows(&explain(&recipe, &["1", "2", "3", "4", "5"]), "amax"),
            amaxes,
            "{tile}"
        );
    }
}

#[test]
fn stochastic_codes_are_those_of_the_library() {
    use narrowcast::{Dtype, Kernel, Operation, Recipe, RunOptions, Tensor};

    let text = "recipe r { format: uint8, rounding: stochastic }";
    let kernel = Kernel::new(
        &Recipe::parse(text).unwrap(),
        Operation::Quantize,
        Dtype::F32,
    )
    .unwrap();
    let input = Tensor::new(&[0.5_f32; 24], &[24]).unwrap();
    let quantized = kernel.quantize(input, &RunOptions::new().seed(5)).unwrap();
    let trace = explain(text, &[&["--seed", "5"][..], &["0.5"; 24]].concat());
    let codes: Vec<u8> = rows(&trace, "0.5")
        .iter()
        .map(|row| row.contains("0x01").into())
        .collect();
    assert_eq!(codes, quantized.codes());
}

#[test]
fn a_word_that_is_no_number_is_named() {
    Sandbox::new().fails(2, &["explain", "-r", "mxfp4", "1", "two"], "'two'");
    Sandbox::new().fails(2, &["explain", "-r", "mxfp4"], "<VALUE>");
}

#[test]
fn work_before_the_cast_a_search_and_outputs_are_steps_too() {
    let recipe = "recipe r {
        tile: [1, 2], format: int4, input up per element, input gain per tensor, output sum per element = input + up,
        let mean = row_mean(sum), x: (sum - mean) * gain, search s = [2, 3], scale: f32 = s, output seen per tile = amax }";
    insta::assert_snapshot!(explain(recipe, &["--with", "up=-1,0,1,2", "--with", "gain=3", "1", "2", "3", "4"]), @r"
    r: f32 to int4, nearest_even, tile [1, 2]
      gain          3.0

      tile [0, 0]
      candidate 1   2.0, error 0.03125
      candidate 2   3.0, error 0.0
      s             3.0
      scale         3.0 -> f32 0x40400000 = 3.0
      amax          9.0
      seen          9.0

      input  up    sum  mean  x     element  code        value  error
      1.0    -1.0  0.0  3.0   -9.0  -3.0     0xd = -3.0  -9.0   0.0
      2.0    0.0   2.0  3.0   -3.0  -1.0     0xf = -1.0  -3.0   0.0

      tile [0, 1]
      candidate 1   2.0, error 0.03125
      candidate 2   3.0, error 0.0
      s             3.0
      scale         3.0 -> f32 0x40400000 = 3.0
      amax          9.0
      seen          9.0

      input  up   sum  mean  x    element  code       value  error
      3.0    1.0  4.0  3.0   3.0  1.0      0x1 = 1.0  3.0    0.0
      4.0    2.0  6.0  3.0   9.0  3.0      0x3 = 3.0  9.0    0.0
    ");
    Sandbox::new().fails(2, &["explain", "-r", recipe, "1"], "has the input `up`");
    Sandbox::new().fails(
        2,
        &[
            "explain",
            "-r",
            recipe,
            "--with=up=1,2",
            "--with=gain=1",
            "1",
        ],
        "takes 1 or one for all, not 2",
    );
}

#[test]
fn a_rotation_shows_each_element_before_and_after() {
    let trace = explain(
        "recipe r { format: int8, rotation: hadamard(16) }",
        &["2"; 17],
    );
    let rotated: Vec<_> = rows(&trace, "2.0")
        .iter()
        .map(|row| row[..3].to_owned())
        .collect();
    assert_eq!(rotated, [&["8.0"][..], &["0.0"; 15], &["2.0"]].concat());
}

#[test]
fn rounds_outer_tiles_and_fields_are_shown() {
    let recipe = "recipe r { tile: [1, 2], tile block: [1, 4], format: uint4,
        repeat k in 1..=2 with s = amax { s = (s + tile.mean(abs(x))) / k },
        store low: f16 per block = block.min, scale: f32 = s,
        element: (x - low) / scale, value: code * scale + low }";
    let trace = explain(recipe, &["1", "2", "3", "-4"]);
    let rounds = [
        "1 k = 1.0, s = 3.5",
        "2 k = 2.0, s = 2.5",
        "1 k = 1.0, s = 7.5",
        "2 k = 2.0, s = 5.5",
    ];
    assert_eq!(rows(&trace, "round"), rounds);
    assert_eq!(rows(&trace, "low")[0], "-4.0 -> f16 0xc400 = -4.0");
    assert_eq!(rows(&trace, "3.0"), ["1.2727273 0x1 = 1.0 1.5 -1.5"]);
}
