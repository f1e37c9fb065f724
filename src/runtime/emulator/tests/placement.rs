//! Real kernels on buffers that a call on the host's memory never gives them: misaligned ones, and
//! huge ones.

use std::collections::BTreeSet;
use std::io::Write;

use narrowcast_ir::internal::Port;

use super::super::memory::Allocation;
use super::super::*;
use crate::layout::Grouping;
use crate::schedule::gpu::{DeviceArray, LaunchCall, Pass, Plan};
use crate::{
    Backend, Dtype, Kernel, Layout, Operation, Outputs, Packing, Recipe, RunOptions, ScaleLayout,
    Tensor, bf16,
};

const SEED: u64 = 11;
const CHIPS: [Chip; 4] = [Chip::Sm90, Chip::Gfx950, Chip::Sm100a, Chip::Gfx942];

/// One array of a tensor.
struct Rows {
    port: Port,
    bytes: Vec<u8>,
    row_bytes: usize,
}

/// Every array of a bf16 tensor at `origin`, according to the reference.
fn arrays(recipe: &Recipe, shape: [usize; 2], origin: [usize; 2]) -> Vec<Rows> {
    let value =
        |index: usize| bf16::from_f32((index as f32 * 0.7).sin() * (1 + index % 977) as f32);
    let values: Vec<bf16> = (0..shape[0] * shape[1]).map(value).collect();
    let kernel =
        Kernel::builder(recipe, Operation::Quantize, Dtype::Bf16).backend(Backend::Reference);
    let options = RunOptions::new()
        .seed(SEED)
        .origin(origin[0] as u64, origin[1] as u64);
    let quantized = kernel
        .compile()
        .unwrap()
        .quantize(Tensor::new(&values, &shape).unwrap(), &options)
        .unwrap();
    let wide = |port, values: &[bf16]| Rows {
        port,
        bytes: bytemuck::cast_slice(values).to_vec(),
        row_bytes: 2 * shape[1],
    };
    let parts = quantized.layout().parts().map(|(part, grid)| Rows {
        port: Port::Part(part),
        bytes: quantized.part(part).unwrap().to_vec(),
        row_bytes: grid.row_bytes(),
    });
    parts
        .chain([
            wide(Port::Input, &values),
            wide(Port::Output, &quantized.dequantize().unwrap()),
        ])
        .collect()
}

/// A kernel with its own device.
struct Device {
    emulator: Emulator,
    plan: Plan,
    operation: Operation,
    ports: Vec<Port>,
    call: LaunchCall,
}

impl Device {
    fn new(recipe: &Recipe, operation: Operation, chip: Chip, shape: [usize; 2]) -> Self {
        Self::of(
            Kernel::builder(recipe, operation, Dtype::Bf16).spec(),
            chip,
            shape,
        )
    }

    fn of(spec: &Spec, chip: Chip, shape: [usize; 2]) -> Self {
        let kernel = GpuKernel::new(spec, chip).unwrap();
        let ports = spec.ports();
        let operation = spec.signature.operation;
        let call = LaunchCall {
            rows: shape[0] as u64,
            columns: shape[1] as u64,
            seed: SEED,
            groups: 1,
            ..LaunchCall::default()
        };
        Self {
            plan: kernel.plan.clone(),
            emulator: Emulator::of(kernel, chip),
            operation,
            ports,
            call,
        }
    }

    fn uses(&self, port: Port) -> bool {
        self.ports.contains(&port)
    }

    fn reads(&self, port: Port) -> bool {
        port == Port::Input || (self.operation == Operation::Dequantize && port != Port::Output)
    }

    fn workspace_bytes(&self) -> usize {
        self.plan.workspace_bytes(&self.call) as usize
    }

