//! The C launcher against `DeviceCall::launch_*`. Both run in this process, on one fake driver,
//! which must hear the same from each. Addresses are only logged, so they are made up.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ptr::{without_provenance, without_provenance_mut};

use libloading::Library;
use narrowcast::abi::{Args, Buffer, Status};
use narrowcast::{
    DeviceBuffer, DeviceCall, DeviceTensor, Dtype, Error, Extra, GpuBinary, Kernel, Operation,
    Part, Parts, Per, Result, RunOptions, Stream, Tensor,
};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use tempfile::TempDir;

use crate::launcher::{compiler, write_launcher};
use crate::support::{Driver, Fake, Run};

const RANDOM_CASES: usize = 600;
/// Shapes on either side of each limit.
const EDGES: &[[usize; 2]] = &[
    [0, 0],
    [5, 0],
    [0, 5],
    [1, 1],
    [3, 4096],
    [3, 4104],
    [3, 8192],
    [3, 8200],
    [256, 8192],
    [257, 8192],
    [3, 16384],
    [3, 16385],
    [3, 32768],
    [3, 32769],
    [8, (1 << 29) - 1],
    [1, (1 << 32) - 8],
    [1, (1 << 32) - 7],
    [(1 << 32) - 8, 1],
    [(1 << 32) - 7, 1],
    [3, 65536],
    [3, 65537],
    [65535, 16001],
    [65536, 16001],
    [65535 * 65535, 16001],
    [65535 * 65535 + 1, 16001],
    [1, ((1 << 25) - 1) << 11],
    [1, ((1 << 25) - 1) << 13],
    [1 << 24, 1 << 24],
    [1 << 48, 1],
    [1, 1 << 48],
    [1, (1 << 48) + 1],
    [0, (1 << 58) - 1],
    [0, 1 << 58],
    [1 << 58, 0],
    [1 << 32, 1 << 32],
    [usize::MAX, usize::MAX],
];

/// More than any launcher's `NAME_kernel` takes. The module comes first.
type Handle = [*mut c_void; 32];
type Sizes = [usize; Buffer::ALL.len()];

fn pointer(args: &mut Args, buffer: Buffer) -> &mut *mut c_void {
    match buffer {
        // SAFETY: both kinds of pointer have the same layout.
        Buffer::Input => unsafe { &mut *(&raw mut args.input).cast() },
        Buffer::Output => &mut args.output,
        Buffer::GlobalScale => &mut args.global_scale,
        Buffer::Scales => &mut args.scales,
        Buffer::ZeroPoints => &mut args.zero_points,
        Buffer::Codes => &mut args.codes,
        Buffer::Residuals => &mut args.residuals,
        Buffer::ColumnGlobalScale => &mut args.column_global_scale,
        Buffer::ColumnScales => &mut args.column_scales,
        Buffer::ColumnZeroPoints => &mut args.column_zero_points,
        Buffer::ColumnCodes => &mut args.column_codes,
        Buffer::ColumnResiduals => &mut args.column_residuals,
        Buffer::Workspace => &mut args.workspace,
        field if field as usize >= Buffer::Field0 as usize => {
            &mut args.fields[field as usize - Buffer::Field0 as usize]
        }
        extra => &mut args.extras[extra as usize - Buffer::Extra0 as usize],
    }
}

fn strides(args: &mut Args) -> impl Iterator<Item = (Buffer, &mut usize)> {
    let wide = [
        (Buffer::Input, &mut args.input_stride),
        (Buffer::Output, &mut args.output_stride),
    ];
    wide.into_iter().chain(
        (0..Extra::MAX)
            .map(extra_buffer)
            .zip(&mut args.extra_strides),
    )
}

fn extra_buffer(number: usize) -> Buffer {
    Buffer::ALL[Buffer::Extra0 as usize + number]
}

