//! Files that an earlier release wrote or read. `fixtures/README.md` says how each was made.

use std::fs;

use narrowcast::{Dtype, Kernel, Operation, Part, Recipe, RunOptions, Tensor};
use serde_json::Value;

use crate::checkpoint::model::Model;
use crate::support::Sandbox;
use crate::tensors::TensorFile;

fn v1(name: &str) -> String {
    format!(
        "{}/tests/cli/fixtures/v1/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

#[test]
fn quantized_files_still_open() {
    let sandbox = Sandbox::new();
    let files = sandbox.listing(&v1(""));
    let names = Vec::from_iter(
        files
            .iter()
            .filter_map(|file| file.strip_suffix(".restored.safetensors")),
    );
    assert_eq!(names.len(), 11);
    for name in names {
        sandbox.succeeds(&[
            "dequantize",
            &v1(&format!("{name}.safetensors")),
            "-o",
            "out",
            "--rotated",
        ]);
        let expected = TensorFile::load(&sandbox, &v1(&format!("{name}.restored.safetensors")));
        assert_eq!(TensorFile::load(&sandbox, "out"), expected, "{name}");
    }
}

#[test]
fn recipe_files_still_give_the_same_bytes() {
    let sandbox = Sandbox::new();
    for (name, flags) in [
        (
            "fused",
            &["--with=gain=0.75", "--with=weight=-2", "--scale-layout=amd"][..],
        ),
        (
            "windows",
            &["--outputs=rows+columns", "--scale-layout=128x4"],
        ),
    ] {
        let input = v1("wide.safetensors");
        let recipe = v1(&format!("{name}.recipe"));
        sandbox.succeeds(&[&["quantize", &input, "-o", "out", "-r", &recipe], flags].concat());
        let expected = TensorFile::load(&sandbox, &v1(&format!("{name}.safetensors")));
        assert_eq!(
            TensorFile::load(&sandbox, "out").tensors,
            expected.tensors,
            "{name}"
        );
    }
}

/// Version 1 gave every tensor the file's seed. Its codes are what a kernel still gives for that
/// seed.
#[test]
fn a_stored_seed_keeps_the_meaning_of_its_version() {
    let sandbox = Sandbox::new();
    let wide = v1("wide.safetensors");
    let recipe = v1("functions.recipe");
    let weight = &TensorFile::load(&sandbox, &wide).tensors["weight"];
    let kernel = Kernel::new(
        &Recipe::from_file(&recipe).unwrap(),
        Operation::Quantize,
        Dtype::F32,
    )
    .unwrap();
    let tensor = Tensor::from_bytes(&weight.data, Dtype::F32, &weight.shape).unwrap();
    let quantized = kernel.quantize(tensor, &RunOptions::new().seed(7)).unwrap();
    let old = TensorFile::load(&sandbox, &v1("functions.safetensors"));
    for &part in Part::ALL {
        let stored = old
            .tensors
            .get(&format!("weight.{part}"))
            .map(|stored| &stored.data[..]);
        assert_eq!(quantized.part(part), stored, "{part}");
    }

    sandbox.succeeds(&["quantize", &wide, "-o", "out", "-r", &recipe, "--seed=7"]);
    let new = TensorFile::load(&sandbox, &v1("../v2/functions.safetensors"));
    assert_eq!(TensorFile::load(&sandbox, "out"), new);
    assert_ne!(new.tensors["weight.codes"], old.tensors["weight.codes"]);
    sandbox.succeeds(&[
        "dequantize",
        &v1("../v2/functions.safetensors"),
        "-o",
        "out",
    ]);
    let restored = TensorFile::load(&sandbox, &v1("../v2/functions.restored.safetensors"));
    assert_eq!(TensorFile::load(&sandbox, "out"), restored);
}

/// Version 1 had one scale for each tile in every layout, and padded them all.
#[test]
fn the_scales_of_tall_tiles_keep_the_layout_of_their_version() {
    let sandbox = Sandbox::new();
    for (layout, scale, [old_bytes, new_bytes]) in [
        ("128x4", "e8m0", [512, 1024]),
        ("amd", "e8m0", [2048, 2048]),
        ("deepgemm", "f32", [96, 72]),
    ] {
        let recipe =
            format!("recipe tall {{ tile: [16, 16], format: e4m3, scale: {scale} = amax }}");
        let flags = [
            "-r",
            &recipe,
            "--scale-layout",
            layout,
            "--outputs=rows+transposed",
        ];
        sandbox.succeeds(
            &[
                &["quantize", &v1("tall.safetensors"), "-o", "new"][..],
                &flags,
            ]
            .concat(),
        );
        let files = [v1(&format!("tall-{layout}.safetensors")), "new".to_owned()];
        let [old, new] = files.each_ref().map(|file| {
            TensorFile::load(&sandbox, file).tensors["w.scales"]
                .data
                .clone()
        });
        assert_eq!([old.len(), new.len()], [old_bytes, new_bytes], "{layout}");
        assert_ne!(old, new, "{layout}");
        for flags in [&[][..], &["--from-columns"]] {
            let [old, new] = files.each_ref().map(|file| {
                sandbox.succeeds(&[&["dequantize", file, "-o", "out"], flags].concat());
                TensorFile::load(&sandbox, "out")
            });
            assert_eq!(old, new, "{layout}");
        }
    }
}

#[test]
fn an_fp8_checkpoint_still_converts() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&["checkpoint", &v1("model-fp8"), "-o", "out", "-r", "nvfp4"]);
    assert_eq!(
        Model::load(&sandbox, "out").file,
        Model::load(&sandbox, &v1("model-nvfp4")).file
    );
}

/// Whether `new` has all that `old` has. It may have further keys, and further items at the end of
/// a list.
fn extends(new: &Value, old: &Value) -> bool {
    // These follow the code generator and the schedule, so only their presence is promised.
    const FREE: [&str; 6] = [
        "bytes",
        "crc32",
        "least_elements",
        "most_units",
        "unit",
        "joins_rows_at",
    ];
    match old {
        Value::Object(fields) => fields.iter().all(|(key, old)| {
            new.get(key)
                .is_some_and(|new| FREE.contains(&&**key) || extends(new, old))
        }),
        Value::Array(items) => (0..)
            .zip(items)
            .all(|(at, old)| new.get(at).is_some_and(|new| extends(new, old))),
        _ => new == old,
    }
}

/// It is other programs that read a CPU's manifest, so what counts is that they still find what
/// they did.
#[test]
fn a_cpu_manifest_still_says_what_it_did() {
    let sandbox = Sandbox::new();
    let path = v1("cpu.json");
    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let mut old = read(sandbox.path(&path));
    old["version"] = 2.into();
    let flags = "compile --input bf16 --target x86_64-unknown-linux-gnu --backend cranelift --name cpu -o . -r";
    sandbox.succeeds(&Vec::from_iter(
        flags.split(' ').chain(old["recipe"].as_str()),
    ));
    let new = read(sandbox.path("cpu.json"));
    assert!(extends(&new, &old), "{new:#}");
    sandbox.fails(1, &["verify", "--kernel", &path], "it is for a CPU");
}
