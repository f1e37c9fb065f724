//! Follows a plan, one shard after another.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use narrowcast_ir::internal::Port;
use serde_json::json;

use super::plan::{ModelPlan, WriteStep};
use super::reader::{Matrix, Reader};
use super::scheme::{LayerArray, Weighting};
use super::{config, describe, index, transformers};
use crate::file::{
    ByteBuffer, Declarations, Encoded, Importance, LayerInputs, Method, OutputFile, PieceReader,
    Rectangle, Result, Settings, StagedFolder, TensorPiece, TensorStream, Weighted, Workers, copy,
    locked, windows,
};
use crate::runtime::TensorReduction;
use crate::{Layout, Operation, Packing, Part, Tile};

impl<'a> ModelPlan<'a> {
    pub fn write(&self, path: &Path, settings: &Settings, workers: Workers) -> Result<()> {
        let staged = StagedFolder::create(path, &self.folder.path)?;
        self.fill(&staged, settings, workers)?;
        staged.finish(config::FILE_NAME)
    }

    fn fill(&self, staged: &StagedFolder, settings: &Settings, workers: Workers) -> Result<()> {
        let folder = self.folder;
        let reductions = vec![OnceLock::new(); self.fused.len()];

        let mut weight_map = BTreeMap::new();
        for shard in self.shards() {
            weight_map.extend(
                self.tensors_of(&shard)
                    .map(|tensor| (tensor.name, shard.name.clone())),
            );
            let contents = Declarations::new(self.tensors_of(&shard));
            let output = OutputFile::in_file(
                staged.file(&shard.name, &shard.input.path)?,
                &shard.metadata,
                contents,
            )?;
            let queue = Mutex::new(jobs(shard.steps).into_iter());
            workers.run(|| {
                let mut worker = Worker {
                    plan: self,
                    settings,
                    reductions: &reductions,
                    output: &output,
                    reader: Reader::new(settings),
                    stream: TensorStream::new(settings, [self.method(0)]),
                    buffer: ByteBuffer::default(),
                };
                let mut steps = std::iter::from_fn(|| locked(&queue).next()).flatten();
                // After a failure the others take no new job.
                steps
                    .try_for_each(|step| worker.run(step))
                    .inspect_err(|_| *locked(&queue) = Default::default())
            })?;
            output.finish()?;
        }
        folder.companions.copy(&folder.path, staged, settings)?;

        let index =
            json!({ "metadata": { "total_size": self.output_bytes() }, "weight_map": weight_map });
        let config = folder.config.text_with(
            &describe::quantization_config(self),
            transformers::needs_bf16(self),
        );
        let write =
            |name, text: String| staged.write(name, &folder.path.join(name), text.as_bytes());
        if folder.is_sharded {
            write(index::FILE_NAME, format!("{index:#}\n"))?;
        }
        write(config::FILE_NAME, config)?;
        // The last chance to stop with nothing left behind.
        settings.advance(0)
    }

    fn method(&self, scheme: usize) -> Method {
        Method::new(self.schemes[scheme].recipe.clone(), Packing::Dense)
    }

    fn importance(
        &self,
        matrix: &Matrix,
        scheme: usize,
        inputs: Option<&LayerInputs>,
    ) -> Result<Option<Importance>> {
        let columns = matrix.shape[1];
        Ok(Some(
            match (self.schemes[scheme].weighting, self.calibration.zip(inputs)) {
                (Weighting::None, _) => return Ok(None),
                (_, Some((calibration, inputs))) => {
                    Importance::new([calibration.mean_squares(inputs)?])
                }
                // All candidates tie, which leaves the recipe's own scale. A search by plain error can
                // make a model worse.
                (Weighting::Added, None) => Importance::uniform(columns, 0.0),
                // The recipe's own search then goes by plain error.
                (Weighting::Own, None) => Importance::uniform(columns, 1.0),
            },
        ))
    }

    fn encoded(&self, matrix: &Matrix, scheme: usize) -> Encoded {
        let method = self.method(scheme);
        Encoded {
            name: matrix.name.clone(),
            dtype: matrix.dtype,
            shape: matrix.shape.into(),
            method,
        }
    }
}

/// Fused layers are one job, so that no worker repeats another's tensor reduction or waits for it.
fn jobs<'p, 'a>(steps: &'p [(usize, WriteStep<'a>)]) -> Vec<Vec<&'p WriteStep<'a>>> {
    let mut jobs = Vec::new();
    let mut places = HashMap::new();
    for (_, step) in steps {
        let place = match step {
            WriteStep::Quantize {
                fused: Some(set), ..
            } => *places.entry(set).or_insert(jobs.len()),
            _ => jobs.len(),
        };
        jobs.resize_with(jobs.len().max(place + 1), Vec::new);
        jobs[place].push(step);
    }
    jobs
}

struct Worker<'a> {
    plan: &'a ModelPlan<'a>,
    settings: &'a Settings<'a>,
    /// The tensor reduction of each of [`ModelPlan::fused`], once it is known.
    reductions: &'a [OnceLock<TensorReduction>],
    output: &'a OutputFile,
    reader: Reader<'a>,
    stream: TensorStream<'a, 1>,
    buffer: ByteBuffer,
}

