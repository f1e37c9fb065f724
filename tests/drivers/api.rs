//! Launching from Rust, with a fake driver loaded into this process. A launch's addresses are only
//! logged, so they are made up.

use std::ffi::c_void;

use narrowcast::{
    Backend, DeviceBuffer, DeviceCall, DeviceTensor, Dtype, Error, GpuBinary, Kernel, Operation,
    Part, Parts, Result, RunOptions, Stream, Tensor,
};

use crate::stored::{numbers, sealed};
use crate::support::{Call, Driver, Fake, names, stored};

/// The fixtures quantize f32 in tiles of 1 x 16, to a byte for each value and tile and an f32 for
/// the tensor.
const SHAPE: [usize; 2] = [3, 32];
const WIDE: DeviceBuffer = DeviceBuffer::new(0x1000, 3 * 32 * 4);
const WORKSPACE: DeviceBuffer = DeviceBuffer::new(0x9000, 8);

fn wide() -> DeviceTensor<'static> {
    DeviceTensor::new(WIDE, Dtype::F32, &SHAPE).unwrap()
}

fn parts(values: usize) -> Parts<DeviceBuffer> {
    Parts::new()
        .with(Part::Codes, DeviceBuffer::new(0x2000, values))
        .with(Part::Scales, DeviceBuffer::new(0x3000, values / 16))
        .with(Part::GlobalScale, DeviceBuffer::new(0x4000, 4))
}

impl Driver {
    /// Loads a fixture on the second device, and makes a stream there.
    fn start(&self, operation: &str) -> (GpuBinary, Kernel, *mut c_void) {
        self.bind(1);
        let binary = stored(&format!("{operation}_{}", self.fake.chip));
        let kernel = binary.load().unwrap();
        assert_eq!(self.calls().last().unwrap().text("device"), "1");
        (
            binary,
            kernel,
            self.function::<extern "C" fn() -> *mut c_void>("fake_stream")(),
        )
    }
}

/// Some of a launch's parameters, by the names that the manifest gives them.
fn arguments<const N: usize>(binary: &GpuBinary, launch: &Call, wanted: [&str; N]) -> [u64; N] {
    let manifest: serde_json::Value = serde_json::from_str(&binary.manifest()).unwrap();
    let names = manifest["gpu"]["arguments"].as_array().unwrap();
    let words = launch.numbers("words");
    assert_eq!(names.len(), words.len());
    wanted.map(|wanted| words[names.iter().position(|name| name == wanted).unwrap()])
}

fn quantize(
    kernel: &Kernel,
    input: DeviceTensor,
    parts: &Parts<DeviceBuffer>,
    workspace: DeviceBuffer,
) -> Result<()> {
    // SAFETY: the fake touches no memory.
    unsafe { kernel.launch_quantize(input, parts, workspace, Stream::DEFAULT, &RunOptions::new()) }
}

#[test]
fn a_launch_queues_the_passes_on_the_callers_stream_and_does_nothing_else() {
    for driver in Fake::all().map(Driver::new) {
        let (binary, kernel, stream) = driver.start("quantize");
        let shape = [1000, 3, 32];
        let parts = parts(3000 * 32);
        assert_eq!(kernel.workspace_bytes(&shape).unwrap(), 8);
        let input = DeviceTensor::strided(
            DeviceBuffer::new(0x1000, 3000 * 160),
            Dtype::F32,
            &shape,
            40,
        )
        .unwrap();
        let options = RunOptions::new().seed(7).origin(1 << 40, 9);
        let heap = allocation_counter::measure(|| {
            // SAFETY: the fake touches no memory.
            unsafe {
                kernel.launch_quantize(input, &parts, WORKSPACE, Stream::from_raw(stream), &options)
            }
            .unwrap();
        });
        assert_eq!(heap.count_total, 0);

        let calls = driver.calls();
        assert_eq!(names(&calls), ["launch"; 3]);
        let entries: Vec<_> = calls.iter().map(|call| call.text("entry")).collect();
        assert_eq!(
            entries,
            [
                "narrowcast_setup",
                "narrowcast_survey_aligned",
                "narrowcast_held_aligned"
            ]
        );
        for call in &calls {
            assert_eq!(
                (call.text("device"), call.numbers("stream")[0]),
                ("1", stream as u64)
            );
            assert_eq!(arguments(&binary, call, ["workspace"]), [0x9000]);
        }
        let main = &calls[2];
        let scalars = ["rows", "columns", "seed", "row_origin", "column_origin"];
        assert_eq!(arguments(&binary, main, scalars), [3000, 32, 7, 1 << 40, 9]);
        let arrays = [
            "input",
            "input_stride",
            "codes",
            "codes_stride",
            "scales",
            "scales_stride",
            "global_scale",
        ];
        assert_eq!(
            arguments(&binary, main, arrays),
            [0x1000, 160, 0x2000, 32, 0x3000, 2, 0x4000]
        );
        let [rows, columns] = arguments(&binary, main, ["unit_rows", "unit_columns"]);
        assert_eq!(
            main.numbers("grid"),
            [32_u64.div_ceil(columns), 3000_u64.div_ceil(rows), 1]
        );
        assert_eq!(main.text("threads"), "128");
    }
}

