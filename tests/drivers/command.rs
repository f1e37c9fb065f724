//! The command, with a fake driver on the library path.

use serde_json::json;

use crate::support::{Fake, Run, fixture, names};
use crate::tools::say_skipped;

#[test]
fn a_machine_without_a_gpu_is_told_so() {
    let devices = Run::narrowcast(&["devices", "--json"]).exits(0).json();
    for (backend, kernel) in [("cuda", "quantize_sm_90"), ("hip", "quantize_gfx942")] {
        let Some(reason) = devices[backend]["error"].as_str() else {
            say_skipped(&format!("this machine has a GPU for {backend}"));
            continue;
        };
        let message = format!("the {backend} back end cannot run here: {reason}");
        Run::narrowcast(&["verify", "-r", "mxfp8", "--backend", backend])
            .exits(1)
            .says(&message);
        Run::narrowcast(&["bench", "--kernel", &fixture(kernel)])
            .exits(1)
            .says(&message);
    }
}

#[test]
fn a_driver_without_a_device_or_a_function_is_unavailable() {
    for fake in Fake::all() {
        let args = ["verify", "--kernel", &fake.fixture("quantize")];
        fake.narrowcast(&[("FAKE_DEVICES", "0")], &args)
            .exits(1)
            .says("cannot run here: the driver finds no GPU");
        let old = Fake::build(fake.name, "TOO_OLD").unwrap();
        old.narrowcast(&[], &args)
            .exits(1)
            .says("cannot run here: the driver lacks `");
    }
}

#[test]
fn the_toolkits_stub_does_not_hide_the_driver() {
    let Some(fake) = Fake::cuda() else { return };
    // The stub has the name that linkers look for, and here it is no driver at all.
    let stubs = tempfile::TempDir::new().unwrap();
    let mut cc = std::process::Command::new("cc");
    Run::of(
        cc.args(["-shared", "-xc", "/dev/null", "-o"])
            .arg(stubs.path().join("libcuda.so")),
    )
    .exits(0);
    let path = std::env::join_paths([stubs.path(), fake.library.parent().unwrap()]).unwrap();
    let mut command = std::process::Command::new(crate::support::NARROWCAST);
    let devices = Run::of(
        command
            .args(["devices", "--json"])
            .env("LD_LIBRARY_PATH", path),
    )
    .exits(0)
    .json();
    assert_eq!(devices["cuda"]["name"], "Fake GPU");
}