impl Worker<'_> {
    fn run(&mut self, step: &WriteStep) -> Result<()> {
        let mut copy_as =
            |from, name| copy(from, self.output, name, &mut self.buffer, self.settings);
        match *step {
            WriteStep::Copy(stored) => copy_as(stored, &stored.entry.declared.name),
            WriteStep::Rename(ref declared, stored) => copy_as(stored, &declared.name),
            WriteStep::Constant(ref declared, ref bytes) => {
                self.output
                    .write(&declared.name, Rectangle::contiguous(0, bytes.len()), bytes)
            }
            WriteStep::Restore(ref declared, ref matrices) => {
                self.restore(&declared.name, matrices)
            }
            WriteStep::Quantize {
                ref matrix,
                scheme,
                fused,
                inputs,
            } => self.quantize(matrix, scheme, fused, inputs),
        }
    }

    /// Writes matrices of one shape, one after another, as the tensor `name`.
    fn restore(&mut self, name: &str, matrices: &[Matrix]) -> Result<()> {
        for (number, matrix) in matrices.iter().enumerate() {
            let layout = Layout::of(std::iter::empty(), &matrix.shape, None)?;
            for window in windows(
                &layout,
                Tile::TENSOR,
                (&self.reader, matrix).budget(self.settings.budget),
            ) {
                let piece = TensorPiece {
                    matrix: number,
                    window,
                };
                let rectangle = piece.of_wide(&layout, matrix.dtype);
                self.reader
                    .read(matrix, &piece.window, self.buffer.fit(rectangle.bytes())?)?;
                self.output.write(name, rectangle, self.buffer.bytes())?;
                self.settings.advance(rectangle.bytes())?;
            }
        }
        Ok(())
    }

    fn quantize(
        &mut self,
        matrix: &Matrix,
        scheme: usize,
        fused: Option<usize>,
        inputs: Option<&LayerInputs>,
    ) -> Result<()> {
        let plan = self.plan;
        let tensor = self.plan.encoded(matrix, scheme);
        self.stream.quantizers[0].method = tensor.method.clone();
        let shared = fused.map(|set| self.shared_reduction(set)).transpose()?;
        let layout = tensor.layout()?;
        let spec = tensor.method.spec(Operation::Quantize, matrix.dtype);
        let arrays =
            plan.schemes[scheme].arrays(plan.container, &matrix.name, matrix.dtype, matrix.shape);
        let repeats_scale = plan.schemes[scheme].repeats_scale();
        let importance = plan.importance(matrix, scheme, inputs)?;
        self.stream.run(
            &Weighted(&(&self.reader, matrix), importance.as_ref()),
            &tensor,
            shared,
            |piece, _, [quantizer]| {
                let of = |port| {
                    (
                        piece.of_array(&layout, &spec, port),
                        quantizer.written[port].bytes(),
                    )
                };
                for (array, declared) in &arrays {
                    let (rectangle, bytes) = match array {
                        LayerArray::Part(part) | LayerArray::Reciprocals(part) => {
                            of(Port::Part(*part))
                        }
                        LayerArray::OffsetNibbles => of(Port::Part(Part::Codes)),
                        LayerArray::Constant(bytes) => {
                            (Rectangle::contiguous(0, bytes.len()), &bytes[..])
                        }
                    };
                    let bytes = convert(array, bytes, &mut self.buffer)?;
                    let is_scale = matches!(
                        array,
                        LayerArray::Part(Part::Scales) | LayerArray::Reciprocals(_)
                    );
                    if is_scale && repeats_scale {
                        let rows = &piece.window.rows;
                        let rectangle = Rectangle::contiguous(
                            rows.start * bytes.len(),
                            rows.len() * bytes.len(),
                        );
                        self.output
                            .write(&declared.name, rectangle, &bytes.repeat(rows.len()))?;
                    } else {
                        self.output.write(&declared.name, rectangle, bytes)?;
                    }
                }
                Ok(())
            },
        )
    }

    /// The tensor-wide reductions over a set of fused layers, whichever shards have them.
    fn shared_reduction(&mut self, set: usize) -> Result<TensorReduction> {
        if let Some(reduction) = self.reductions[set].get() {
            return Ok(*reduction);
        }
        let plan = self.plan;
        let mut reduction = TensorReduction::default();
        for &member in &plan.fused[set] {
            if let (
                _,
                WriteStep::Quantize {
                    matrix,
                    scheme,
                    inputs,
                    ..
                },
            ) = &plan.steps[member]
            {
                let tensor = plan.encoded(matrix, *scheme);
                let importance = plan.importance(matrix, *scheme, *inputs)?;
                let weighted = Weighted(&(&self.reader, matrix), importance.as_ref());
                self.stream
                    .reduce_tensor(&weighted, &tensor, &mut reduction)?;
            }
        }
        Ok(*self.reductions[set].get_or_init(|| reduction))
    }
}

/// Turns a kernel's bytes into those that loaders expect, in `buffer` if they differ.
fn convert<'a>(
    array: &LayerArray,
    bytes: &'a [u8],
    buffer: &'a mut ByteBuffer,
) -> Result<&'a [u8]> {
    match array {
        LayerArray::Part(_) | LayerArray::Constant(_) => return Ok(bytes),
        LayerArray::Reciprocals(_) => {
            for (to, &scale) in buffer
                .fit(bytes.len())?
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(bytes.as_chunks().0)
            {
                // A scale of zero goes with codes of zero, which infinity would turn into NaN.
                *to = f32::from_le_bytes(scale)
                    .recip()
                    .clamp(f32::MIN, f32::MAX)
                    .to_le_bytes();
            }
        }
        // In four bits of two's complement, adding 8 flips the top one.
        LayerArray::OffsetNibbles => buffer
            .fit(bytes.len())?
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, codes)| *to = codes ^ 0x88),
    }
    Ok(buffer.bytes())
}