#[test]
fn a_seed_on_the_device_is_one_aligned_word() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let (_, kernel, _) = driver.start("quantize");
    for (address, bytes, cause) in [
        (0x6000, 4, "a seed takes 8 bytes"),
        (0x6004, 8, "not aligned"),
        (0, 8, "cannot start"),
    ] {
        let call = kernel.device_call().seed(DeviceBuffer::new(address, bytes));
        // SAFETY: the fake touches no memory.
        let refusal = unsafe {
            call.launch_quantize(
                wide(),
                &parts(96),
                WORKSPACE,
                Stream::DEFAULT,
                &RunOptions::new(),
            )
        };
        assert!(refusal.unwrap_err().to_string().contains(cause));
        assert!(driver.calls().is_empty());
    }
}

#[test]
fn dequantizing_and_fake_quantizing_get_their_own_arrays() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let output =
        DeviceTensor::strided(DeviceBuffer::new(0x5004, 999), Dtype::F32, &SHAPE, 33).unwrap();
    let wanted = ["input", "codes", "output", "output_stride"];
    let options = RunOptions::new();

    let (binary, kernel, _) = driver.start("dequantize");
    // SAFETY: the fake touches no memory.
    unsafe {
        kernel.launch_dequantize(
            &parts(96),
            output,
            DeviceBuffer::EMPTY,
            Stream::DEFAULT,
            &options,
        )
    }
    .unwrap();
    let [launch] = &driver.calls()[..] else {
        panic!("one pass dequantizes")
    };
    assert_eq!(launch.text("entry"), "narrowcast_streamed_any");
    assert_eq!(arguments(&binary, launch, wanted), [0, 0x2000, 0x5004, 132]);

    let (binary, kernel, _) = driver.start("fake_quantize");
    // SAFETY: as above.
    let launch = |output| unsafe {
        kernel.launch_fake_quantize(wide(), output, WORKSPACE, Stream::DEFAULT, &options)
    };
    launch(output).unwrap();
    assert_eq!(
        arguments(&binary, driver.calls().last().unwrap(), wanted),
        [0x1000, 0, 0x5004, 132]
    );
    let turned = DeviceTensor::new(WIDE, Dtype::F32, &[32, 3]).unwrap();
    assert!(matches!(launch(turned), Err(Error::ShapeMismatch { .. })));
    assert!(matches!(
        quantize(&kernel, wide(), &parts(96), WORKSPACE),
        Err(Error::WrongOperation { .. })
    ));
}

#[test]
fn any_thread_launches_in_the_kernels_context_and_keeps_its_own() {
    for fake in Fake::all() {
        let (_, kernel, _) = Driver::new(fake).start("quantize");
        let elsewhere = std::thread::spawn(move || {
            let driver = Driver::new(fake);
            let own = driver.bound();
            assert_ne!(own, 1);
            quantize(&kernel, wide(), &parts(96), WORKSPACE).unwrap();
            drop(kernel);
            let calls = driver.calls();
            assert_eq!(names(&calls), ["launch", "launch", "launch", "unload"]);
            assert!(calls.iter().all(|call| call.text("device") == "1"));
            assert_eq!(driver.bound(), own);
        });
        elsewhere.join().unwrap();
    }
}