#[test]
fn each_device_gets_the_chips_that_it_can_run_the_best_first() {
    let forward = ["sm_90", "sm_89", "sm_80", "sm_75"];
    let with = |own: &[&'static str]| [own, &forward].concat();
    for (fake, architecture, chips) in [
        (Fake::cuda(), "sm_70", &[][..]),
        (Fake::cuda(), "sm_75", &forward[3..]),
        (Fake::cuda(), "sm_80", &forward[2..]),
        (Fake::cuda(), "sm_86", &forward[2..]),
        (Fake::cuda(), "sm_89", &forward[1..]),
        (Fake::cuda(), "sm_90", &forward),
        (Fake::cuda(), "sm_100", &with(&["sm_100a", "sm_100f"])),
        (Fake::cuda(), "sm_103", &with(&["sm_100f"])),
        (Fake::cuda(), "sm_110", &forward),
        (Fake::cuda(), "sm_120", &with(&["sm_120", "sm_120f"])),
        (Fake::cuda(), "sm_121", &with(&["sm_120f"])),
        (Fake::hip(), "gfx90a", &["gfx90a"]),
        (Fake::hip(), "gfx950", &["gfx950"]),
        (Fake::hip(), "gfx1100", &[]),
    ] {
        let Some(fake) = fake else { continue };
        let found = fake
            .narrowcast(
                &[("FAKE_ARCHITECTURE", architecture)],
                &["devices", "--json"],
            )
            .exits(0)
            .json();
        assert_eq!(
            found[fake.name],
            json!({ "name": "Fake GPU", "architecture": architecture, "chips": chips })
        );
    }
}

#[test]
fn a_kernel_that_the_device_cannot_run_never_reaches_the_driver() {
    for (fake, architecture, message) in [
        (
            Fake::cuda(),
            "sm_86",
            "for sm_90, which Fake GPU (sm_86) cannot run: compile it for sm_80",
        ),
        (
            Fake::cuda(),
            "sm_70",
            "Fake GPU is an sm_70, and there are kernels only for sm_75, sm_80",
        ),
        (
            Fake::hip(),
            "gfx950",
            "for gfx942, which Fake GPU (gfx950) cannot run: compile it for gfx950",
        ),
    ] {
        let Some(fake) = fake else { continue };
        let args = ["verify", "--kernel", &fake.fixture("quantize")];
        assert!(
            fake.narrowcast(&[("FAKE_ARCHITECTURE", architecture)], &args)
                .exits(1)
                .says(message)
                .calls
                .is_empty()
        );
    }
    Run::narrowcast(&[
        "verify",
        "--kernel",
        &fixture("quantize_sm_90"),
        "--backend",
        "hip",
    ])
    .exits(2)
    .says("is for sm_90, which the hip back end does not run");
}

#[test]
fn a_back_end_compiles_for_its_device() {
    let Some(fake) = Fake::cuda() else { return };
    for (architecture, target) in [
        ("sm_86", "sm_80"),
        ("sm_120", "sm_120a"),
        ("sm_121", "sm_120f"),
    ] {
        let args = [
            "bench",
            "-r",
            "recipe r { format: e4m3 }",
            "--size=8KiB",
            "--backend=cuda",
        ];
        // The kernel is loaded by the time that memory turns out to be short.
        let run = fake
            .narrowcast(
                &[("FAKE_ARCHITECTURE", architecture), ("FAKE_FREE", "9")],
                &args,
            )
            .exits(1);
        if cfg!(feature = "mlir") {
            assert_eq!(run.says("lower --size").calls[0].text("name"), target);
        } else {
            run.says(&format!("for {} needs MLIR", target.trim_end_matches('a')));
        }
    }
}

#[test]
fn a_drivers_failure_names_the_call_and_leaks_nothing() {
    let jit = "cuModuleLoadDataEx: CUDA_ERROR_INVALID_PTX, faked. The driver's compiler says:\nptxas fatal: Unsup";
    for (fake, setting, message) in [
        (Fake::cuda(), ("FAKE_FAIL", "load"), jit),
        (
            Fake::cuda(),
            ("FAKE_FAIL", "function"),
            "cuModuleGetFunction: CUDA_ERROR_NOT_FOUND",
        ),
        (
            Fake::cuda(),
            ("FAKE_FAIL", "launch"),
            "cuLaunchKernel: error 12345",
        ),
        (
            Fake::cuda(),
            ("FAKE_FREE", "100"),
            "cuMemAlloc_v2: CUDA_ERROR_OUT_OF_MEMORY",
        ),
        (
            Fake::hip(),
            ("FAKE_FAIL", "load"),
            "hipModuleLoadData: hipErrorNoBinaryForGpu",
        ),
        (
            Fake::hip(),
            ("FAKE_FAIL", "function"),
            "hipModuleGetFunction: hipErrorNotFound",
        ),
        (
            Fake::hip(),
            ("FAKE_FAIL", "launch"),
            "hipModuleLaunchKernel: hipErrorUnknown",
        ),
        (
            Fake::hip(),
            ("FAKE_FREE", "100"),
            "hipMalloc: hipErrorOutOfMemory",
        ),
    ] {
        let Some(fake) = fake else { continue };
        fake.narrowcast(
            &[setting],
            &["verify", "--kernel", &fake.fixture("quantize")],
        )
        .exits(1)
        .says(message);
    }
}

#[test]
fn verify_fails_a_kernel_that_computes_nothing_and_captures_only_launches() {
    for fake in Fake::all() {
        let run = fake.narrowcast(
            &[],
            &[
                "verify",
                "--threads=3",
                "--kernel",
                &fake.fixture("quantize"),
            ],
        );
        let run = run
            .exits(1)
            .says(&format!("on {}: ", fake.name))
            .says("1 of 1 kernels differ");
        assert!(
            !run.stdout.contains("outside the outputs"),
            "{}",
            run.stdout
        );
        let steps = names(&run.calls).join(" ");
        for captured in ["fill", "launch launch launch"] {
            assert!(steps.contains(&format!(
                "begin_capture {captured} end_capture replay replay synchronize"
            )));
        }
        for entry in ["narrowcast_held_aligned", "narrowcast_held_any"] {
            assert!(
                run.named("launch")
                    .any(|call| call.text("entry") == entry && call.text("stream") != "0")
            );
        }
    }
}

#[test]
fn verify_sees_a_write_outside_the_outputs() {
    let Some(fake) = Fake::cuda() else { return };
    fake.narrowcast(
        &[("FAKE_STRAY", "1")],
        &["verify", "--kernel", &fake.fixture("quantize")],
    )
    .exits(1)
    .says("1 byte changed outside the outputs of 130 x 256, outliers, on device memory, aligned");
}

#[test]
fn a_large_tensor_is_checked_if_the_device_has_room() {
    let Some(fake) = Fake::cuda() else { return };
    let verify = |large| {
        fake.narrowcast(
            &[],
            &["verify", "--kernel", &fake.fixture("dequantize"), large],
        )
    };
    let run = verify("--large")
        .exits(0)
        .says("more than 2147483648 f32 values")
        .says("skipped: it needs 10.1 GiB");
    assert_eq!(run.named("allocate").count(), 0);
    verify("--large=300000")
        .exits(1)
        .says("of the band from row 0 of 128 x 4224");
    Run::narrowcast(&["verify", "-r", "mxfp8", "--large"])
        .exits(2)
        .says("for the GPU back ends");
}

#[test]
fn bench_can_launch_from_a_graph() {
    for fake in Fake::all() {
        let args = [
            "bench",
            "--kernel",
            &fake.fixture("quantize"),
            "--size=16KiB",
            "--graph",
            "--json",
        ];
        let run = fake.narrowcast(&[], &args).exits(0);
        // Each of 64 sets of arrays is captured once, with three launches that take 50 us each.
        assert_eq!(
            ["launch", "copy"].map(|name| run.named(name).count()),
            [3 * 64, 64]
        );
        assert!(run.named("replay").count() >= 2 * 15);
        assert!(run.json()["microseconds"].as_f64().unwrap() >= 3.0 * 50.0);
    }
    Run::narrowcast(&["bench", "-r", "mxfp8", "--graph"])
        .exits(2)
        .says("--graph is for");
}

#[test]
fn bench_times_launches_beside_a_copy_and_no_transfer() {
    for fake in Fake::all() {
        let run = fake.narrowcast(
            &[],
            &[
                "bench",
                "--kernel",
                &fake.fixture("quantize"),
                "--size=16KiB",
                "--json",
            ],
        );
        let run = run.exits(0);
        let traffic = [4 * 4096, 4096 + 256 + 4];
        let report = run.json();
        let fields =
            ["backend", "device", "input", "bytes_read", "bytes_written"].map(|key| &report[key]);
        assert_eq!(
            json!(fields),
            json!([fake.name, "Fake GPU", "f32", traffic[0], traffic[1]])
        );
        assert!(
            run.named("copy")
                .all(|copy| 2 * copy.numbers("bytes")[0] == traffic[0] + traffic[1])
        );

        let timed = run
            .calls
            .iter()
            .skip_while(|call| call.name != "create_stream")
            .skip(1);
        let mut steps: Vec<_> = timed
            .map(|call| &call.name[..])
            .take_while(|&name| name != "destroy_stream")
            .collect();
        steps.sort();
        steps.dedup();
        assert_eq!(steps, ["copy", "launch", "synchronize"]);
        // The fake spends its time only when it is waited for, so a faster figure would be of
        // queueing alone.
        let seconds = |key: &str| 16384e-9 / report[key].as_f64().unwrap();
        assert!(
            seconds("gb_per_s") >= 3.0 * 50e-6 && seconds("limit_gb_per_s") >= 50e-6,
            "{report}"
        );
    }
}
