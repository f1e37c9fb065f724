//! Calls whose contiguous buffers are known by port, for code that serves any kernel.

use narrowcast_ir::internal::Port;
use narrowcast_ir::{Extra, Operation, Per};

use super::engine::TensorReduction;
use super::{Call, Parts, RunOptions, Tensor, TensorMut};
use crate::Result;

/// A buffer for each of a kernel's arrays. It ignores those of other ports.
#[derive(Default)]
pub(crate) struct PortBytes<'a> {
    pub reads: [&'a [u8]; Port::COUNT],
    pub writes: [&'a mut [u8]; Port::COUNT],
}

impl Call<'_> {
    /// Runs the kernel's operation, whichever that is.
    pub(crate) fn run_on(
        self,
        shape: &[usize],
        bytes: PortBytes,
        options: &RunOptions,
    ) -> Result<()> {
        self.run_or_reduce(shape, bytes, None, options)
    }

    /// As [`reduce_tensor`](Self::reduce_tensor).
    #[cfg(feature = "convert")]
    pub(crate) fn reduce_on(
        self,
        shape: &[usize],
        bytes: PortBytes,
        reduction: &mut TensorReduction,
        options: &RunOptions,
    ) -> Result<()> {
        self.run_or_reduce(shape, bytes, Some(reduction), options)
    }

    fn run_or_reduce(
        self,
        shape: &[usize],
        bytes: PortBytes,
        reduction: Option<&mut TensorReduction>,
        options: &RunOptions,
    ) -> Result<()> {
        let kernel = self.kernel;
        let signature = self.kernel.signature();
        let PortBytes { reads, mut writes } = bytes;
        let mut lengths = [[0]; Extra::MAX];
        for (number, extra) in signature.extras().iter().enumerate() {
            let at = Port::Extra(number).index();
            lengths[number] = [if extra.is_output {
                writes[at].len()
            } else {
                reads[at].len()
            } / extra.dtype.size()];
        }
        let mut take = |port: Port| std::mem::take(&mut writes[port.index()]);

        let mut call = self;
        for (
            number,
            Extra {
                name,
                per,
                dtype,
                is_output,
                ..
            },
        ) in signature.extras().iter().enumerate()
        {
            let port = Port::Extra(number);
            let shape = if *per == Per::Element {
                shape
            } else {
                &lengths[number]
            };
            call = if *is_output {
                call.output(name, TensorMut::from_bytes(take(port), *dtype, shape)?)
            } else {
                call.input(
                    name,
                    Tensor::from_bytes(reads[port.index()], *dtype, shape)?,
                )
            };
        }

        let input = || Tensor::from_bytes(reads[Port::Input.index()], signature.input, shape);
        if let Some(reduction) = reduction {
            return call.reduce_tensor(input()?, reduction, options);
        }
        let own = kernel.placements().iter().filter_map(|&(port, _)| {
            if let Port::Part(part) = port {
                Some(part)
            } else {
                None
            }
        });
        if signature.operation == Operation::Quantize {
            let parts = own.fold(Parts::new(), |parts, part| {
                parts.with(part, take(Port::Part(part)))
            });
            return call.quantize_into(input()?, parts, options);
        }
        let output = TensorMut::from_bytes(take(Port::Output), signature.output, shape)?;
        if signature.operation == Operation::Dequantize {
            let parts = own.fold(Parts::new(), |parts, part| {
                parts.with(part, reads[Port::Part(part).index()])
            });
            call.dequantize_into(parts, output, options)
        } else {
            call.fake_quantize_into(input()?, output, options)
        }
    }
}
