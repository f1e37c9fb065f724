use serde_json::{Value, json};

use crate::support::Sandbox;

fn report(more: &[&str]) -> Value {
    serde_json::from_str(&Sandbox::new().succeeds(&[&["bench", "--json"], more].concat())).unwrap()
}

#[test]
fn the_limit_moves_the_bytes_that_each_operation_does() {
    // 4096 values of bf16, and as NVFP4: codes, a scale for each 16, and a global scale.
    let wide = 8192;
    let parts = 2048 + 256 + 4;
    for (op, read, written) in [
        ("quantize", wide, parts),
        ("dequantize", parts, wide),
        ("fake-quantize", wide, wide),
    ] {
        let report = report(&[
            "--recipe",
            "nvfp4",
            "--size",
            "8KiB",
            "--op",
            op,
            "--threads",
            "1",
        ]);
        let counts = [
            "bytes",
            "bytes_read",
            "bytes_written",
            "rows",
            "columns",
            "threads",
        ]
        .map(|key| &report[key]);
        assert_eq!(json!(counts), json!([wide, read, written, 1, 4096, 1]));

        let number = |key: &str| report[key].as_f64().unwrap();
        assert!(
            (number("ratio") * number("limit_gb_per_s") / number("gb_per_s") - 1.0).abs() < 1e-9
        );
        assert!(number("compile_ms") >= 0.0);
    }
}

#[test]
fn the_report_names_what_was_timed() {
    let flags = "--recipe mxfp6 --input F32 --size 1000 --columns 33 --data half-zeros --backend reference --threads 2";
    let report = report(&flags.split(' ').collect::<Vec<_>>());
    let keys = [
        "recipe", "op", "input", "data", "backend", "threads", "rows", "bytes",
    ];
    assert_eq!(
        json!(keys.map(|key| &report[key])),
        json!([
            "ocp_mxfp6_e2m3",
            "quantize",
            "f32",
            "half-zeros",
            "reference",
            2,
            7,
            924
        ])
    );
}

#[test]
fn the_plain_report_has_a_line_for_each_figure() {
    let report =
        Sandbox::new().succeeds(&["bench", "-r", "mxfp8", "--size", "8 kib", "--threads", "1"]);
    let labels: Vec<_> = report
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(labels, ["quantize", "kernel", "limit", "ratio", "compile"]);
}

#[test]
fn sizes_that_make_no_sense_are_refused() {
    let refuses = |more: &[&str], cause| {
        Sandbox::new().fails(2, &[&["bench", "-r", "mxfp8"], more].concat(), cause)
    };
    refuses(&["--size", "1PiB"], "at most 16.0 GiB");
    refuses(
        &["--size", "99999999999999999999999GiB"],
        "at most 16.0 GiB",
    );
    refuses(&["--size", "0"], "less than one row");
    refuses(&["--columns", "4000000000"], "less than one row");
    refuses(&["--columns", "0"], "--columns");
    refuses(&["--size", "big"], "--size");
}

#[test]
fn inputs_outputs_and_padding_count_as_bytes_moved() {
    let recipe = "recipe r { tile: [1, 32], format: e4m3, input up per element, input weight: f32 per column,
        output sum per element = input + up, x: sum * weight, scale: e8m0 = amax }";
    let flags = "--size 16KiB --columns 128 --threads 1 --outputs rows+transposed --scale-layout 128x4 --stack 2";
    let report = report(&[&["-r", recipe][..], &flags.split(' ').collect::<Vec<_>>()].concat());
    let keys = [
        "bytes_read",
        "bytes_written",
        "outputs",
        "scale_layout",
        "groups",
    ];
    let read = 2 * 16384 + 512;
    let written = 16384 + 2 * (8192 + 2 * 512);
    assert_eq!(
        json!(keys.map(|key| &report[key])),
        json!([read, written, "rows+transposed", "128x4", 2])
    );
}

#[test]
fn uneven_groups_are_dequantized_too() {
    let args =
        "bench -r nvfp4 --size 64KiB --threads 1 --op dequantize --groups 3 --scale-layout amd";
    let report = Sandbox::new().succeeds(&args.split(' ').collect::<Vec<_>>());
    assert!(
        report.starts_with("dequantize modelopt_nvfp4, amd scales, 3 groups, 8 x 4096 "),
        "{report}"
    );
}