    /// Each row of an array that lies at `offset` in its port's buffer, with the row's address.
    fn rows<'a>(&self, rows: &'a Rows, offset: u64) -> impl Iterator<Item = (u64, &'a [u8])> {
        let DeviceArray { address, stride } = self.call.arrays[rows.port.index()];
        (0..)
            .map(move |row| address + offset + row * stride)
            .zip(rows.bytes.chunks(rows.row_bytes))
    }

    /// Writes the arrays that the kernel reads, runs some blocks of each launch, and checks the
    /// other arrays.
    fn check(
        &self,
        arrays: &[(&Rows, u64)],
        blocks: impl Fn(&Launch) -> Vec<[u32; 3]>,
        context: &str,
    ) {
        for &(rows, offset) in arrays.iter().filter(|(rows, _)| self.reads(rows.port)) {
            // SAFETY: the emulator checks the range, and nothing else runs on it.
            self.rows(rows, offset)
                .for_each(|(to, row)| unsafe { self.emulator.upload(to, row) }.unwrap());
        }
        for launch in self.plan.launches(&self.call).unwrap() {
            let result = self.emulator.run(&launch, blocks(&launch).into_iter());
            result.unwrap_or_else(|error| panic!("{error}: {context}"));
        }
        for &(rows, offset) in arrays {
            for (index, (from, wanted)) in self.rows(rows, offset).enumerate() {
                let mut found = vec![0; wanted.len()];
                // SAFETY: as above.
                unsafe { self.emulator.download(&mut found, from) }.unwrap();
                assert!(
                    found == wanted,
                    "row {index} of the {}: {context}",
                    rows.port
                );
            }
        }
    }
}

fn cases<const N: usize>(specs: [&str; N]) -> impl Iterator<Item = (Recipe, Operation, Chip)> {
    let operations = |spec: &str| {
        let recipe: Recipe = spec.parse().unwrap();
        Operation::ALL
            .iter()
            .map(move |&operation| (recipe.clone(), operation))
    };
    let chips = CHIPS.into_iter().cycle();
    specs
        .into_iter()
        .flat_map(operations)
        .zip(chips)
        .map(|((recipe, operation), chip)| (recipe, operation, chip))
}

#[test]
fn any_one_buffer_may_have_any_address() {
    const SHAPE: [usize; 2] = [5, 64];
    let specs = [
        "nvfp4",
        "mxfp6",
        "torchao/float8-128x128",
        "torchao/int4-asymmetric",
        "xla/split-bf16",
    ];
    for (recipe, operation, chip) in cases(specs) {
        let all = arrays(&recipe, SHAPE, [0; 2]);
        let mut device = Device::new(&recipe, operation, chip, SHAPE);
        let used: Vec<_> = all
            .iter()
            .filter(|rows| device.uses(rows.port))
            .map(|rows| (rows, 0))
            .collect();
        for (moved, shift) in used
            .iter()
            .flat_map(|(rows, _)| [1, 2, 4, 8].map(|shift| (rows.port, shift)))
        {
            for (rows, _) in &used {
                let shift = if rows.port == moved { shift } else { 0 };
                let address =
                    device.emulator.allocate(rows.bytes.len() + shift).unwrap() + shift as u64;
                device.call.arrays[rows.port.index()] = DeviceArray {
                    address,
                    stride: rows.row_bytes as u64,
                };
            }
            device.call.workspace = device
                .emulator
                .allocate(device.workspace_bytes() + 8)
                .unwrap()
                + 8;
            let context =
                format!("{operation} on {chip} with the {moved} moved by {shift}, for {recipe}");
            device.check(&used, |launch| scrambled(launch.blocks).collect(), &context);
        }
    }
}

/// The blocks that take some element of a tensor's last rows and columns, from `origin` on. The
/// first row and column count too, since a scale is stored with its tile's first element.
fn blocks_of_corner(launch: &Launch, shape: [usize; 2], origin: [usize; 2]) -> Vec<[u32; 3]> {
    let grid = launch.args.grid;
    let [width, height, depth] = launch.blocks.map(u64::from);
    let block = |index: u64| {
        // A launch may see the tensor as one row.
        let row = index / launch.args.call.columns;
        let column = index % launch.args.call.columns;
        let mut row = row / grid.unit_rows;
        let mut column = column / grid.unit_columns;
        // Reductions take the last unit first.
        if let Entry::Pass(Pass::Reduce | Pass::Gather, _) = launch.entry {
            (row, column) = (
                grid.last_row / grid.unit_rows - row,
                grid.last_column / grid.unit_columns - column,
            );
        }
        let layer = if grid.width == 0 {
            row / height
        } else {
            column / width
        };
        [column % width, row % height, layer % depth].map(|position| position as u32)
    };
    let along = |axis: usize| (origin[axis]..shape[axis]).chain([0]);
    let corner = along(0).flat_map(|row| along(1).map(move |column| row * shape[1] + column));
    // The workspace is zero already.
    let corner = corner.filter(|_| launch.entry != Entry::Setup);
    BTreeSet::from_iter(corner.map(|index| block(index as u64)))
        .into_iter()
        .collect()
}