fn part_buffer(part: Part) -> Buffer {
    let name = format!("NARROWCAST_{}", part.name().to_uppercase());
    *Buffer::ALL
        .iter()
        .find(|buffer| buffer.c_name() == name)
        .unwrap()
}

/// Every magnitude is as likely, and many are round.
fn extent(random: &mut Pcg64, most_bits: u32) -> usize {
    let bits = random.random_range(0..=most_bits);
    let number = random.random_range(1..=1_usize << bits);
    number.next_multiple_of(*[1, 1, 4, 8, 32, 96, 128].choose(random).unwrap())
}

fn random_shape(random: &mut Pcg64) -> [usize; 2] {
    let most_bits = *[
        [8, 12],
        [8, 12],
        [20, 17],
        [44, 8],
        [8, 44],
        [28, 28],
        [62, 62],
    ]
    .choose(random)
    .unwrap();
    most_bits.map(|bits| {
        if random.random_ratio(1, 40) {
            0
        } else {
            extent(random, bits)
        }
    })
}

/// Also the strides and buffers that a kernel does not use have values, which it must ignore.
fn random_args(
    random: &mut Pcg64,
    [rows, columns]: [usize; 2],
    used: &[Buffer],
    is_grouped: bool,
) -> Args {
    let mut args = Args::default();
    (args.rows, args.columns) = (rows, columns);
    [args.seed, args.row_origin, args.column_origin] = random.random();
    if random.random_ratio(1, 4) {
        let seeds = [0x6000, 0x6008, 0x6010, 0x6004, usize::MAX - 7];
        args.device_seed = without_provenance(*seeds.choose(random).unwrap());
    }
    for (_, stride) in strides(&mut args) {
        *stride = match random.random_range(0..40) {
            0 => columns.wrapping_sub(1),
            1 => extent(random, 63),
            2 => ((1 << 58) - 1) / rows.max(1) + random.random_range(0..2),
            3..6 => columns,
            6..16 => columns.saturating_add(extent(random, 6)),
            _ => 0,
        };
    }
    if random.random_ratio(if is_grouped { 24 } else { 1 }, 30) {
        args.groups = *[0, 1, 2, 4, 8, 32, extent(random, 12), 65535, 65536]
            .choose(random)
            .unwrap();
        let ends = [
            0,
            0,
            0,
            0,
            0x7000,
            0x7004,
            0x7008,
            0x700c,
            0x7002,
            usize::MAX - 7,
        ];
        args.group_ends = without_provenance(*ends.choose(random).unwrap());
    }
    for &buffer in Buffer::ALL {
        *pointer(&mut args, buffer) = without_provenance_mut(random.random_range(1..1 << 40) * 16);
    }
    let odd = pointer(&mut args, *used.choose(random).unwrap());
    *odd = without_provenance_mut(match random.random_range(0..10) {
        0 => 0,
        1 => usize::MAX - (extent(random, 12) & !7) - 7,
        2..6 => odd.addr() + (1 << random.random_range(0..4)),
        _ => odd.addr(),
    });
    args
}

fn status_of(error: Error) -> Status {
    match error {
        Error::TooLarge(_) | Error::GpuLimit(_) => Status::TooLarge,
        Error::Choice(cause) if cause.contains("at most 65536 columns") => Status::TooLarge,
        Error::Groups(_) => Status::Groups,
        Error::PartialBlock { .. } => Status::PartialBlock,
        Error::ShortStride { .. } => Status::ShortStride,
        Error::Launch(cause) if cause.contains("not aligned") => Status::Misaligned,
        Error::Launch(cause) if cause.ends_with("cannot start at 0x0") => Status::NullPointer,
        Error::Launch(cause) if cause.contains("cannot start at") => Status::TooLarge,
        other => panic!("{other}"),
    }
}

/// The Rust path, on the C interface's arguments.
struct Model {
    kernel: Kernel,
    operation: Operation,
    input: Dtype,
    output: Dtype,
}

