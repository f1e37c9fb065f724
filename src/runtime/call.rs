//! One call of a kernel on the host's buffers.

use std::fmt;

use narrowcast_ir::internal::{DefaultFloatMode, Port};
use narrowcast_ir::{Extra, Operation, Per};

use super::borrowed::{Borrowed, BorrowedMut};
use super::engine::{Groups, Job, TensorReduction};
use super::extras::Extras;
use super::kernel::{checked_stride, expect_same_shape};
use super::tensor::View;
use super::{Kernel, Parts, RunOptions, Tensor, TensorMut};
use crate::layout::{Grouping, misshapen, rows_and_columns};
use crate::{Error, Layout, Result, abi};

/// A call that also takes a recipe's inputs and outputs, or groups of rows. [`Kernel::call`] starts
/// one.
///
/// ```
/// use narrowcast::{Dtype, Kernel, Operation, Recipe, RunOptions, Tensor, TensorMut};
///
/// let recipe = Recipe::parse(
///     "recipe r { input up per element, x: input * up, format: int8, output largest per tensor = tensor.amax }",
/// )?;
/// let (kernel, mut largest) = (Kernel::new(&recipe, Operation::Quantize, Dtype::F32)?, [0.0_f32]);
/// let quantized = kernel
///     .call()
///     .input("up", Tensor::new(&[3.0_f32, 4.0], &[2])?)
///     .output("largest", TensorMut::new(&mut largest, &[])?)
///     .quantize(Tensor::new(&[1.0_f32, 2.0], &[2])?, &RunOptions::new())?;
/// assert_eq!((quantized.codes(), largest), (&[3, 8][..], [8.0]));
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[must_use]
pub struct Call<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) groups: Option<Groups<'a>>,
    extras: Extras<'a, (View<'a>, Bytes<'a>)>,
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("kernel", self.kernel)
            .field("groups", &self.groups)
            .finish_non_exhaustive()
    }
}

enum Bytes<'a> {
    Read(Borrowed<'a>),
    Written(BorrowedMut<'a>),
}

impl Kernel {
    /// Starts a call that has more arguments than the kernel's own methods take.
    pub fn call(&self) -> Call<'_> {
        Call {
            kernel: self,
            groups: None,
            extras: Extras::new(),
        }
    }

    /// For the C API: the bytes of each part and contiguous extra, by its [`Buffer`](abi::Buffer)'s
    /// number. They follow from the shape, the number of groups and whether there are ends.
    #[doc(hidden)]
    pub fn buffer_sizes(&self, args: &abi::Args) -> Result<[usize; abi::Buffer::ALL.len()]> {
        let grouping = Grouping {
            count: args.groups,
            is_stack: args.group_ends.is_null(),
        };
        let layout = self.checked_layout(
            &[args.rows, args.columns],
            args.has_groups().then_some(grouping),
        )?;
        let mut sizes = [0; abi::Buffer::ALL.len()];
        Port::all().for_each(|port| {
            sizes[abi::Buffer::of(port) as usize] =
                layout.array(port).map_or(0, |grid| grid.bytes())
        });
        Ok(sizes)
    }

    pub(super) fn extra_values(&self, name: &str, layout: &Layout) -> Result<usize> {
        let extras = self.signature().extras();
        let number = extras.iter().position(|extra| extra.name == name);
        let number = number.ok_or_else(|| Error::Extra {
            name: name.to_owned(),
            problem: "is no input or output of this kernel".into(),
        })?;
        Ok(layout
            .array(Port::Extra(number))
            .map_or(0, |grid| grid.bytes() / extras[number].dtype.size()))
    }

    /// The bytes from one row of an extra to the next, if its view suits the tensor's shape.
    pub(super) fn extra_stride(
        &self,
        number: usize,
        view: Option<View>,
        shape: &[usize],
        layout: &Layout,
    ) -> Result<usize> {
        let Extra {
            name, per, dtype, ..
        } = &self.signature().extras()[number];
        let refusal = |problem: String| {
            Err(Error::Extra {
                name: name.clone(),
                problem,
            })
        };
        let (Some(view), Some(grid)) = (view, layout.array(Port::Extra(number))) else {
            return refusal("needs a tensor, which `Kernel::call` or `device_call` takes".into());
        };
        let values = grid.bytes() / dtype.size();
        let found = view.shape.iter().product::<usize>();
        let placement = self.spec().placement(Port::Extra(number));
        let across = placement.map_or(0, |own| own.sides([layout.rows(), layout.columns()])[1]);
        // Each group is transposed on its own, so the rows of such an array have no one length.
        let has_rows = !(self.spec().is_grouped && placement.is_some_and(|own| own.is_transposed));
        if view.dtype != *dtype {
            refusal(format!(
                "must be {dtype}, but its tensor holds {}",
                view.dtype
            ))
        } else if *per == Per::Element && view.shape != shape {
            refusal(format!(
                "must have the shape {shape:?}, but has {:?}",
                view.shape
            ))
        } else if *per == Per::Element {
            Ok(view.stride_bytes)
        } else if found != values || !view.is_contiguous() {
            refusal(format!(
                "must be {values} contiguous values, one per {per}, but has the shape {:?}",
                view.shape
            ))
        } else if has_rows && let Some(problem) = misshapen(*per, view.shape, across) {
            refusal(problem)
        } else {
            Ok(if *per == Per::Tile {
                across * dtype.size()
            } else {
                0
            })
        }
    }

    /// The layout of a call, or an error if the kernel refuses its shape or groups.
    #[inline(always)]
    pub(super) fn checked_layout(
        &self,
        shape: &[usize],
        grouping: Option<Grouping>,
    ) -> Result<Layout> {
        if grouping.is_some() && !self.spec().is_grouped {
            return Err(Error::Groups(
                "the kernel was not compiled with the option `grouped`".into(),
            ));
        }
        if grouping.is_some_and(|groups| !groups.is_stack) && !self.spec().takes_group_ends() {
            return Err(Error::Groups(
                "DeepGEMM's product over groups of any sizes reads the `deepgemm` scales of all rows as one grid: \
                 quantize the rows without groups, or give a stack"
                    .into(),
            ));
        }
        let layout = Layout::of(self.placements().iter().copied(), shape, grouping)?;
        let columns = shape.last().copied().unwrap_or(1);
        match self.most_columns() {
            Some(most) if columns > most => Err(Error::Choice(format!(
                "work before the cast in tiles of a whole row takes at most {most} columns, not {columns}: longer rows \
                 would need another pass over the tensor"
            ))),
            _ => Ok(layout),
        }
    }
}

