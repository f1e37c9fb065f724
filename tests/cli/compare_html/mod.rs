//! `compare --html`.

mod output;
mod page;

use narrowcast::Preset;
use page::{Chart, Page};
use serde_json::Value;

use crate::support::Sandbox;
use crate::tensors::{TensorFile, ramp};

const INT4: &str = "recipe whole { format: int4 }";
const FRONTIER: &str = "#1F5FC4";
const BEATEN: &str = "#FFFFFF";
const NORMAL: &str = "#7FA6DF";
const SUBNORMAL: &str = "#F0B44C";
const FLUSHED: &str = "#5B3F94";
const CLIPPED: &str = "#D63F3A";

fn file_of(values: &[f32]) -> Sandbox {
    TensorFile::default()
        .with("w", &[values.len()], values)
        .in_sandbox()
}

fn cast(format: &str) -> String {
    format!("recipe to_{format} {{ format: {format} }}")
}

/// Checks each bar's colour, place and share. `ticks` are two labels of the axis with their places.
#[track_caller]
fn assert_bars(chart: Chart, ticks: [(&str, f64); 2], expected: &[(&str, &[(f64, f64)])]) {
    let [(left, from), (right, to)] = ticks.map(|(label, place)| (chart.x_of(label), place));
    let pixels_per_percent = (chart.y_of("0%") - chart.y_of("20%")) / 20.0;
    for (colour, bars) in expected {
        let drawn = chart.bars(colour);
        assert_eq!(drawn.len(), bars.len(), "{colour}");
        for ([start, end, height], (place, percent)) in drawn.into_iter().zip(*bars) {
            let x = left + (place - from) / (to - from) * (right - left);
            assert!(
                (start - 1.0..=end + 1.0).contains(&x),
                "{place} lies at {x}, not in {start}..{end}"
            );
            assert!(
                (height - percent * pixels_per_percent).abs() < 3.0,
                "{place} is {height} high"
            );
        }
    }
}

/// No label covers another, or a point.
#[track_caller]
fn assert_labels_are_clear(chart: Chart) {
    let labels = chart.labels("monospace");
    let boxes = labels.iter().map(|label| {
        (
            label.x,
            label.y,
            3.6 * label.text.chars().count() as f64,
            7.0,
        )
    });
    let points = [FRONTIER, BEATEN]
        .into_iter()
        .flat_map(|fill| chart.points(fill));
    let all: Vec<_> = boxes.chain(points.map(|(x, y)| (x, y, 5.0, 5.0))).collect();
    for (index, (label, a)) in labels.iter().zip(&all).enumerate() {
        for b in &all[index + 1..] {
            assert!(
                (a.0 - b.0).abs() >= a.2 + b.2 || (a.1 - b.1).abs() >= a.3 + b.3,
                "{label:?} covers {b:?}"
            );
        }
    }
}

#[test]
fn the_tables_follow_the_definitions() {
    // These come back as 7, -8, 0 and 0, then 7, -8, 1 and 2.
    let file = TensorFile::default()
        .with("a", &[4], &[9.0_f32, -8.0, 0.25, 0.0])
        .with(
            "b",
            &[2, 2],
            &[7.0, -8.25, 1.0, 2.0].map(narrowcast::f16::from_f32),
        )
        .with("exact", &[], &[0.0_f32])
        .with::<f32>("empty", &[0, 3], &[]);
    let page = Page::of(&file.in_sandbox(), &[INT4]);
    let row = &page.table("recipes")[0];
    // Nine codes take five bytes.
    assert_eq!(
        row[..6],
        ["1 whole", "4.44", "18.11", "2.00e0", "22.22%", "11.11%"]
    );
    // 145.0625 / 4.0625, and 122.0625 / 0.0625.
    let tensors = [
        &["All tensors", "", "18.11"][..],
        &["Matrices: 1 of 1", "", ""],
        &["b", "2×2", "32.91"],
        &["Median tensor", "", "32.91"],
        &["Vectors and scalars: 1 of 2", "", ""],
        &["a", "4", "15.53"],
        &["Median tensor", "", "15.53"],
    ];
    assert_eq!(page.table("tensors"), tensors);
    assert_eq!(
        page.shares(1),
        [
            "in range 44.44%",
            "flushed 11.11%",
            "clipped 22.22%",
            "22.22% zero to begin with"
        ]
    );
}