impl Model {
    fn extras(&self) -> &[Extra] {
        if self.operation == Operation::Dequantize {
            &[]
        } else {
            self.kernel.recipe().extras(self.input)
        }
    }

    /// The type and the row stride of a buffer that the operation uses, if it has a wide value for
    /// each element.
    fn wide(&self, args: &Args, buffer: Buffer) -> Option<(Dtype, usize)> {
        let stride = *strides(&mut { *args }).find(|(own, _)| *own == buffer)?.1;
        let dtype = match buffer {
            Buffer::Input => (self.operation != Operation::Dequantize).then_some(self.input),
            Buffer::Output => (self.operation != Operation::Quantize).then_some(self.output),
            _ => {
                let extra = self
                    .extras()
                    .get(buffer as usize - Buffer::Extra0 as usize)?;
                (extra.per == Per::Element).then_some(extra.dtype)
            }
        };
        Some((dtype?, if stride == 0 { args.columns } else { stride }))
    }

    fn call(&self, args: &Args) -> DeviceCall<'_> {
        match (args.groups, args.group_ends as u64) {
            (0 | 1, 0) => self.kernel.device_call(),
            (count, 0) => self.kernel.device_call().stack(count),
            (count, ends) => self
                .kernel
                .device_call()
                .group_ends(DeviceBuffer::new(ends, 4 * count)),
        }
    }

    fn sizes(&self, args: &Args) -> Result<Sizes> {
        let shape = [args.rows, args.columns];
        let call = self.call(args);
        let mut sizes = Sizes::default();
        for (part, grid) in call
            .layout(&shape)?
            .parts()
            .filter(|_| self.operation != Operation::FakeQuantize)
        {
            sizes[part_buffer(part) as usize] = grid.bytes();
        }
        for (number, extra) in self.extras().iter().enumerate() {
            sizes[extra_buffer(number) as usize] =
                call.values(&extra.name, &shape)? * extra.dtype.size();
        }
        for &buffer in Buffer::ALL {
            if let Some((dtype, stride)) = self.wide(args, buffer) {
                sizes[buffer as usize] = Tensor::span_bytes(dtype, &shape, stride)?;
            }
        }
        sizes[Buffer::Workspace as usize] = call.workspace_bytes(&shape)?;
        Ok(sizes)
    }

    /// Those that the kernel uses, and the workspace.
    fn buffers(&self) -> Vec<Buffer> {
        let mut args = Args::default();
        (args.rows, args.columns) = (1, 32);
        let sizes = self.sizes(&args).unwrap();
        Buffer::ALL
            .iter()
            .copied()
            .filter(|&buffer| sizes[buffer as usize] > 0 || buffer == Buffer::Workspace)
            .collect()
    }

    fn launch(&self, args: &Args, stream: Stream) -> Result<()> {
        let shape = [args.rows, args.columns];
        let sizes = self.sizes(args)?;
        let mut call = self.call(args);
        if !args.device_seed.is_null() {
            call = call.seed(DeviceBuffer::new(args.device_seed as u64, 8));
        }
        let memory = |buffer| {
            DeviceBuffer::new(
                *pointer(&mut { *args }, buffer) as u64,
                sizes[buffer as usize],
            )
        };
        let wide = |buffer| {
            let (dtype, stride) = self.wide(args, buffer)?;
            Some(DeviceTensor::strided(memory(buffer), dtype, &shape, stride).unwrap())
        };
        let lengths = Vec::from_iter(
            self.extras()
                .iter()
                .map(|extra| [call.values(&extra.name, &shape).unwrap()]),
        );
        for (
            number,
            Extra {
                name,
                dtype,
                is_output,
                ..
            },
        ) in self.extras().iter().enumerate()
        {
            let flat = || {
                DeviceTensor::new(memory(extra_buffer(number)), *dtype, &lengths[number]).unwrap()
            };
            let tensor = wide(extra_buffer(number)).unwrap_or_else(flat);
            call = if *is_output {
                call.output(name, tensor)
            } else {
                call.input(name, tensor)
            };
        }
        let add = |parts: Parts<_>, (part, _)| parts.with(part, memory(part_buffer(part)));
        let parts = call.layout(&shape)?.parts().fold(Parts::new(), add);
        let options = &RunOptions::new()
            .seed(args.seed)
            .origin(args.row_origin, args.column_origin);
        let workspace = memory(Buffer::Workspace);
        // SAFETY: the fake touches no memory.
        unsafe {
            match (wide(Buffer::Input), wide(Buffer::Output)) {
                (Some(input), Some(output)) => {
                    call.launch_fake_quantize(input, output, workspace, stream, options)
                }
                (Some(input), None) => {
                    call.launch_quantize(input, &parts, workspace, stream, options)
                }
                (None, output) => {
                    call.launch_dequantize(&parts, output.unwrap(), workspace, stream, options)
                }
            }
        }
    }
}