impl<'a> Call<'a> {
    /// Gives the recipe's input of this name.
    pub fn input(self, name: &'a str, tensor: Tensor<'a>) -> Self {
        self.extra(name, tensor.view, Bytes::Read(tensor.bytes))
    }

    /// Gives the recipe's output of this name its buffer. The `_into` calls need one for each
    /// output, and [`quantize`](Self::quantize) allocates those that are left out.
    pub fn output(self, name: &'a str, tensor: TensorMut<'a>) -> Self {
        self.extra(name, tensor.view, Bytes::Written(tensor.bytes))
    }

    /// The recipe's outputs that have no buffer yet.
    pub(super) fn missing_outputs(&self) -> impl Iterator<Item = &Extra> {
        let extras = self.kernel.signature().extras().iter().enumerate();
        extras
            .filter(|&(number, extra)| extra.is_output && !self.extras.has(number))
            .map(|(_, extra)| extra)
    }

    fn extra(mut self, name: &'a str, view: View<'a>, bytes: Bytes<'a>) -> Self {
        let is_output = matches!(bytes, Bytes::Written(_));
        self.extras
            .give(self.kernel, name, is_output, (view, bytes));
        self
    }

    /// Sees the rows as a stack of matrices of one size, each quantized as a tensor of its own. In
    /// every buffer they follow each other. The kernel must be
    /// [grouped](crate::KernelBuilder::grouped).
    pub fn stack(self, matrices: usize) -> Self {
        Self {
            groups: Some(Groups::Stack(matrices)),
            ..self
        }
    }

    /// As [`stack`](Self::stack), for groups of any sizes. Each entry is the row after a group's
    /// last, so the last is the tensor's rows. Buffers have room for any sizes, and what these
    /// leave over is zeroed.
    pub fn group_ends(self, ends: &'a [u32]) -> Self {
        Self {
            groups: Some(Groups::Ends(ends)),
            ..self
        }
    }

    /// The sizes of the parts for a tensor of this shape.
    #[inline(always)]
    pub fn layout(&self, shape: &[usize]) -> Result<Layout> {
        if let Some(Groups::Ends(ends)) = self.groups {
            check_ends(ends, rows_and_columns(shape)?.0)?;
        }
        self.kernel
            .checked_layout(shape, self.groups.map(Groups::grouping))
    }