#[test]
fn a_histogram_shows_the_scaled_elements() {
    let elements = [-7.0, -0.5, 0.125, 0.125, 3.0, 3.0, 3.0, 3.0, 6.0, 100.0];
    // The search must survive the probe, whose own names must not clash with the recipe's.
    let recipe =
        "recipe r { tile: [1, 16], format: e2m1, search probed0 = [1e9, 4], scale: f32 = probed0 }";
    let page = Page::of(&file_of(&elements.map(|element| 4.0 * element)), &[recipe]);
    assert_eq!(
        page.shares(1),
        [
            "normal 50.00%",
            "subnormal 10.00%",
            "flushed 20.00%",
            "clipped 20.00%"
        ]
    );
    let bars: [(_, &[_]); 4] = [
        (NORMAL, &[(3.0, 40.0), (6.0, 10.0)]),
        (SUBNORMAL, &[(-0.5, 10.0)]),
        (FLUSHED, &[(0.125, 20.0)]),
        (CLIPPED, &[(-7.0, 10.0), (8.0, 10.0)]),
    ];
    assert_bars(page.histogram(1), [("−6", -6.0), ("6", 6.0)], &bars);
}

#[test]
fn a_float_of_many_octaves_has_a_logarithmic_axis() {
    let values = [
        1e-30,
        0.005,
        -0.005,
        1.1,
        -1.1,
        1.1,
        1.9,
        1.9,
        600.0,
        f32::NEG_INFINITY,
    ];
    let page = Page::of(&file_of(&values), &[&cast("e4m3")]);
    assert_eq!(
        page.shares(1),
        [
            "normal 50.00%",
            "subnormal 20.00%",
            "flushed 10.00%",
            "clipped 20.00%"
        ]
    );
    let bars: [(_, &[_]); 4] = [
        (NORMAL, &[(1.1_f64.log2(), 30.0), (1.9_f64.log2(), 20.0)]),
        (SUBNORMAL, &[(0.005_f64.log2(), 20.0)]),
        (FLUSHED, &[(-11.9, 10.0)]),
        (CLIPPED, &[(600_f64.log2(), 10.0), (9.9, 10.0)]),
    ];
    assert_bars(
        page.histogram(1),
        [("1", 0.0), ("448", 448_f64.log2())],
        &bars,
    );
}

#[test]
fn flushing_goes_by_what_a_code_stands_for() {
    let recipes = [
        "recipe table { format: codebook(-1, 0, 2, 4) }",
        "recipe shifted { format: uint3, element: x + 1, value: code - 1 }",
        "recipe offset { format: uint4, zero_point: 1 }",
    ];
    let page = Page::of(
        &file_of(&[-3.0, 0.25, -0.25, 2.0, 2.0, 2.0, 4.0, 4.0]),
        &recipes,
    );
    for number in 1..=3 {
        assert_eq!(
            page.shares(number),
            ["in range 62.50%", "flushed 25.00%", "clipped 12.50%"]
        );
    }
}

