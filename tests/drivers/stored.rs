//! Reading stored kernels, sound and damaged. It takes no driver.

use std::fs;

use narrowcast::{Chip, Error, GpuBinary, Part, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Driver, Fake, Run, fixture, stored};

fn rebuilt(manifest: &str, code: &[u8]) -> Result<GpuBinary> {
    // SAFETY: the result is never loaded.
    unsafe { GpuBinary::from_stored(manifest, code) }
}

#[track_caller]
fn assert_refused(manifest: &str, code: &[u8], cause: &str) {
    let error = rebuilt(manifest, code).unwrap_err();
    assert!(
        matches!(error, Error::Stored(_)) && error.to_string().contains(cause),
        "{error}"
    );
}

fn edited(binary: &GpuBinary, pointer: &str, value: Value) -> Value {
    let mut manifest: Value = serde_json::from_str(&binary.manifest()).unwrap();
    *manifest.pointer_mut(pointer).unwrap() = value;
    manifest
}

/// With the checksum that docs/launching.md describes.
pub fn sealed(mut manifest: Value) -> String {
    manifest.as_object_mut().unwrap().remove("crc32");
    manifest.sort_all_objects();
    manifest["crc32"] = crc32fast::hash(manifest.to_string().as_bytes()).into();
    manifest.to_string()
}

/// The JSON pointer of each number.
pub fn numbers(value: &Value, at: String) -> Vec<String> {
    match value {
        Value::Number(_) => vec![at],
        Value::Array(items) => items
            .iter()
            .zip(0..)
            .flat_map(|(item, i)| numbers(item, format!("{at}/{i}")))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, item)| numbers(item, format!("{at}/{key}")))
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn version_1_is_read_and_written_as_it_was() {
    for (name, chip) in [
        ("quantize_sm_90", Chip::Sm90),
        ("quantize_gfx942", Chip::Gfx942),
        ("fused_sm_90", Chip::Sm90),
    ] {
        let binary = stored(name);
        assert_eq!((binary.chip(), binary.recipe().name()), (chip, "small"));
        assert_eq!(
            binary.manifest(),
            fs::read_to_string(fixture(name)).unwrap().replace('\r', "")
        );
    }
}

#[test]
fn a_kernel_keeps_the_scale_layout_of_its_version() {
    let Some(fake) = Fake::cuda() else { return };
    let _driver = Driver::new(fake);
    let shape = [576, 256];
    for (version, scale_bytes) in [(1, 8 * 2 * 4), (2, 5 * 2 * 4)] {
        let path = fixture("tall_sm_90").replace("/v1/", &format!("/v{version}/"));
        // SAFETY: the fixtures are our compiler's.
        let binary = unsafe { GpuBinary::read(&path) }.unwrap();
        assert_eq!(
            binary.manifest(),
            fs::read_to_string(&path).unwrap().replace('\r', "")
        );
        let kernel = binary.load().unwrap();
        assert_eq!(
            kernel.layout(&shape).unwrap().bytes(Part::Scales),
            scale_bytes
        );
        assert_eq!(
            kernel.call().group_ends(&[128, 576]).layout(&shape).is_ok(),
            version == 1
        );
        // The fake computes nothing, so the check fails.
        let run = fake
            .narrowcast(&[], &["verify", "--kernel", &path])
            .exits(1);
        assert_eq!(
            run.stdout
                .contains("version 1, so it has that version's `deepgemm` scales"),
            version == 1
        );
    }
}

#[test]
fn reformatting_and_windows_line_ends_do_no_harm() {
    let binary = stored("quantize_sm_90");
    let windows = |text: &str| text.replace('\n', "\r\n");
    let ptx = format!(
        "\u{feff}{}",
        windows(str::from_utf8(binary.code()).unwrap())
    );
    let sorted = edited(&binary, "/version", json!(1)).to_string();
    for manifest in [format!("\u{feff}{}", windows(&binary.manifest())), sorted] {
        assert_eq!(
            rebuilt(&manifest, ptx.as_bytes()).unwrap().code(),
            binary.code()
        );
    }
}

#[test]
fn damaged_code_and_another_kernels_are_refused() {
    for binary in ["quantize_sm_90", "quantize_gfx942"].map(stored) {
        let mut flipped = binary.code().to_vec();
        let other = stored("dequantize_sm_90");
        flipped[999] ^= 1;
        for code in [&flipped, &binary.code()[..999], &[], other.code()] {
            assert_refused(
                &binary.manifest(),
                code,
                "the code is damaged, or belongs to another manifest",
            );
        }
    }
}