    /// How many values the recipe's input or output of this name has for a tensor of this shape.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<usize> {
        self.kernel.extra_values(name, &self.layout(shape)?)
    }

    /// As [`Kernel::quantize_into`].
    pub fn quantize_into(
        mut self,
        input: Tensor,
        mut parts: Parts<&mut [u8]>,
        options: &RunOptions,
    ) -> Result<()> {
        let kernel = self.kernel;
        kernel.expect_operation(Operation::Quantize)?;
        let layout = self.layout(input.shape())?;
        parts.check(&layout)?;
        let mut job = self.job(&layout, options);
        self.give_extras(&mut job, input.shape())?;
        job.read_input(kernel, input)?;
        for (part, _) in layout.parts() {
            job.writes[Port::Part(part).index()] = parts.take(part).unwrap_or_default().into();
        }
        kernel.run(job, options)
    }

    /// As [`Kernel::dequantize_into`].
    pub fn dequantize_into(
        mut self,
        mut parts: Parts<&[u8]>,
        output: TensorMut,
        options: &RunOptions,
    ) -> Result<()> {
        let kernel = self.kernel;
        kernel.expect_operation(Operation::Dequantize)?;
        let layout = self.layout(output.shape())?;
        parts.check(&layout)?;
        let mut job = self.job(&layout, options);
        self.give_extras(&mut job, output.shape())?;
        for (part, _) in layout.parts() {
            job.reads[Port::Part(part).index()] = parts.take(part).unwrap_or_default().into();
        }
        job.write_output(kernel, output)?;
        kernel.run(job, options)
    }

    /// As [`Kernel::fake_quantize_into`].
    pub fn fake_quantize_into(
        mut self,
        input: Tensor,
        output: TensorMut,
        options: &RunOptions,
    ) -> Result<()> {
        let kernel = self.kernel;
        kernel.expect_operation(Operation::FakeQuantize)?;
        expect_same_shape(input.shape(), output.shape())?;
        let layout = self.layout(input.shape())?;
        let mut job = self.job(&layout, options);
        self.give_extras(&mut job, input.shape())?;
        job.read_input(kernel, input)?;
        job.write_output(kernel, output)?;
        kernel.run(job, options)
    }

    /// Folds the next piece of a tensor, in row-major order, into the tensor-wide reductions that
    /// the kernel needs. See [`RunOptions::with_reduction`]. The kernel may write the recipe's
    /// outputs per element, and writes no part.
    pub(crate) fn reduce_tensor(
        mut self,
        piece: Tensor,
        reduction: &mut TensorReduction,
        options: &RunOptions,
    ) -> Result<()> {
        let kernel = self.kernel;
        let layout = self.layout(piece.shape())?;
        let mut job = self.job(&layout, options);
        self.give_extras(&mut job, piece.shape())?;
        job.read_input(kernel, piece)?;
        if kernel.signature().reduces_tensor() && !piece.bytes.is_empty() {
            let _mode = DefaultFloatMode::enter();
            kernel.engine().reduce_tensor(job, reduction)?;
        }
        Ok(())
    }

    /// Starts a job. Jobs and layouts are built in place: moving them would dominate a small call.
    #[inline(always)]
    fn job<'b>(&self, layout: &'b Layout, options: &RunOptions) -> Job<'b>
    where
        'a: 'b,
    {
        let &RunOptions {
            threads, origin, ..
        } = options;
        let seed = options.seed_for(self.kernel.is_stochastic());
        let (reads, writes, strides) = Default::default();
        Job {
            layout,
            reads,
            writes,
            strides,
            seed,
            origin,
            threads,
            groups: self.groups,
        }
    }

    /// Puts the recipe's inputs and outputs into the job, and sets the strides of the parts.
    fn give_extras<'b>(&mut self, job: &mut Job<'b>, shape: &[usize]) -> Result<()>
    where
        'a: 'b,
    {
        let kernel = self.kernel;
        let layout = job.layout;
        for &(port, placement) in kernel.placements() {
            job.strides[port.index()] = placement.grid(layout.rows(), layout.columns()).row_bytes();
        }
        let extras = &mut self.extras.checked()?[..kernel.signature().extras().len()];
        for (number, given) in extras.iter_mut().map(Option::take).enumerate() {
            let at = Port::Extra(number).index();
            job.strides[at] =
                kernel.extra_stride(number, given.as_ref().map(|given| given.0), shape, layout)?;
            match given {
                Some((_, Bytes::Read(bytes))) => job.reads[at] = bytes,
                Some((_, Bytes::Written(bytes))) => job.writes[at] = bytes,
                None => {}
            }
        }
        Ok(())
    }
}

impl<'a> Job<'a> {
    fn read_input(&mut self, kernel: &Kernel, input: Tensor<'a>) -> Result<()> {
        self.strides[Port::Input.index()] = checked_stride(input.view, kernel.signature().input)?;
        self.reads[Port::Input.index()] = input.bytes;
        Ok(())
    }

    fn write_output(&mut self, kernel: &Kernel, output: TensorMut<'a>) -> Result<()> {
        self.strides[Port::Output.index()] =
            checked_stride(output.view, kernel.signature().output)?;
        self.writes[Port::Output.index()] = output.bytes;
        Ok(())
    }
}

fn check_ends(ends: &[u32], rows: usize) -> Result<()> {
    match *ends {
        _ if !ends.is_sorted() => Err(Error::Groups("their ends must not decrease".into())),
        [.., last] if last as usize != rows => Err(Error::Groups(format!(
            "the last ends at row {last}, but the tensor has {rows}"
        ))),
        _ => Ok(()),
    }
}
