//! Plants faults, by checking one recipe's kernel against another's reference, and reads the
//! reports.

use super::case::Content;
use super::tally::ulps;
use super::*;
use crate::analysis::probe::{CodeGrid, Frame, RowGroups, ValueKind};
use crate::{Cast, Format, Kernel, Recipe};

fn recipe(fields: &str) -> Recipe {
    Recipe::parse(&format!("recipe r {{ {fields} }}")).unwrap()
}

fn planted(right: &str, wrong: &str, operation: Operation) -> KernelCheck {
    let check = |fields| {
        KernelCheck::new(Kernel::new(&recipe(fields), operation, Dtype::F32).unwrap()).unwrap()
    };
    let mut planted = check(right);
    planted.kernel = check(wrong).kernel;
    planted
}

/// The report of a check that must fail on one row of values.
fn failure(check: KernelCheck, values: &[f32]) -> String {
    let shape = [1, values.len()];
    let case = TestCase {
        content: Content::Values(ValueKind::Gaussian),
        shape,
        seed: 0,
        origin: [0, 0],
        launch: None,
    };
    let input = CodeGrid::input(
        Dtype::F32,
        shape,
        values.iter().map(|value| value.to_bits()),
    );
    let tally = check.run(&case, &input, &RunOptions::new()).unwrap();
    assert!(!tally.is_clean());
    section("heading", &[check], &[tally])
}