/// A launcher named `k`, as a shared library that stops at undefined behaviour.
struct Launcher {
    library: Library,
}

impl Launcher {
    fn build(fake: &Fake, folder: &TempDir) -> Self {
        let path = folder.path().join("k.so");
        let mut cc = compiler("cc", "c99", &[fake]);
        cc.args([
            "-shared",
            "-fPIC",
            "-fsanitize=undefined",
            "-fsanitize-undefined-trap-on-error",
        ]);
        Run::of(
            cc.arg(folder.path().join("k.c"))
                .arg(&fake.library)
                .arg("-o")
                .arg(&path),
        )
        .exits(0);
        // SAFETY: the library has no initializers.
        let library = unsafe { Library::new(&path) }.unwrap();
        Self { library }
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the types in this file are those of the header.
        *unsafe { self.library.get(format!("k_{}", name.replace('-', "_"))) }.unwrap()
    }
}

/// Compares the two paths for one kernel, which must have these passes. `flags` go to
/// `narrowcast compile`.
fn compare(fake: Option<&'static Fake>, fields: &str, flags: &str, passes: &str) {
    let Some(fake) = fake else { return };
    let driver = Driver::new(fake);
    let folder = TempDir::new().unwrap();
    write_launcher(
        fake,
        "k",
        &format!("recipe r {{ {fields} }}"),
        flags,
        folder.path(),
    );
    // SAFETY: the files are our compiler's.
    let binary = unsafe { GpuBinary::read(folder.path().join("k.json")) }.unwrap();
    let manifest: serde_json::Value = serde_json::from_str(&binary.manifest()).unwrap();
    let text = |key: &str| manifest[key].as_str().unwrap();
    driver.bind(1);
    let model = Model {
        kernel: binary.load().unwrap(),
        operation: text("operation").parse().unwrap(),
        input: text("input").parse().unwrap(),
        output: text("output").parse().unwrap(),
    };
    let loading = driver.calls();

    let launcher = Launcher::build(fake, &folder);
    let mut handle = Handle::default();
    let [load, unload] = ["load", "unload"]
        .map(|name| launcher.function::<extern "C" fn(&mut Handle) -> c_int>(name));
    assert_eq!((load(&mut handle), driver.calls()), (0, loading));
    let mut length = 0;
    let image =
        driver.function::<extern "C" fn(*mut c_void, &mut usize) -> *const u8>("fake_image");
    let image = image(handle[0], &mut length);
    // SAFETY: the fake keeps its copy until the module is unloaded.
    assert!(unsafe { std::slice::from_raw_parts(image, length) } == binary.code());

    let bytes = launcher.function::<extern "C" fn(&Args, Buffer) -> i64>("bytes");
    let launch =
        launcher.function::<extern "C" fn(&Handle, &Args, *mut c_void) -> c_int>(text("operation"));
    let streams = [
        std::ptr::null_mut(),
        driver.function::<extern "C" fn() -> *mut c_void>("fake_stream")(),
    ];
    let mut random = Pcg64::seed_from_u64(crc32fast::hash(fields.as_bytes()).into());
    let mut seen = BTreeSet::new();
    let used = model.buffers();
    let is_grouped = manifest["grouped"] == true;
    for case in 0..3 * EDGES.len() + RANDOM_CASES {
        let shape = EDGES
            .get(case / 3)
            .copied()
            .unwrap_or_else(|| random_shape(&mut random));
        let args = random_args(&mut random, shape, &used, is_grouped);
        let stream = streams[case % 2];
        for &buffer in Buffer::ALL {
            // Only the buffer's own stride counts.
            let mut own = args;
            strides(&mut own)
                .filter(|(other, _)| *other != buffer)
                .for_each(|(_, stride)| *stride = 0);
            let sizes = model.sizes(&own).map_err(status_of);
            let expected = sizes.map_or_else(
                |status| status as i64,
                |sizes| sizes[buffer as usize] as i64,
            );
            assert_eq!(bytes(&args, buffer), expected, "{buffer:?} of {args:?}");
        }
        let status = model
            .launch(&args, Stream::from_raw(stream))
            .map_or_else(status_of, |()| Status::Ok);
        let calls = driver.calls();
        assert_eq!(
            (launch(&handle, &args, stream), &driver.calls()),
            (status as c_int, &calls),
            "{args:?}"
        );

        seen.insert(format!("{status:?}"));
        for call in calls.iter().filter(|call| call.name == "launch") {
            seen.insert(call.text("entry").to_owned());
            seen.extend((call.numbers("grid")[2] > 1).then(|| "deep".to_owned()));
        }
    }
    assert_eq!(unload(&mut handle), 0);

    // The kernel is of the kind that was meant, and the cases have reached all of it.
    let entries = |pass| match pass {
        "setup" | "finish" | "blocks" => vec![format!("narrowcast_{pass}")],
        _ if pass.starts_with("fit_") => vec![format!("narrowcast_{pass}")],
        _ => ["aligned", "any"]
            .map(|access| format!("narrowcast_{pass}_{access}"))
            .into(),
    };
    let mut wanted: BTreeSet<_> = passes.split(' ').flat_map(entries).collect();
    let names = manifest["gpu"]["entries"].as_array().unwrap().iter();
    let names = names.map(|name| name.as_str().unwrap().to_owned());
    wanted.extend(names.filter(|name| name.ends_with("_small")));
    let statuses = "Ok NullPointer TooLarge ShortStride Groups Misaligned";
    wanted.extend(statuses.split(' ').map(String::from));
    let sets_up = is_grouped || passes.contains("gather") || passes.contains("finish");
    wanted.extend(sets_up.then(|| "narrowcast_setup".to_owned()));
    wanted.extend(passes.contains("blocks").then(|| "PartialBlock".to_owned()));
    // `peak` may refuse a tensor before its grid needs a third dimension.
    assert!(seen.remove("deep") || fields.contains("peak"));
    assert_eq!(seen, wanted);
}

