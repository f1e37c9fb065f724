//! Follows a plan. Each thread takes one window at a time: it reads it, runs a kernel, and writes the
//! result in its place.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use narrowcast_ir::internal::Port;

use super::plan::{Plan, Planned};
use super::types::TensorType;
use crate::file::{
    OutputKind, PortBuffers, Rectangle, Result, Settings, StagedFile, TensorPiece, Workers,
    has_non_finite, locked, windows,
};
use crate::layout::{BLOCKS, BlockLayout};
use crate::{Dtype, Kernel, KernelBuilder, Layout, Operation, Packing, Recipe, f16};

/// A window and its result stay in one core's cache.
const WINDOW_ELEMENTS: usize = 1 << 17;
const COPIED_BYTES: usize = 1 << 19;
/// Each takes under a megabyte for its windows.
const MAX_WORKERS: usize = 128;
/// The input of the presets that take importance.
const IMPORTANCE: Port = Port::Extra(0);

/// A kernel that the first thread to need it compiles.
struct Converter {
    /// The input's type, the output's, and whether there is importance.
    key: (TensorType, TensorType, bool),
    builder: KernelBuilder,
    kernel: Mutex<Option<Kernel>>,
}

enum Task<'a> {
    /// These come first, so that kernels are compiled side by side.
    Compile(&'a Converter),
    Convert(&'a Planned<'a>, &'a Converter, TensorPiece),
    Copy(&'a Planned<'a>, Rectangle),
}

struct Writer<'a> {
    plan: &'a Plan<'a>,
    settings: &'a Settings<'a>,
    file: Mutex<StagedFile>,
    data_start: u64,
}

pub(super) fn write(
    plan: &Plan,
    header: Vec<u8>,
    output: &Path,
    settings: &Settings,
    workers: Workers,
) -> Result<()> {
    let mut converters: Vec<Converter> = Vec::new();
    for tensor in plan.tensors.iter().filter(|own| own.is_converted()) {
        if converters
            .iter()
            .all(|own| own.key != Converter::key(tensor))
        {
            converters.push(Converter::new(tensor, settings)?);
        }
    }
    let writer = Writer::start(plan, header, output, settings)?;
    let of_tensors = plan.tensors.iter().map(|own| tasks(own, &converters));
    let of_tensors = Result::<Vec<_>>::from_iter(of_tensors)?
        .into_iter()
        .flatten();
    // A thread that fails empties it, and so stops the others.
    let queue = Mutex::new(Some(converters.iter().map(Task::Compile).chain(of_tensors)));
    workers.at_most(MAX_WORKERS).run(|| {
        let mut buffers = Default::default();
        let mut own = std::iter::from_fn(|| locked(&queue).as_mut()?.next());
        let done = own.try_for_each(|task| writer.run(task, &mut buffers));
        done.inspect_err(|_| *locked(&queue) = None)
    })?;
    // The last chance to stop with the old output in place.
    settings.advance(0)?;
    let file = writer.file.into_inner();
    file.unwrap_or_else(PoisonError::into_inner).finish()
}

fn tasks<'a>(
    tensor: &'a Planned,
    converters: &'a [Converter],
) -> Result<Box<dyn Iterator<Item = Task<'a>> + Send + 'a>> {
    let bytes = tensor.source.bytes();
    let converter = converters
        .iter()
        .find(|own| own.key == Converter::key(tensor));
    let Some(converter) = converter.filter(|_| bytes > 0) else {
        let copy = move |start| {
            Task::Copy(
                tensor,
                Rectangle::contiguous(start, COPIED_BYTES.min(bytes - start)),
            )
        };
        return Ok(Box::new((0..bytes).step_by(COPIED_BYTES).map(copy)));
    };
    let layout = converter.layout(tensor)?;
    let unit = converter.builder.spec().signature.recipe.outermost_tile();
    let [_, _, experts, outermost] = tensor.source.sizes;
    Ok(Box::new((0..experts * outermost).flat_map(move |matrix| {
        windows(&layout, unit, WINDOW_ELEMENTS)
            .map(move |window| Task::Convert(tensor, converter, TensorPiece { matrix, window }))
    })))
}

impl Converter {
    fn key(tensor: &Planned) -> (TensorType, TensorType, bool) {
        (
            tensor.source.kind,
            tensor.target.kind,
            tensor.importance.is_some(),
        )
    }

    fn new(tensor: &Planned, settings: &Settings) -> Result<Self> {
        let key @ (from, to, has_importance) = Self::key(tensor);
        let input = from.wide().expect("the plan converts only wide tensors");
        let builder = if let Some(output) = to.wide() {
            // Every value of the input is an f32 already.
            let format = if output == Dtype::F32 { input } else { output };
            let recipe = Recipe::parse(&format!(
                "recipe cast {{ format: {format}, overflow: ieee }}"
            ))?;
            Kernel::builder(&recipe, Operation::FakeQuantize, input).output(output)
        } else {
            let preset = to
                .preset(has_importance)
                .expect("the plan takes only types with presets");
            Kernel::builder(&Recipe::parse(preset.text())?, Operation::Quantize, input)
                .packing(Packing::Ggml)
        };
        Ok(Self {
            key,
            builder: builder.backend(settings.backend),
            kernel: Mutex::default(),
        })
    }