#[test]
fn wrong_codes_are_reported_with_their_input_and_distance() {
    let check = planted(
        "format: e4m3",
        "format: e4m3, element: x * 2, overflow: ieee",
        Operation::Quantize,
    );
    insta::assert_snapshot!(failure(check, &[0.0, 1.0, -0.002, 300.0]), @r"
    heading
      quantize to dense              FAILED
        codes: 3 of 4 differ, by at most 8 ulps; in 1, one side is NaN or both are
          codes[0, 1] of 1 x 4, gaussian: expected 0x38 = 1.0, found 0x40 = 2.0, 8 ulps apart (input 0x3f800000 = 1.0, tile amax 300.0)
          codes[0, 2] of 1 x 4, gaussian: expected 0x81 = -0.001953125, found 0x82 = -0.00390625, 1 ulp apart (input 0xbb03126f = -0.002, tile amax 300.0)
          codes[0, 3] of 1 x 4, gaussian: expected 0x79 = 288.0, found 0x7f = NaN (input 0x43960000 = 300.0, tile amax 300.0)
    ");
}

#[test]
fn a_wrong_scale_is_measured_in_its_own_format() {
    let fields = |scale| format!("tile: [1, 2], format: int4, scale: e8m0 = {scale}, element: x");
    let report = failure(
        planted(
            &fields("amax"),
            &fields("min(amax, 1)"),
            Operation::Quantize,
        ),
        &[1.0, 0.5, -4.0],
    );
    let example = "scales[0, 1] of 1 x 3, gaussian: expected 0x81 = 4.0, found 0x7f = 1.0, 2 ulps apart (tile amax 4.0)";
    assert!(
        report.contains(example) && !report.contains("codes"),
        "{report}"
    );
}

#[test]
fn a_wrong_value_is_reported_with_its_parts() {
    let check = planted(
        "format: int4",
        "format: int4, value: code * 1.0000002",
        Operation::Dequantize,
    );
    let report = failure(check, &[2.0]);
    assert!(
        report.contains("found 0x40000002 = 2.0000005, 2 ulps apart (codes 0x2 = 2.0)"),
        "{report}"
    );
}

#[test]
fn the_test_values_catch_rare_faults() {
    let fields =
        |more| format!("tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax / 448), {more}");
    let right = fields("element: x / scale");
    for fault in [
        "element: x / scale, rounding: nearest_away",
        "element: x / scale + 0",
        "element: select(abs(x) < f32.tiny, x * 0, x) / scale",
        "element: select(is_nan(x), 0, x / scale)",
        "element: select(is_infinite(x), 0, x / scale)",
        "element: select(abs(x) == f32.max, 0, x) / scale",
    ] {
        let check = planted(&right, &fields(fault), Operation::Quantize);
        let recipe = recipe(&right);
        let run = |case| {
            check
                .run(case, &case.tensor(&recipe, Dtype::F32), &RunOptions::new())
                .unwrap()
        };
        assert!(
            TestCase::awkward(&recipe, false, 0)
                .iter()
                .any(|case| !run(case).is_clean()),
            "{fault}"
        );
    }
}

#[test]
fn spare_bits_that_are_not_zero_fail() {
    let kernel = Kernel::new(&recipe("format: int3"), Operation::Quantize, Dtype::F32).unwrap();
    let expected = Frame::whole([2, 3]).outputs(&kernel).unwrap().remove(0);
    let mut found = expected.clone();
    let mut tally = Tally::default();
    found.bytes[3] = 0b10;
    tally.compare(&expected, &found, &"", |_| None);
    assert_eq!(
        tally.to_string(),
        "FAILED\n    codes: the spare bits differ at the end of 1 row\n"
    );
}

#[test]
fn an_exhaustive_case_catches_a_fault() {
    let check = planted(
        "format: int4",
        "format: int4, element: -x",
        Operation::Quantize,
    );
    let case = &TestCase::exhaustive(Dtype::F32, 0)[0x3f80_0000 >> 18];
    let tally = check
        .run(
            case,
            &case.tensor(check.kernel.recipe(), Dtype::F32),
            &RunOptions::new(),
        )
        .unwrap();
    assert!(!tally.is_clean());
}

#[test]
fn exhaustive_cases_hold_every_pattern_once() {
    let recipe = recipe("format: e4m3");
    let patterns = |case: &TestCase, dtype| {
        let grid = case.tensor(&recipe, dtype);
        grid.positions()
            .map(|position| grid.code(position))
            .collect::<Vec<_>>()
    };
    assert!(
        TestCase::exhaustive(Dtype::F16, 0)
            .iter()
            .flat_map(|case| patterns(case, Dtype::F16))
            .eq(0..=0xffff)
    );

    let cases = TestCase::exhaustive(Dtype::F32, 0);
    let mut next = 0_u64;
    for case in &cases {
        assert!(case.content == Content::Patterns(next as u32));
        next += case.elements();
    }
    assert_eq!(next, 1 << 32);
    assert_eq!(
        patterns(&cases[cases.len() - 1], Dtype::F32).last(),
        Some(&u32::MAX)
    );
}

#[test]
fn ulps_count_the_steps_between_values_in_order() {
    let codebook = recipe("format: codebook(-1, 0, 0.25, 1)").format().clone();
    for format in Format::named()
        .map(|(_, format)| format)
        .filter(|format| format.bits() <= 8)
        .chain([codebook])
    {
        let codes = || 0..1_u32 << format.bits();
        let mut values: Vec<f32> = codes()
            .map(|code| format.decode(code))
            .filter(|x| !x.is_nan())
            .collect();
        values.sort_by(f32::total_cmp);
        values.dedup();
        let ranks: Vec<_> = codes()
            .map(|code| values.iter().position(|&x| x == format.decode(code)))
            .collect();
        for (a, b) in codes().flat_map(|a| codes().map(move |b| (a, b))) {
            let steps = ranks[a as usize]
                .zip(ranks[b as usize])
                .map(|(a, b)| a.abs_diff(b) as u64);
            assert_eq!(ulps(&format, a, b), steps, "{format}: {a:#x} and {b:#x}");
        }
    }
    let code = |value: f32| Format::F32.encode(value.into(), Cast::IEEE);
    assert_eq!(
        ulps(&Format::F32, code(f32::MIN), code(f32::INFINITY)),
        Some(0xfeff_ffff)
    );
}

#[test]
fn a_wrong_output_is_reported_by_name_with_the_inputs_behind_it() {
    let fields = |sum| format!("format: int4, input up per column, output sum per element = {sum}");
    let mut check = planted(
        &fields("input + up"),
        &fields("input - up"),
        Operation::Quantize,
    );
    check.numbers.insert("up".to_owned(), 2.0);
    let report = failure(check, &[1.0]);
    assert!(
        report.contains("sum[0, 0] of 1 x 1") && report.contains("= 1.0, up 0x40000000 = 2.0)"),
        "{report}"
    );
}

#[test]
fn generated_inputs_and_groups_catch_faults() {
    let fields = |more| {
        format!(
            "format: e4m3, input a per element, input b per element, input c per tensor, {more}"
        )
    };
    let catches = |check: KernelCheck| {
        let recipe = check.kernel.recipe();
        let run = |case| {
            check
                .run(case, &case.tensor(recipe, Dtype::F32), &RunOptions::new())
                .unwrap()
        };
        TestCase::awkward(recipe, true, 0)
            .iter()
            .any(|case| !run(case).is_clean())
    };
    for fault in ["x: b * c", "x: input * c", "x: a", "x: a * abs(c)"] {
        assert!(
            catches(planted(
                &fields("x: a * c"),
                &fields(fault),
                Operation::Quantize
            )),
            "{fault}"
        );
    }

    let grouped =
        Kernel::builder(&recipe("format: e4m3"), Operation::Quantize, Dtype::F32).grouped(true);
    let cases = TestCase::awkward(&recipe("format: e4m3"), true, 0);
    let frames: Vec<_> = cases
        .iter()
        .map(|case| case.frame(grouped.spec()))
        .collect();
    let has = |test: fn(&RowGroups) -> bool| {
        frames
            .iter()
            .any(|frame| frame.shape[0] > 30 && frame.groups.as_ref().is_some_and(test))
    };
    assert!(has(|groups| matches!(groups, RowGroups::Stack(2..))));
    assert!(has(
        |groups| matches!(groups, RowGroups::Ends(ends) if ends.windows(2).any(|pair| pair[0] == pair[1]))
    ));
}

#[test]
fn only_a_kernel_of_version_1_may_overflow_and_only_where_values_saturate() {
    let mut spec = Kernel::builder(&recipe("format: e4m3"), Operation::Dequantize, Dtype::F16)
        .spec()
        .clone();
    let output = |codes: [u32; 4]| {
        let mut grid = CodeGrid::input(Dtype::F16, [1, 4], codes);
        grid.outline.port = narrowcast_ir::internal::Port::Output;
        grid
    };
    let found = output([0x7c00, 0xfc00, 0x7c00, 0x7c00]);
    let mut expected = output([0x7bff, 0xfbff, 0x7bfe, 0xfbff]);
    assert_eq!(version_1::expect_overflows(&spec, &mut expected, &found), 0);
    spec.is_version_1 = true;
    assert_eq!(version_1::expect_overflows(&spec, &mut expected, &found), 2);
    assert_eq!(
        expected.bytes,
        output([0x7c00, 0xfc00, 0x7bfe, 0xfbff]).bytes
    );
    assert_eq!(
        version_1::differences(&spec, 2, true),
        "    it was stored in format version 1, so it gives infinity for 2 values that would now saturate: \
         compile it again\n"
    );
}