#[test]
fn an_empty_tensor_only_zeroes_its_global_scale() {
    for driver in Fake::all().map(Driver::new) {
        let (_, kernel, stream) = driver.start("quantize");
        let input = DeviceTensor::new(DeviceBuffer::EMPTY, Dtype::F32, &[5, 0]).unwrap();
        assert_eq!(kernel.workspace_bytes(&[5, 0]).unwrap(), 0);
        let raw = Stream::from_raw(stream);
        let options = RunOptions::new();
        // SAFETY: the fake touches no memory.
        unsafe { kernel.launch_quantize(input, &parts(0), DeviceBuffer::EMPTY, raw, &options) }
            .unwrap();
        let calls = driver.calls();
        assert_eq!(names(&calls), ["fill"]);
        let fields = ["to", "byte", "bytes", "stream"].map(|field| calls[0].numbers(field)[0]);
        assert_eq!(fields, [0x4000, 0, 4, stream as u64]);
    }
}

#[test]
fn a_refused_launch_queues_nothing() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let (binary, kernel, _) = driver.start("quantize");
    let at =
        |address| DeviceTensor::new(DeviceBuffer::new(address, 384), Dtype::F32, &SHAPE).unwrap();
    let half = DeviceTensor::new(WIDE, Dtype::F16, &[3, 64]).unwrap();
    let huge = DeviceTensor::new(DeviceBuffer::new(8, 4 << 50), Dtype::F32, &[1 << 50]).unwrap();
    let cpu = Kernel::new(binary.recipe(), Operation::Quantize, Dtype::F32).unwrap();
    for (result, cause) in [
        (
            quantize(&kernel, wide(), &parts(96), DeviceBuffer::EMPTY),
            "has 0 bytes, and needs 8",
        ),
        (
            quantize(&kernel, wide(), &parts(96), DeviceBuffer::new(0x9004, 8)),
            "not aligned",
        ),
        (
            quantize(&kernel, wide(), &parts(96), DeviceBuffer::new(0, 8)),
            "cannot start at 0x0",
        ),
        (
            quantize(&kernel, wide(), &parts(97), WORKSPACE),
            "`codes` takes 96 bytes",
        ),
        (
            quantize(&kernel, wide(), &Parts::new(), WORKSPACE),
            "no buffer was given",
        ),
        (
            quantize(&kernel, at(0), &parts(96), WORKSPACE),
            "cannot start at 0x0",
        ),
        (
            quantize(&kernel, at(u64::MAX - 3), &parts(96), WORKSPACE),
            "cannot start at 0xffff",
        ),
        (
            quantize(&kernel, half, &parts(192), WORKSPACE),
            "needs a tensor of f32",
        ),
        (
            quantize(&kernel, huge, &parts(1 << 50), WORKSPACE),
            "more than 2^48 elements",
        ),
        (quantize(&cpu, wide(), &parts(96), WORKSPACE), "is no GPU"),
        (
            DeviceTensor::strided(WIDE, Dtype::F32, &SHAPE, 33).map(drop),
            "takes 392 bytes",
        ),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(driver.calls().is_empty());
}

#[test]
fn a_stored_kernel_takes_the_hosts_buffers_too() {
    for driver in Fake::all().map(Driver::new) {
        let (binary, kernel, _) = driver.start("quantize");
        assert_eq!(kernel.backend().name(), driver.fake.name);
        assert_eq!(kernel.backend().chip().unwrap(), Some(binary.chip()));
        let quantized = kernel
            .quantize(
                Tensor::new(&[1.0_f32; 96], &SHAPE).unwrap(),
                &RunOptions::new(),
            )
            .unwrap();
        // What the fake's fresh memory holds.
        assert_eq!(quantized.codes(), [0xa5; 96]);
        let calls = driver.calls();
        let mut steps = names(&calls);
        assert_eq!(
            ["allocate", "free"].map(|step| steps.iter().filter(|own| **own == step).count()),
            [5, 5]
        );
        steps.retain(|step| !["allocate", "free", "synchronize"].contains(step));
        assert_eq!(
            steps,
            [
                "upload", "launch", "launch", "launch", "download", "download", "download"
            ]
        );
    }
    assert_eq!(Backend::Auto.chip().unwrap(), None);
}

#[test]
#[cfg(feature = "mlir")]
fn the_cache_keeps_a_kernel_for_each_context() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let recipe = "recipe cached { format: e4m3 }".parse().unwrap();
    for device in [0, 1, 0, 1] {
        driver.bind(device);
        Kernel::builder(&recipe, Operation::Quantize, Dtype::F32)
            .backend(Backend::Cuda)
            .compile()
            .unwrap();
    }
    let calls = driver.calls();
    let loads = calls
        .iter()
        .filter(|call| call.name == "load")
        .map(|call| call.text("device"));
    assert_eq!(Vec::from_iter(loads), ["0", "1"]);
}

