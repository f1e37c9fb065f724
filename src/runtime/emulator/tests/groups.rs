//! Groups whose ends no host has checked, in buffers at any address.

use narrowcast_ir::internal::Port;

use super::super::*;
use crate::schedule::gpu::{DeviceArray, LaunchCall};
use crate::{
    Backend, Dtype, Kernel, Operation, Outputs, Part, Parts, Recipe, RunOptions, ScaleLayout,
    Tensor, bf16,
};

const SHAPE: [usize; 2] = [300, 40];

/// Each part that the reference gives.
fn wanted(kernel: &Kernel, input: &[bf16], ends: &[u32]) -> Vec<(Part, Vec<u8>)> {
    let call = kernel.call().group_ends(ends);
    let layout = call.layout(&SHAPE).unwrap();
    let mut buffers: Vec<_> = layout
        .parts()
        .map(|(part, grid)| (part, vec![0; grid.bytes()]))
        .collect();
    let parts = buffers
        .iter_mut()
        .fold(Parts::new(), |parts, (part, bytes)| {
            parts.with(*part, &mut bytes[..])
        });
    call.quantize_into(
        Tensor::new(input, &SHAPE).unwrap(),
        parts,
        &RunOptions::new(),
    )
    .unwrap();
    buffers
}

/// Ends that are in order and reach the last row, as the plan says that a device takes them.
fn repaired(ends: &[u32]) -> Vec<u32> {
    let rows = SHAPE[0] as u32;
    let greatest = |count| {
        ends[..count]
            .iter()
            .fold(0, |greatest, &end| end.min(rows).max(greatest))
    };
    (1..ends.len()).map(greatest).chain([rows]).collect()
}

#[test]
fn any_ends_stay_within_the_buffers() {
    let gathered =
        "recipe r { tile: [3, 7], format: int8, x: rms_norm(input, 0.1), scale: f32 = amax / 127 }";
    let kernels = [
        (
            "nvfp4",
            Outputs::RowsAndTransposed,
            ScaleLayout::Blocked128x4,
            Chip::Sm90,
        ),
        (gathered, Outputs::Rows, ScaleLayout::RowMajor, Chip::Gfx942),
    ];
    // The last two take a warp several turns.
    let lists: [Vec<u32>; 6] = [
        vec![200, 100, 300],
        vec![u32::MAX, 7, 301],
        vec![0, 0],
        vec![17],
        (1..=75).map(|group| 4 * group).collect(),
        (0..140)
            .map(|group| group * 2 + group * 7919 % 23)
            .collect(),
    ];
    let value =
        |index: usize| bf16::from_f32((index as f32 * 0.7).sin() * (1 + index % 977) as f32);
    let input: Vec<bf16> = (0..SHAPE[0] * SHAPE[1]).map(value).collect();
    for (recipe, outputs, layout, chip) in kernels {
        let builder = Kernel::builder(
            &Recipe::load(recipe).unwrap(),
            Operation::Quantize,
            Dtype::Bf16,
        );
        let builder = builder.outputs(outputs).scale_layout(layout).grouped(true);
        let spec = builder.spec().clone();
        let kernel = GpuKernel::new(builder.spec(), chip).unwrap();
        let plan = kernel.plan.clone();
        let emulator = Emulator::of(kernel, chip);
        let reference = builder.backend(Backend::Reference).compile().unwrap();
        for (shift, ends) in lists.iter().enumerate() {
            let room = |bytes: usize, shift: usize| {
                emulator.allocate(bytes + shift).unwrap() + shift as u64
            };
            let copy = |bytes: &[u8], shift: usize| {
                let address = room(bytes.len(), shift);
                // SAFETY: the emulator checks the range, and nothing else runs on it.
                unsafe { emulator.upload(address, bytes) }.unwrap();
                address
            };
            let [rows, columns] = SHAPE.map(|side| side as u64);
            let groups = ends.len() as u64;
            let group_ends = copy(bytemuck::cast_slice(ends), 0);
            let mut call = LaunchCall {
                rows,
                columns,
                groups,
                group_ends,
                ..LaunchCall::default()
            };
            call.workspace = room(plan.workspace_bytes(&call) as usize, 0);
            call.arrays[Port::Input.index()] = DeviceArray {
                address: copy(bytemuck::cast_slice(&input), shift),
                stride: 2 * columns,
            };
            let parts = wanted(&reference, &input, &repaired(ends));
            for (part, bytes) in &parts {
                let stride = spec
                    .placement(Port::Part(*part))
                    .unwrap()
                    .grid(SHAPE[0], SHAPE[1])
                    .row_bytes();
                call.arrays[Port::Part(*part).index()] = DeviceArray {
                    address: room(bytes.len(), shift),
                    stride: stride as u64,
                };
            }

            for launch in plan.launches(&call).unwrap() {
                emulator.run(&launch, scrambled(launch.blocks)).unwrap();
            }
            for (part, bytes) in parts {
                let mut found = vec![0; bytes.len()];
                // SAFETY: as above.
                unsafe {
                    emulator.download(&mut found, call.arrays[Port::Part(part).index()].address)
                }
                .unwrap();
                assert!(
                    found == bytes,
                    "the {part} of {recipe} for the ends {ends:?}"
                );
            }
        }
    }
}