#[test]
fn the_frontier_has_the_recipes_that_nothing_beats() {
    let twin = "recipe twin { format: e2m1 }";
    let recipes = [
        &cast("f16"),
        &cast("int8"),
        &cast("e4m3"),
        INT4,
        &cast("e2m1"),
        twin,
        &cast("bf16"),
    ];
    let page = Page::of(&TensorFile::small().in_sandbox(), &recipes);
    let names = [
        "1 to_e2m1",
        "2 twin",
        "3 whole",
        "4 to_e4m3",
        "5 to_int8",
        "6 to_f16",
        "7 to_bf16",
    ];
    assert_eq!(page.column("recipes", 0), names);
    let standings = [
        "frontier",
        "frontier",
        "beaten by 1 to_e2m1",
        "frontier",
        "beaten by 4 to_e4m3",
        "frontier",
        "frontier",
    ];
    assert_eq!(page.column("recipes", 7), standings);

    let chart = page.scatters()[0];
    let best = chart.points(FRONTIER);
    let beaten = chart.points(BEATEN);
    assert_eq!((best.len(), beaten.len()), (5, 2));
    assert_eq!(best[4], (chart.x_of("16"), chart.y_of("exact")));
    assert_eq!((best[2].0, beaten[0].0), (chart.x_of("8"), chart.x_of("4")));
    let low = chart.y_of("20");
    let high = chart.y_of("30");
    let sqnr = page.json["recipes"][2]["sqnr_db"].as_f64().unwrap();
    assert!((best[2].1 - (low + (sqnr - 20.0) / 10.0 * (high - low))).abs() < 2.0);
    assert_eq!(chart.labels("monospace").len(), 7);
    page.scatters()
        .into_iter()
        .for_each(assert_labels_are_clear);
}

#[test]
fn the_sample_gives_the_json_and_the_table_that_it_gives_without_a_page() {
    let sandbox = Sandbox::new();
    let args = ["-r", "mxfp4", "-r", "mxfp8"];
    let mut page = Page::run(&sandbox, &args);
    assert_eq!(
        page.table("recipes")[0][..6],
        ["1 mxfp4", "4.25", "16.69", "1.23e-1", "1.73%", "12.68%"]
    );
    assert_eq!(page.shares(1)[2..], ["flushed 12.68%", "clipped 1.73%"]);
    let mut plain: Value =
        serde_json::from_str(&sandbox.succeeds(&[&["compare", "--json"], &args[..]].concat()))
            .unwrap();
    for report in [&mut page.json, &mut plain] {
        report["recipes"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|row| _ = row["gb_per_s"].take());
    }
    assert_eq!(page.json, plain);
    for outside in ["<script", " src=", "url(", "@import", "href=\"http"] {
        assert!(!page.html.contains(outside), "{outside}");
    }
}

#[test]
fn every_preset_has_its_figures_and_a_clear_label() {
    let names: Vec<_> = Preset::all().iter().map(Preset::name).collect();
    let recipes = names.iter().flat_map(|name| ["-r", name]);
    let args = Vec::from_iter(recipes.chain(["--with", "importance=1", "in"]));
    let page = Page::run(&TensorFile::small().in_sandbox(), &args);
    for (number, cells) in (1..).zip(page.table("recipes")) {
        let name = cells[0].split_once(' ').unwrap().1;
        let row = &page.json["recipes"][names.iter().position(|own| *own == name).unwrap()];
        assert_eq!(
            cells[1],
            format!("{:.2}", row["bits_per_value"].as_f64().unwrap())
        );
        assert_eq!(
            cells[2],
            row["sqnr_db"]
                .as_f64()
                .map_or("exact".to_owned(), |sqnr| format!("{sqnr:.2}"))
        );
        let shares = page.shares(number);
        let words = shares.iter().flat_map(|share| share.split(' '));
        let sum: f64 = words
            .filter_map(|word| word.strip_suffix('%')?.parse::<f64>().ok())
            .sum();
        assert!((sum - 100.0).abs() < 0.03, "{name}: {shares:?}");
    }
    assert_eq!(
        page.html.matches("carry the numbers").count(),
        page.scatters().len()
    );
    for chart in page.scatters() {
        assert_labels_are_clear(chart);
        let numbers = chart.labels("monospace").into_iter().flat_map(|label| {
            let ends: Vec<usize> = label
                .text
                .split('–')
                .map(|end| end.parse().unwrap())
                .collect();
            ends[0]..=ends[ends.len() - 1]
        });
        assert_eq!(
            numbers.collect::<Vec<_>>(),
            (1..=names.len()).collect::<Vec<_>>()
        );
    }
}

