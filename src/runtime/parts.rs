//! One buffer for each part of a quantized tensor.

use narrowcast_ir::Part;

use crate::{Error, Layout, Result};

/// The buffers of a quantized tensor: `&mut [u8]` to quantize into, `&[u8]` to dequantize from, or
/// `Vec<u8>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parts<B>([Option<B>; Part::COUNT]);

impl<B> Default for Parts<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B> Parts<B> {
    /// No buffers yet.
    pub fn new() -> Self {
        Self([const { None }; Part::COUNT])
    }

    /// Sets one part's buffer.
    #[must_use]
    pub fn with(mut self, part: Part, buffer: B) -> Self {
        self.0[part as usize] = Some(buffer);
        self
    }

    /// One part's buffer.
    pub fn get(&self, part: Part) -> Option<&B> {
        self.0[part as usize].as_ref()
    }

    /// Takes one part's buffer out.
    pub fn take(&mut self, part: Part) -> Option<B> {
        self.0[part as usize].take()
    }

    #[inline]
    pub(super) fn check_sizes(&self, layout: &Layout, size: impl Fn(&B) -> usize) -> Result<()> {
        Part::ALL.iter().try_for_each(|&part| {
            match (
                layout.part(part).map(|layout| layout.bytes()),
                self.get(part).map(&size),
            ) {
                (Some(_), None) => Err(Error::MissingPart(part)),
                (None, Some(1..)) => Err(Error::UnexpectedPart(part)),
                (Some(expected), Some(found)) if found != expected => Err(Error::WrongPartSize {
                    part,
                    expected,
                    found,
                }),
                _ => Ok(()),
            }
        })
    }
}

impl<B: AsRef<[u8]>> Parts<B> {
    /// Borrows the buffers to read them.
    pub fn as_slices(&self) -> Parts<&[u8]> {
        Parts(
            self.0
                .each_ref()
                .map(|buffer| buffer.as_ref().map(B::as_ref)),
        )
    }

    /// Checks that these are exactly the buffers that `layout` asks for.
    pub(super) fn check(&self, layout: &Layout) -> Result<()> {
        self.check_sizes(layout, |buffer| buffer.as_ref().len())
    }
}

impl<B: AsMut<[u8]>> Parts<B> {
    /// Borrows the buffers to write them.
    pub fn as_mut_slices(&mut self) -> Parts<&mut [u8]> {
        Parts(
            self.0
                .each_mut()
                .map(|buffer| buffer.as_mut().map(B::as_mut)),
        )
    }
}

impl Parts<Vec<u8>> {
    /// Zeroed buffers of the sizes that `layout` gives.
    pub fn allocate(layout: &Layout) -> Result<Self> {
        let too_large = |()| Error::TooLarge(vec![layout.rows(), layout.columns()]);
        layout.parts().try_fold(Self::new(), |parts, (part, grid)| {
            Ok(parts.with(
                part,
                bytemuck::allocation::try_zeroed_vec(grid.bytes()).map_err(too_large)?,
            ))
        })
    }
}
