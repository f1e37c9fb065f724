//! How many launches a call takes, and how many blocks they have.

use narrowcast::{
    Backend, DeviceBuffer, DeviceTensor, Dtype, Kernel, KernelBuilder, Operation, Outputs, Parts,
    Recipe, RunOptions, ScaleLayout, Stream,
};

use crate::support::{Driver, Fake};

const H100_MULTIPROCESSORS: u64 = 132;

struct Launch {
    entry: String,
    blocks: u64,
    threads: u64,
}

fn kernel(preset: &str, layout: ScaleLayout) -> KernelBuilder {
    let builder = Kernel::builder(
        &Recipe::preset(preset).unwrap(),
        Operation::Quantize,
        Dtype::Bf16,
    );
    builder
        .scale_layout(layout)
        .backend(Backend::Cuda)
        .cached(false)
}

/// The launches for aligned, contiguous buffers.
fn trace(
    driver: &Driver,
    kernel: &Kernel,
    shape: [usize; 2],
    groups: Option<usize>,
) -> Vec<Launch> {
    let buffer = |bytes| DeviceBuffer::new(0x1000, bytes);
    let mut call = kernel.device_call();
    if let Some(groups) = groups {
        call = call.group_ends(buffer(4 * groups));
    }
    let input = DeviceTensor::new(buffer(2 * shape[0] * shape[1]), Dtype::Bf16, &shape).unwrap();
    let layout = call.layout(&shape).unwrap();
    let parts = layout.parts().fold(Parts::new(), |parts, (part, grid)| {
        parts.with(part, buffer(grid.bytes()))
    });
    let workspace = buffer(call.workspace_bytes(&shape).unwrap());
    driver.calls();
    // SAFETY: the fake touches no memory.
    unsafe {
        call.launch_quantize(
            input,
            &parts,
            workspace,
            Stream::DEFAULT,
            &RunOptions::new(),
        )
    }
    .unwrap();
    let launch = |call: &crate::support::Call| Launch {
        entry: call.text("entry").replace("narrowcast_", ""),
        blocks: call.numbers("grid").iter().product(),
        threads: call.numbers("threads")[0],
    };
    driver.calls().iter().map(launch).collect()
}

fn entries(launches: &[Launch]) -> String {
    Vec::from_iter(launches.iter().map(|own| &*own.entry)).join(" ")
}

#[test]
fn small_batches_fill_a_gpu_in_the_fewest_launches() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    for (preset, layout, small) in [
        ("mxfp8", ScaleLayout::RowMajor, "held_small"),
        ("mxfp8", ScaleLayout::Blocked128x4, "held_small"),
        ("torchao/float8-1x128", ScaleLayout::DeepGemm, "held_small"),
        (
            "torchao/float8-rowwise",
            ScaleLayout::RowMajor,
            "held_small",
        ),
        (
            "nvfp4",
            ScaleLayout::Blocked128x4,
            "survey_small held_small",
        ),
    ] {
        let kernel = kernel(preset, layout).compile().unwrap();
        for rows in [1, 3, 16, 64, 255, 256] {
            let launches = trace(&driver, &kernel, [rows, 7168], None);
            assert_eq!(entries(&launches), small, "{preset} of {rows} rows");
            let cast = launches.last().unwrap();
            assert!(
                cast.blocks * cast.threads * 16 >= rows as u64 * 7168,
                "{preset} of {rows} rows"
            );
            // A row with one scale stays in one block.
            if rows >= 64 && !preset.ends_with("rowwise") {
                assert!(
                    launches
                        .iter()
                        .all(|own| own.blocks >= H100_MULTIPROCESSORS),
                    "{preset} of {rows} rows"
                );
            }
        }
        let large = trace(&driver, &kernel, [4099, 7168], None);
        assert_eq!(
            entries(&large),
            small.replace("small", "aligned"),
            "{preset}"
        );
    }
}

#[test]
fn two_padded_outputs_take_one_launch() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let kernel = kernel("mxfp8", ScaleLayout::Blocked128x4).outputs(Outputs::RowsAndTransposed);
    let launches = trace(&driver, &kernel.compile().unwrap(), [1000, 1000], None);
    assert_eq!(entries(&launches), "held_aligned");
}

#[test]
fn many_blocks_zero_the_padding_of_groups() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let kernel = kernel("nvfp4", ScaleLayout::Blocked128x4)
        .grouped(true)
        .compile()
        .unwrap();
    for (shape, groups) in [([512, 7168], 256), ([1, 7168], 256), ([128, 16], 4096)] {
        let call = kernel
            .device_call()
            .group_ends(DeviceBuffer::new(0x1000, 4 * groups));
        let bytes = call.layout(&shape).unwrap().bytes(narrowcast::Part::Scales) as u64;
        let setup = &trace(&driver, &kernel, shape, Some(groups))[0];
        assert_eq!(setup.entry, "setup");
        assert!(
            bytes > 1 << 20 && bytes / setup.blocks <= 64 << 10,
            "{shape:?}"
        );
    }
}

#[test]
fn whole_rows_and_columns_share_each_of_two_reads() {
    let Some(driver) = Fake::cuda().map(Driver::new) else {
        return;
    };
    let builder = kernel("torchao/float8-rowwise", ScaleLayout::RowMajor);
    let kernel = builder.outputs(Outputs::RowsAndTransposed).compile();
    let launches = trace(&driver, &kernel.unwrap(), [4096, 7168], None);
    assert_eq!(entries(&launches), "setup gather_aligned streamed_aligned");
}
