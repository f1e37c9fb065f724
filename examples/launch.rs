//! Launches a stored kernel on device memory, in a CUDA graph. It needs an NVIDIA GPU, and no MLIR.
//!
//! ```sh
//! narrowcast compile --recipe nvfp4 --input f32 --target sm_90 --name nvfp4 -o kernels
//! cargo run --example launch kernels/nvfp4.json
//! ```

use std::error::Error;
use std::path::Path;

use cudarc::driver::result::{self as cuda, ctx, device, graph, primary_ctx, stream};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use narrowcast::{
    Backend, DeviceBuffer, DeviceTensor, Dtype, GpuBinary, Part, Parts, RunOptions, Stream,
};

const SHAPE: [usize; 2] = [256, 1024];

fn main() -> Result<(), Box<dyn Error>> {
    let manifest = std::env::args_os()
        .nth(1)
        .ok_or("name the .json file of a kernel that quantizes f32")?;
    quantize_with(manifest.as_ref())
}

pub(crate) fn quantize_with(manifest: &Path) -> Result<(), Box<dyn Error>> {
    let values: Vec<f32> = (0..SHAPE[0] * SHAPE[1])
        .map(|index| (index as f32).sin())
        .collect();
    // This starts the driver, or says why it cannot.
    println!("the GPU suits {:?}", Backend::Cuda.chip()?);

    // SAFETY: the user trusts the kernel. Each buffer is an allocation of its own, freed after the
    // stream is idle.
    let (binary, codes) = unsafe {
        ctx::set_current(primary_ctx::retain(device::get(0)?)?)?;
        let binary = GpuBinary::read(manifest)?;
        let kernel = binary.load()?;

        let mut addresses = Vec::new();
        let mut allocate = |bytes: usize| {
            addresses.push(cuda::malloc_sync(bytes.max(1))?);
            Ok::<_, Box<dyn Error>>(DeviceBuffer::new(addresses[addresses.len() - 1], bytes))
        };
        let input = allocate(size_of_val(&values[..]))?;
        let workspace = allocate(kernel.workspace_bytes(&SHAPE)?)?;
        let layout = kernel.layout(&SHAPE)?;
        let mut parts = Parts::new();
        for (part, grid) in layout.parts() {
            parts = parts.with(part, allocate(grid.bytes())?);
        }
        cuda::memcpy_htod_sync(input.address(), &values)?;
        stream::synchronize(stream::null())?;

        let own = stream::create(stream::StreamKind::NonBlocking)?;
        stream::begin_capture(
            own,
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        )?;
        let input = DeviceTensor::new(input, Dtype::F32, &SHAPE)?;
        kernel.launch_quantize(
            input,
            &parts,
            workspace,
            Stream::from_raw(own.cast()),
            &RunOptions::new(),
        )?;
        let captured = stream::end_capture(own)?;
        let instance = graph::instantiate(captured, CUgraphInstantiate_flags(0))?;
        graph::launch(instance, own)?;
        stream::synchronize(own)?;

        let mut codes = vec![0_u8; layout.bytes(Part::Codes)];
        cuda::memcpy_dtoh_sync(
            &mut codes,
            parts.get(Part::Codes).ok_or("no codes")?.address(),
        )?;
        graph::exec_destroy(instance)?;
        graph::destroy(captured)?;
        stream::destroy(own)?;
        addresses
            .into_iter()
            .try_for_each(|address| cuda::free_sync(address))?;
        (binary, codes)
    };

    if codes != narrowcast::quantize(&values, &SHAPE, binary.recipe())?.codes() {
        return Err("the GPU's codes differ from the CPU's".into());
    }
    println!("{} bytes of codes, the same as the CPU's", codes.len());
    Ok(())
}