#[test]
fn any_change_to_a_manifest_is_refused() {
    let binary = stored("quantize_sm_90");
    let manifest: Value = serde_json::from_str(&binary.manifest()).unwrap();
    let refused = |pointer: &str, value, cause| {
        assert_refused(
            &edited(&binary, pointer, value).to_string(),
            binary.code(),
            cause,
        );
    };
    for pointer in numbers(&manifest, String::new()) {
        refused(
            &pointer,
            json!(manifest.pointer(&pointer).unwrap().as_u64().unwrap() + 1),
            "the manifest",
        );
    }
    refused("/input", json!("bf16"), "changed since it was written");
    refused("/target", json!("sm_80"), "changed since it was written");
    refused(
        "/target",
        json!("aarch64-apple-darwin"),
        "unknown chip `aarch64-apple-darwin`",
    );
    refused("/version", json!(2), "changed since it was written");
    refused("/version", json!(3), "use a newer release");
    refused("", json!([]), "no format version");
    assert_refused(&binary.manifest()[..500], binary.code(), "not JSON");
}

#[test]
fn a_checksum_does_not_excuse_nonsense() {
    let binary = stored("quantize_sm_90");
    rebuilt(
        &sealed(edited(&binary, "/version", json!(1))),
        binary.code(),
    )
    .unwrap();
    for (pointer, value, cause) in [
        ("/recipe", json!("recipe r {"), "damaged"),
        (
            "/operation",
            json!("dequantize"),
            "arrays that the operation has not",
        ),
        (
            "/code",
            json!({ "bytes": 1, "crc32": 1, "more": 1 }),
            "unknown field `more`",
        ),
        ("/gpu/entries/0", json!("main"), "not those of its plan"),
        ("/gpu/arguments/0", json!("rows"), "not those of its plan"),
        ("/gpu/plan/chunk", json!(0), "an impossible chunk"),
        ("/gpu/plan/tile/1", json!(0), "an impossible tile"),
        (
            "/gpu/plan/demands",
            json!([]),
            "arrays that the operation has not",
        ),
        (
            "/gpu/plan/tensor_keys/count",
            json!(200),
            "too many reductions",
        ),
        (
            "/gpu/plan/demands/0/alignment",
            json!(0),
            "arrays that the operation has not",
        ),
        (
            "/gpu/plan/group_words",
            json!(1),
            "the wrong kind of groups",
        ),
        ("/grouped", json!(true), "the wrong kind of groups"),
        ("/outputs", json!("sideways"), "unknown choice of outputs"),
        (
            "/extras",
            json!([{ "name": "a", "type": "f32", "per": "tile", "direction": "input" }]),
            "not those of its recipe",
        ),
        ("/gpu/plan/row_sums", json!(1), "a pass missing"),
        ("/gpu/plan/sweeps", json!([]), "a pass missing"),
        ("/gpu/plan/sweeps/0/pass", json!("held"), "a pass twice"),
        (
            "/gpu/plan/sweeps/1/footprint/threads",
            json!(2048),
            "an impossible block",
        ),
        (
            "/gpu/plan/sweeps/1/footprint/across",
            json!({ "fixed": 0 }),
            "an impossible block",
        ),
        (
            "/gpu/plan/sweeps/1/footprint/band",
            json!(0),
            "an impossible block",
        ),
        (
            "/gpu/plan/sweeps/1/footprint/strip",
            json!({ "threads": 64, "columns": 16 }),
            "an impossible block",
        ),
    ] {
        assert_refused(
            &sealed(edited(&binary, pointer, value)),
            binary.code(),
            cause,
        );
    }
}

#[test]
fn the_command_names_the_file_at_fault() {
    let folder = TempDir::new().unwrap();
    let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
    let verify = |name| Run::narrowcast(&["verify", "--kernel", &path(name)]).exits(1);
    verify("k.json").says(&format!("cannot read {}", path("k.json")));
    fs::copy(fixture("quantize_sm_90"), path("k.json")).unwrap();
    verify("k.json").says(&format!("cannot read {}", path("k.ptx")));
    fs::write(path("k.ptx"), "// other").unwrap();
    verify("k.json").says("k.json: cannot use the stored kernel: the code is damaged");
    verify("k.ptx").says("k.ptx: cannot use the stored kernel: the manifest is not JSON");
    Run::narrowcast(&["verify", "--kernel", "/dev/zero"])
        .exits(1)
        .says("it is over 1 MiB");
    Run::narrowcast(&["bench", "--kernel", &path("k.json"), "--input=f32"]).exits(2);
}

#[test]
#[cfg(feature = "mlir")]
fn the_plan_of_any_tile_passes_the_checks() {
    use narrowcast::{Dtype, Kernel, Operation};
    for (tile, chip) in [
        ("1, *", Chip::Gfx90a),
        ("*, 1", Chip::Sm80),
        ("*, *", Chip::Sm89),
        ("1, 24", Chip::Sm100a),
        ("3, 5", Chip::Sm120),
        ("16, 24", Chip::Sm90),
        ("128, 128", Chip::Gfx950),
    ] {
        let recipe =
            format!("recipe r {{ tile: [{tile}], format: bf16, scale: f32 = amax, element: x }}");
        let builder = Kernel::builder(&recipe.parse().unwrap(), Operation::Quantize, Dtype::Bf16);
        let binary = builder.compile_for(chip).unwrap();
        assert_eq!(
            rebuilt(&binary.manifest(), binary.code())
                .unwrap()
                .manifest(),
            binary.manifest()
        );
    }
}