#[test]
fn a_launch_takes_extras_and_groups_and_refuses_those_that_do_not_fit() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let (binary, kernel, _) = driver.start("fused");
    let buffer = DeviceBuffer::new;
    let up = DeviceTensor::strided(buffer(0x5000, 999), Dtype::F32, &SHAPE, 40).unwrap();
    let seen = DeviceTensor::new(buffer(0x6000, 8), Dtype::F32, &[2]).unwrap();
    let bare = kernel.device_call().group_ends(buffer(0x7000, 8));
    let call = bare.input("up", up).output("seen", seen);
    // Two groups of three rows take at most two blocks of 128 x 4 scales.
    let parts = Parts::new()
        .with(Part::Codes, buffer(0x2000, 96))
        .with(Part::Scales, buffer(0x3000, 1024));
    let workspace = buffer(0x9000, call.workspace_bytes(&SHAPE).unwrap());
    // SAFETY: the fake touches no memory.
    let launch = |call: DeviceCall| unsafe {
        call.launch_quantize(
            wide(),
            &parts,
            workspace,
            Stream::DEFAULT,
            &RunOptions::new(),
        )
    };
    for (refused, cause) in [
        (bare.output("seen", seen), "`up` needs a tensor"),
        (call.input("seen", seen), "`seen` is no input"),
        (call.input("up", seen), "`up` must have the shape [3, 32]"),
        (
            call.output("seen", wide()),
            "`seen` must be 2 contiguous values",
        ),
        (call.group_ends(buffer(0x7002, 8)), "not aligned to 4 bytes"),
        (call.group_ends(buffer(0, 8)), "cannot start at 0x0"),
        (call.group_ends(buffer(0x7000, 7)), "each end takes 4 bytes"),
        (call.group_ends(DeviceBuffer::EMPTY), "1 to 65535, not 0"),
        (call.stack(2), "3 rows are not 2 matrices"),
    ] {
        let message = launch(refused).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(driver.calls().is_empty());

    assert_eq!(
        allocation_counter::measure(|| launch(call).unwrap()).count_total,
        0
    );
    let calls = driver.calls();
    let entries: Vec<_> = calls.iter().map(|call| call.text("entry")).collect();
    assert_eq!(
        entries,
        [
            "narrowcast_setup",
            "narrowcast_held_aligned",
            "narrowcast_finish"
        ]
    );
    let wanted = [
        "groups",
        "group_ends",
        "extra_0",
        "extra_0_stride",
        "extra_1",
        "extra_1_stride",
    ];
    assert_eq!(
        arguments(&binary, &calls[1], wanted),
        [2, 0x7000, 0x5000, 160, 0x6000, 0]
    );
}

#[test]
fn no_number_in_a_plan_makes_a_launch_panic_or_the_driver_object() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let binary = stored("quantize_sm_90");
    let manifest: serde_json::Value = serde_json::from_str(&binary.manifest()).unwrap();
    for pointer in numbers(&manifest["gpu"], "/gpu".into()) {
        for number in [0, 1, 3, 1000, 1024, 1 << 32, u64::MAX] {
            let mut forged = manifest.clone();
            *forged.pointer_mut(&pointer).unwrap() = number.into();
            // SAFETY: the fake runs no code.
            let Ok(forged) = (unsafe { GpuBinary::from_stored(&sealed(forged), binary.code()) })
            else {
                continue;
            };
            let kernel = forged.load().unwrap();
            for shape in [[1, 16], [1 << 44, 16], [1, 1 << 48], [70_000, 4112]] {
                let values = shape[0] * shape[1];
                let input =
                    DeviceTensor::new(DeviceBuffer::new(16, 4 * values), Dtype::F32, &shape)
                        .unwrap();
                let launched = quantize(
                    &kernel,
                    input,
                    &parts(values),
                    DeviceBuffer::new(8, 1 << 20),
                );
                assert!(
                    matches!(launched, Ok(()) | Err(Error::GpuLimit(_))),
                    "{pointer} = {number}"
                );
            }
        }
    }
    assert!(names(&driver.calls()).contains(&"launch"));
}

#[test]
fn the_example_captures_a_launch_and_finds_the_fakes_bytes_wrong() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let error =
        crate::example::quantize_with(driver.fake.fixture("quantize").as_ref()).unwrap_err();
    assert_eq!(error.to_string(), "the GPU's codes differ from the CPU's");
    assert!(
        names(&driver.calls())
            .join(" ")
            .contains("begin_capture launch launch launch end_capture replay")
    );
}