/// All is zero but the corner from `origin` on, which starts a tile unless tiles take the whole
/// extent. The system maps only the pages that the corner's blocks touch.
fn check_corner(
    recipe: &Recipe,
    operation: Operation,
    chip: Chip,
    shape: [usize; 2],
    origin: [usize; 2],
) -> Result<(), String> {
    let all = arrays(recipe, [shape[0] - origin[0], shape[1] - origin[1]], origin);
    let layout = Layout::new(recipe, Dtype::Bf16, &shape, Packing::Dense).unwrap();
    let mut device = Device::new(recipe, operation, chip, shape);
    let mut used = Vec::new();
    for rows in &all {
        let (height, stride) = match rows.port {
            port if !device.uses(port) => continue,
            Port::Part(part) => layout
                .part(part)
                .map(|grid| (grid.rows(), grid.row_bytes()))
                .unwrap(),
            _ => (shape[0], 2 * shape[1]),
        };
        let address = device
            .emulator
            .memory()
            .insert(Allocation::zeroed(height * stride)?);
        device.call.arrays[rows.port.index()] = DeviceArray {
            address,
            stride: stride as u64,
        };
        let offset = (height - rows.bytes.len() / rows.row_bytes + 1) * stride - rows.row_bytes;
        used.push((rows, offset as u64));
    }
    let workspace = Allocation::zeroed(device.workspace_bytes())?;
    device.call.workspace = device.emulator.memory().insert(workspace);
    let context = format!("{operation} of {shape:?} on {chip}, for {recipe}");
    device.check(
        &used,
        |launch| blocks_of_corner(launch, shape, origin),
        &context,
    );
    Ok(())
}

fn skip(cause: &str) {
    assert!(std::env::var_os("CI").is_none(), "{cause}");
    #[allow(
        clippy::explicit_write,
        reason = "the test harness would hide `eprintln!`"
    )]
    writeln!(std::io::stderr(), "skipped a test: {cause}").unwrap();
}

#[test]
fn elements_beyond_two_to_the_32_are_where_they_belong() {
    let specs = [
        "mxfp8",
        "torchao/float8-128x128",
        "torchao/float8-per-row",
        "recipe r { tile: [1, 16], format: e2m1, rounding: stochastic, global_scale: f32 = tensor.amax, scale: e4m3 = amax }",
        "recipe r { tile: [*, 1], format: int8, scale: f32 = amax / 127 }",
        "recipe r { tile: [2, 1024], format: e3m2, scale: bf16 = amax / 28 }",
        "recipe r { tile: [32, 1], format: e4m3, scale: e8m0 = pow2_ceil(amax / 448) }",
    ];
    // Tall and aligned, wide and ragged, and with rows that end past 2^31.
    let corners = [
        ([(1 << 22) + 2, 1024], [1 << 22, 0]),
        ([(1 << 16) + 2, (1 << 16) + 37], [1 << 16, 1 << 16]),
        ([2, (1 << 31) + 1061], [0, (1 << 31) + 1024]),
    ];
    for (recipe, operation, chip) in cases(specs) {
        for (shape, origin) in corners {
            if let Err(cause) = check_corner(&recipe, operation, chip, shape, origin) {
                return skip(&cause);
            }
        }
    }
}