macro_rules! kernels {
    ($($test:ident on $fake:ident: $fields:literal, $flags:literal => $passes:literal;)*) => {$(
        #[test]
        fn $test() {
            compare(Fake::$fake(), $fields, $flags, $passes);
        }
    )*};
}

kernels! {
    rows on cuda: "tile: [1, *], format: e4m3, scale: f32 = amax", "--input bf16" => "held gather streamed";
    rows_in_wider_warps on hip: "tile: [1, *], format: int8, scale: f16 = amax", "--input f32"
        => "held gather streamed";
    small_tiles_of_six_bits on cuda: "tile: [1, 32], format: e2m3, scale: e8m0 = pow2_ceil(amax)", "--input bf16"
        => "held";
    small_tiles_and_a_global_scale on hip:
        "tile: [1, 16], format: e2m1, global_scale: f32 = tensor.amax, scale: bf16 = amax", "--input f16" => "survey held";
    tiles_of_no_power_of_two on cuda: "tile: [1, 96], format: int4, scale: f32 = amax, zero_point: tile.min",
        "--input f32 --unpacked" => "held";
    columns on cuda: "tile: [*, 1], format: e4m3, scale: f32 = amax", "--input f32" => "gather streamed";
    squares on hip: "tile: [128, 128], format: e4m3fnuz, scale: f32 = amax", "--input bf16" => "held";
    bands_with_strips on cuda: "tile: [12, 24], format: e5m2, scale: f32 = amax",
        "--input f16 --op fake-quantize --dtype f32" => "held";
    odd_tiles on cuda: "tile: [3, 5], format: int8, scale: f32 = tile.max - tile.min", "--input f32"
        => "gather streamed";
    the_tensors_peak on cuda: "format: e4m3, global_scale: f32 = tensor.peak", "--input bf16" => "setup survey streamed";
    a_tiles_peak on cuda: "tile: [*, 3], format: int8, scale: f32 = tile.peak", "--input f32" => "gather streamed";
    stochastic_rounding on cuda: "format: int3, rounding: stochastic", "--input f32 --op fake-quantize" => "streamed";
    dequantizing on hip: "tile: [1, 32], format: e3m2, global_scale: f32 = tensor.amax, scale: e8m0 = pow2_ceil(amax)",
        "--input bf16 --op dequantize --dtype f32" => "streamed";
    dequantizing_with_unread_parts on cuda:
        "tile: [2, 16], format: e4m3, scale: f32 = amax, element: x, residual: e2m1 = x - code, value: code",
        "--input bf16 --op dequantize" => "streamed";
    a_layout_and_both_outputs on cuda: "tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax)",
        "--input bf16 --scale-layout 128x4 --outputs rows+columns" => "held";
    groups_of_a_transposed_output on hip:
        "tile: [1, 16], format: e2m1, global_scale: f32 = tensor.amax, scale: e4m3 = amax / global_scale",
        "--input bf16 --scale-layout amd --outputs transposed --grouped" => "survey held";
    groups_of_columns on cuda: "tile: [*, 1], format: e4m3, scale: f32 = amax", "--input f32 --grouped"
        => "gather streamed";
    dequantizing_groups on cuda: "tile: [4, 128], format: e4m3, scale: f32 = amax",
        "--input bf16 --op dequantize --scale-layout deepgemm --grouped" => "streamed";
    extras_of_every_kind on cuda:
        "input up: f32 per element, input weight per column, input gain per tile, output sum per element = input + up,
        x: rms_norm(sum, 1) * weight, tile: [1, 32], format: e4m3, scale: f32 = gain, output seen per tensor = tensor.amax",
        "--input bf16 --op fake-quantize" => "streamed finish";
    row_sums_in_tall_tiles on hip: "x: rms_norm(input, 1), tile: [16, 16], format: e4m3, scale: f32 = amax", "--input bf16"
        => "sums held";
    an_outer_tile_and_a_field on cuda:
        "tile: [1, 16], tile block: [1, 256], format: uint4, store d: f16 per block = block.max(tile.sum),
        scale: f32 = tile.mean + d", "--input bf16" => "fit_0 streamed";
    a_mean_of_each_group on hip:
        "x: input * 2, tile: [1, 32], format: int8, store mean: f32 per tensor = tensor.mean, scale: f32 = amax + mean",
        "--input bf16 --grouped" => "stage fit_0 fit_1 held";
    ggml_blocks on cuda: "tile: [1, 32], format: int8, scale: f16 = amax", "--input f16 --ggml-blocks" => "held blocks";
    dequantizing_ggml_blocks on hip: "tile: [1, 32], format: uint5, scale: f16 = amax",
        "--input f16 --op dequantize --ggml-blocks" => "blocks streamed";
    prepared_rows on hip: "input up per element, x: input * up, tile: [1, *], format: int8, scale: f16 = amax", "--input f32"
        => "held gather streamed";
}