    fn kernel(&self) -> Result<Kernel> {
        Ok(match &mut *locked(&self.kernel) {
            Some(kernel) => kernel.clone(),
            none => none.insert(self.builder.clone().compile()?).clone(),
        })
    }

    /// The layout of one of the tensor's matrices.
    fn layout(&self, tensor: &Planned) -> Result<Layout> {
        let [columns, rows, ..] = tensor.source.sizes;
        Ok(self.builder.layout(&[rows, columns])?)
    }
}

impl<'a> Writer<'a> {
    /// Writes the header and the file's last byte. The padding between tensors is never written, and
    /// so is zeros.
    fn start(
        plan: &'a Plan,
        header: Vec<u8>,
        output: &Path,
        settings: &'a Settings,
    ) -> Result<Self> {
        let imatrix = plan.imatrix.iter().map(|imatrix| &imatrix.file.privacy);
        let privacy = imatrix.fold(plan.input.data.privacy.clone(), |both, own| both.and(own));
        let mut file = StagedFile::create(output, OutputKind::Gguf, &privacy)?;
        let data_start = header.len() as u64;
        file.write_at(data_start + plan.data_bytes() - 1, &[0])?;
        file.write_at(0, &header)?;
        Ok(Self {
            plan,
            settings,
            file: Mutex::new(file),
            data_start,
        })
    }

    fn run(&self, task: Task, [read, written]: &mut [PortBuffers; 2]) -> Result<()> {
        match task {
            Task::Compile(converter) => converter.kernel().and_then(|_| self.settings.advance(0)),
            Task::Convert(tensor, converter, piece) => {
                self.convert(tensor, converter, &piece, (read, written))
            }
            Task::Copy(tensor, rectangle) => {
                self.read(tensor, rectangle, read)?;
                self.write(tensor, rectangle, read[Port::Input].bytes())?;
                self.settings.advance(rectangle.bytes())
            }
        }
    }

    fn convert(
        &self,
        tensor: &Planned,
        converter: &Converter,
        piece: &TensorPiece,
        (read, written): (&mut PortBuffers, &mut PortBuffers),
    ) -> Result<()> {
        let kernel = converter.kernel()?;
        let signature = kernel.signature();
        let layout = converter.layout(tensor)?;
        let source = piece.of_wide(&layout, signature.input);
        self.read(tensor, source, read)?;
        if let Some((imatrix, entry)) = self.plan.imatrix.zip(tensor.importance) {
            let start = piece.matrix % tensor.source.experts() * layout.columns();
            let columns = &piece.window.columns;
            let values = imatrix.read(entry, start + columns.start..start + columns.end)?;
            let bytes = bytemuck::cast_slice(&values);
            read[IMPORTANCE].fit(bytes.len())?.copy_from_slice(bytes);
        }

        let blocks = kernel.spec().block_layout();
        let port = blocks.map_or(Port::Output, |_| BLOCKS);
        let target = piece.of_array(&layout, kernel.spec(), port);
        written[port].fit(target.bytes())?;
        kernel.call().run_on(
            &piece.window.shape(),
            read.with(written),
            &self.settings.options,
        )?;
        let bytes = written[port].bytes();
        let has_overflowed = match blocks {
            Some(layout) => has_non_finite_scale(layout, bytes),
            None => has_non_finite(bytes, signature.output),
        };
        if has_overflowed {
            let (name, kind) = (&tensor.source.name, tensor.target.kind);
            let problem = format!("has values in {name:?} that are too large for {kind}");
            return Err(self.plan.input.data.unusable(problem));
        }
        self.write(tensor, target, bytes)?;
        self.settings.advance(source.bytes())
    }

    /// llama.cpp takes no model with a NaN or an infinity in any tensor.
    fn read(&self, tensor: &Planned, rectangle: Rectangle, read: &mut PortBuffers) -> Result<()> {
        let buffer = read[Port::Input].fit(rectangle.bytes())?;
        tensor.stored.read(rectangle, buffer)?;
        if tensor
            .source
            .kind
            .wide()
            .is_some_and(|dtype| has_non_finite(buffer, dtype))
        {
            let problem = format!("has a NaN or an infinity in {:?}", tensor.source.name);
            return Err(self.plan.input.data.unusable(problem));
        }
        Ok(())
    }

    fn write(&self, tensor: &Planned, rectangle: Rectangle, bytes: &[u8]) -> Result<()> {
        let start = self.data_start + tensor.offset;
        let mut file = locked(&self.file);
        rectangle
            .runs()
            .try_for_each(|(offset, place)| file.write_at(start + offset, &bytes[place]))
    }
}

fn has_non_finite_scale(layout: &BlockLayout, blocks: &[u8]) -> bool {
    layout.f16_offsets().any(|offset| {
        let scale = |block: &[u8]| f16::from_le_bytes([block[offset], block[offset + 1]]);
        !blocks
            .chunks_exact(layout.bytes())
            .map(scale)
            .all(f16::is_finite)
    })
}