/// The last rows, from element 2^32 on, must give the bytes that they give alone. With groups they
/// are the second.
fn check_last_rows(kernel: crate::KernelBuilder, chip: Chip) -> Result<(), String> {
    const TOP: usize = 1 << 24;
    const ALONE: [usize; 2] = [128, 256];
    let spec = kernel.spec();
    let shape = [TOP + ALONE[0], ALONE[1]];
    let values: Vec<bf16> = (0..ALONE[0] * ALONE[1])
        .map(|index| bf16::from_f32((index as f32 * 0.7).sin()))
        .collect();
    let reference = kernel
        .clone()
        .backend(Backend::Reference)
        .compile()
        .unwrap();
    let alone = reference
        .quantize(Tensor::new(&values, &ALONE).unwrap(), &RunOptions::new())
        .unwrap();

    let mut device = Device::of(spec, chip, shape);
    let allocate =
        |bytes| Allocation::zeroed(bytes).map(|zeros| device.emulator.memory().insert(zeros));
    // SAFETY: the emulator checks the range, and nothing else runs on it.
    let upload = |to, bytes: &[u8]| unsafe { device.emulator.upload(to, bytes) }.unwrap();
    let grouping = spec.is_grouped.then_some(Grouping {
        count: 2,
        is_stack: false,
    });
    let plain = spec.layout(&shape, None).unwrap();
    let input = allocate(2 * shape[0] * shape[1])?;
    upload(
        input + 2 * (TOP * shape[1]) as u64,
        bytemuck::cast_slice(&values),
    );
    device.call.arrays[Port::Input.index()] = DeviceArray {
        address: input,
        stride: 2 * shape[1] as u64,
    };
    for (part, grid) in spec.layout(&shape, grouping).unwrap().parts() {
        let stride = plain.part(part).unwrap().row_bytes() as u64;
        device.call.arrays[Port::Part(part).index()] = DeviceArray {
            address: allocate(grid.bytes())?,
            stride,
        };
    }
    if spec.is_grouped {
        (device.call.groups, device.call.group_ends) = (2, allocate(8)?);
        upload(
            device.call.group_ends,
            bytemuck::cast_slice(&[TOP as u32, shape[0] as u32]),
        );
    }
    device.call.workspace = allocate(device.plan.workspace_bytes(&device.call) as usize)?;
    for launch in device.plan.launches(&device.call).unwrap() {
        // Each group but the first has a spare row of blocks. Of the setup, only the groups' table
        // is needed.
        let rows = shape[0] + usize::from(spec.is_grouped) * launch.args.grid.unit_rows as usize;
        let blocks = match launch.entry {
            Entry::Setup => vec![[0; 3]],
            _ => blocks_of_corner(&launch, [rows, shape[1]], [TOP, 0]),
        };
        device.emulator.run(&launch, blocks.into_iter()).unwrap();
    }

    for (part, small) in alone.layout().parts() {
        let large = plain.part(part).unwrap();
        let before = spec.layout(&[TOP, shape[1]], None).unwrap().bytes(part);
        let top = large.rows() - small.rows();
        let left = large.columns() - small.columns();
        for (row, column) in
            (0..small.rows()).flat_map(|row| (0..small.columns()).map(move |column| (row, column)))
        {
            let own = small.position(row, column);
            let position = if spec.is_grouped {
                before + own
            } else {
                large.position(top + row, left + column)
            };
            let mut found = [0];
            let start = device.call.arrays[Port::Part(part).index()].address;
            // SAFETY: as above.
            unsafe {
                device
                    .emulator
                    .download(&mut found, start + position as u64)
            }
            .unwrap();
            assert_eq!(
                found[0],
                alone.part(part).unwrap()[own],
                "{part} [{row}, {column}] on {chip}"
            );
        }
    }
    Ok(())
}

#[test]
fn fused_kernels_reach_beyond_two_to_the_32() {
    let kernel = |fields: &str| {
        let text = format!(
            "recipe r {{ {fields} tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax / 448) }}"
        );
        Kernel::builder(&text.parse().unwrap(), Operation::Quantize, Dtype::Bf16)
    };
    let kernels = [
        kernel("x: rms_norm(input, 1e-6), rotation: hadamard(32),")
            .scale_layout(ScaleLayout::Blocked128x4),
        kernel("x: rms_norm(input, 1e-6),")
            .outputs(Outputs::RowsAndColumns)
            .scale_layout(ScaleLayout::Amd),
        kernel("")
            .outputs(Outputs::RowsAndTransposed)
            .scale_layout(ScaleLayout::DeepGemm),
        kernel("")
            .outputs(Outputs::RowsAndTransposed)
            .scale_layout(ScaleLayout::Blocked128x4)
            .grouped(true),
    ];
    if let Err(cause) = kernels
        .into_iter()
        .zip(CHIPS)
        .try_for_each(|(kernel, chip)| check_last_rows(kernel, chip))
    {
        skip(&cause);
    }
}