#[test]
fn the_worst_of_thousands_of_tensors_are_found() {
    // Each comes back as ones, so the error grows with the number.
    let add = |file: TensorFile, number: u16| {
        file.with(
            &format!("t{number}"),
            &[1, 2],
            &[1.0 + f32::from(number) / 8192.0; 2],
        )
    };
    let file = (0..3000)
        .fold(TensorFile::default(), add)
        .with("large", &[1, 2], &[500.0_f32; 2]);
    let page = Page::of(&file.in_sandbox(), &[INT4]);
    let expected = ["All tensors", "Matrices: 10 of 3,001", "large"].map(str::to_owned);
    let expected: Vec<_> = expected
        .into_iter()
        .chain((2991..3000).rev().map(|number| format!("t{number}")))
        .collect();
    assert_eq!(page.column("tensors", 0)[..12], expected);
    assert_eq!(page.table("tensors").len(), 13);
    assert!(page.html.len() < 50_000, "{}", page.html.len());
}

#[test]
fn tensors_are_shaded_against_the_median_and_not_against_the_largest() {
    // Each comes back as a whole number, at 0, 13.98, 19.08, 24.61 and 52.06 dB.
    let tensors = [
        ("a", 0.25_f32),
        ("b", 1.25),
        ("c", 2.25),
        ("d", 4.25),
        ("large", 100.25),
    ];
    let file = tensors
        .iter()
        .fold(TensorFile::default(), |file, (name, x)| {
            file.with(name, &[1, 1], &[*x])
        });
    let page = Page::of(&file.in_sandbox(), &[&cast("int8")]);
    assert_eq!(page.table("tensors")[7], ["Median tensor", "", "19.08"]);
    for cell in [
        "shade3 worst\">0.00",
        "shade2\">13.98",
        "shade0\">19.08",
        "shade0\">24.61",
    ] {
        assert!(page.html.contains(cell), "{cell}");
    }
}

#[test]
fn a_recipe_that_loses_values_is_not_ranked() {
    let mut holed = [1.0; 32];
    holed[0] = f32::NAN;
    let file = TensorFile::default()
        .with("holed", &[32], &holed)
        .with("noisy", &[32], &ramp(32));
    let page = Page::of(&file.in_sandbox(), &["mxfp4", &cast("e5m2")]);
    assert_eq!(page.column("recipes", 7), ["loses values", "frontier"]);
    assert_eq!(page.table("tensors")[2], ["holed", "32", "-*", "exact"]);
    assert_eq!(
        [1, 2].map(|number| page.shares(number).pop().unwrap()),
        ["50.00% NaN", "1.56% NaN"]
    );
    assert!(
        page.html
            .contains("mxfp4 turned 31 finite values into NaN or infinity")
    );
}

#[test]
fn a_file_without_signal_gets_a_page_that_says_so() {
    for value in [0.0, f32::NAN, f32::INFINITY] {
        let page = Page::of(&file_of(&[value; 4]), &[&cast("e5m2")]);
        assert_eq!(page.column("recipes", 7), ["no signal"]);
        assert!(
            page.scatters().is_empty() && page.html.contains("No tensor has an error"),
            "{value}"
        );
    }
}

#[test]
fn names_stay_text() {
    let tensor = "</table><script>alert(\"&lt;\")</script>\n\u{202e}";
    let long = format!("a{}z", "é".repeat(100_000));
    let file = TensorFile::default()
        .with(tensor, &[1], &[0.25_f32])
        .with(&long, &[1], &[1.25_f32]);
    let sandbox = Sandbox::new();
    sandbox.write("<i>&in", file.bytes());
    sandbox.write("<u>.recipe", INT4);
    let page = Page::run(&sandbox, &["<i>&in", "-r", "<u>.recipe"]);
    assert!(
        ["<script", "<i>", "<u>"]
            .iter()
            .all(|tag| !page.html.contains(tag))
    );
    let shortened = format!("a{}…{}z", "é".repeat(98), "é".repeat(99));
    assert_eq!(
        page.column("tensors", 0)[2..4],
        [tensor.replace("\n\u{202e}", r"\n\u{202e}"), shortened]
    );
    assert_eq!(page.scatters()[0].labels("monospace")[0].text, "<u>.recipe");
    assert!(!page.html.contains("carry the numbers"));
    assert!(
        page.html
            .contains("&lt;i&gt;&amp;in: 2 values in 2 tensors")
    );
}
