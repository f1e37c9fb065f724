//! Tells cheaply which windows may have lost finite values.
//!
//! Scanning a window's input would cost a tenth of a plain job. Most recipes have a scale that
//! follows from an amax alone, and so has one of a few known codes wherever an element is not
//! finite. Then the scales are searched first.

use narrowcast_ir::internal::{
    Axis, Definition, Evaluator, Extreme, Level, Matrix, Node, Port, Stored,
};

use super::scan::any_near_overflow;
use super::{any, sources};
use crate::Per;
use crate::file::buffer::PortBuffers;
use crate::file::wide_type;
use crate::spec::Spec;

/// Picks out the windows of one quantizing kernel that need the full check.
pub(in crate::file) struct Screen<'a> {
    spec: &'a Spec,
    witness: Option<Witness>,
}

/// A scale whose code shows each NaN and infinity among the elements that it covers. Finite ones
/// may give such a code too.
struct Witness {
    port: Port,
    codes: Vec<u32>,
    covers_tensor: bool,
}

impl<'a> Screen<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let definition = spec.signature.definition();
        let axis = spec.signature.outputs.axes()[0];
        // The global scale comes first, and is the quickest to search.
        let witness = definition
            .parts
            .iter()
            .find_map(|stored| Witness::new(definition, stored, axis));
        Self { spec, witness }
    }

    /// Whether a window may have lost finite values, by what the kernel has read and written for
    /// it.
    pub fn is_suspect(&self, read: &PortBuffers, written: &PortBuffers) -> bool {
        let definition = self.spec.signature.definition();
        let is_plain_cast = !self.spec.holds_x()
            && !definition.stores_reduce(Level::Tile)
            && !definition.stores_reduce(Level::Tensor);
        let shows = self
            .witness
            .as_ref()
            .map(|own| own.shows(self.spec, written));
        // Work before the cast may hide a NaN, though it has spread through a row's sum.
        let skips_input = is_plain_cast || shows == Some(false) && definition.prepared.is_none();
        let mut scanned =
            sources(self.spec).filter(|&(port, _)| !(skips_input && port == Port::Input));
        scanned.any(|(port, dtype)| any(read[port].bytes(), dtype))
            || self.has_overflowed(written)
            || self.spec.holds_x() && self.x_may_have_overflowed(shows, read)
    }

    /// `shows` is what the witness says, which has seen only the first output.
    fn x_may_have_overflowed(&self, shows: Option<bool>, read: &PortBuffers) -> bool {
        let signature = &self.spec.signature;
        let is_cleared = shows == Some(false) && signature.outputs.axes().len() == 1;
        shows == Some(true)
            || !is_cleared && any_near_overflow(read[Port::Input].bytes(), signature.input)
    }

    /// Whether what the kernel has written for any window shows that all that the tensor reduction
    /// saw is finite.
    pub fn clears_tensor(&self, written: &PortBuffers) -> bool {
        let sees_input = self.spec.signature.definition().prepared.is_none();
        sees_input
            && self
                .witness
                .as_ref()
                .is_some_and(|own| own.covers_tensor && !own.shows(self.spec, written))
    }

    fn has_overflowed(&self, written: &PortBuffers) -> bool {
        let signature = &self.spec.signature;
        let is_not_finite = |stored: &Stored, axis: &Axis| {
            let codes = written[Port::Part(axis.part(stored.part))].bytes();
            let format = &stored.format;
            match wide_type(format) {
                Some(dtype) => any(codes, dtype),
                // Narrow scales saturate, so they are NaN only if `x` has overflowed.
                None if self.spec.holds_x() && format.bits() <= 8 => (0..1 << format.bits())
                    .any(|code| !format.decode(code).is_finite() && codes.contains(&(code as u8))),
                None => false,
            }
        };
        let mut scales = signature
            .definition()
            .parts
            .iter()
            .filter(|stored| stored.per() != Per::Element);
        scales.any(|stored| {
            signature
                .outputs
                .axes()
                .iter()
                .any(|axis| is_not_finite(stored, axis))
        })
    }
}

impl Witness {
    fn new(definition: &Definition, stored: &Stored, axis: Axis) -> Option<Self> {
        if stored.per() == Per::Element {
            return None;
        }
        let mut scopes = Vec::new();
        for &id in &stored.formula.steps {
            match &definition.nodes[id] {
                _ if matches!(
                    definition.extreme_of_x(id),
                    Some(Extreme::Amax | Extreme::Peak)
                ) =>
                {
                    scopes.push(definition.scopes[id])
                }
                Node::Number(_) | Node::Truth(_) => {}
                node if node.operands().is_empty() => return None,
                _ => {}
            }
        }
        scopes.dedup();
        let [scope] = scopes[..] else { return None };
        let mut codes = Vec::from([f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(|element| {
            Evaluator::new(definition, &Matrix::row(&[element])).code(stored, [0, 0])
        }));
        codes.dedup();
        Some(Self {
            port: Port::Part(axis.part(stored.part)),
            codes,
            covers_tensor: scope.level() == Level::Tensor,
        })
    }

    fn shows(&self, spec: &Spec, written: &PortBuffers) -> bool {
        let entries = written[self.port].bytes();
        self.codes
            .iter()
            .any(|&code| match spec.entry_bits(self.port) {
                8 => entries.contains(&(code as u8)),
                16 => holds(entries, u16::from_le_bytes, code as u16),
                _ => holds(entries, u32::from_le_bytes, code),
            })
    }
}

/// Without an early exit, the loop is vectorized.
fn holds<T: Copy + PartialEq, const SIZE: usize>(
    entries: &[u8],
    read: impl Fn([u8; SIZE]) -> T,
    code: T,
) -> bool {
    entries
        .as_chunks()
        .0
        .iter()
        .fold(false, |found, &entry| found | (read(entry) == code))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::Method;
    use crate::{Backend, Dtype, KernelBuilder, Operation, Packing, Preset, Recipe, RunOptions};

    #[test]
    fn no_preset_hides_a_nan_or_an_infinity() {
        let mut witnesses = 0;
        for preset in Preset::all() {
            let method = Method::new(Recipe::parse(preset.text()).unwrap(), Packing::Dense);
            let spec = method.spec(Operation::Quantize, Dtype::F32);
            let screen = Screen::new(&spec);
            if screen.witness.is_none() || !spec.signature.extras().is_empty() {
                continue;
            }
            witnesses += 1;
            assert!(method.recipe.warnings().is_empty(), "{}", preset.name());
            let kernel = KernelBuilder::of(spec.clone())
                .backend(Backend::Reference)
                .compile()
                .unwrap();
            let layout = kernel.layout(&[2, 40]).unwrap();
            for value in [1.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
                let mut values = [-0.75_f32; 80];
                values[45] = value;
                let mut read = PortBuffers::default();
                let mut written = PortBuffers::default();
                read[Port::Input]
                    .fit(320)
                    .unwrap()
                    .copy_from_slice(bytemuck::cast_slice(&values));
                for (part, grid) in layout.parts() {
                    written[Port::Part(part)].fit(grid.bytes()).unwrap();
                }
                kernel
                    .call()
                    .run_on(&[2, 40], read.with(&mut written), &RunOptions::new())
                    .unwrap();
                let is_suspect = screen.is_suspect(&read, &written);
                assert_eq!(is_suspect, !value.is_finite(), "{} {value}", preset.name());
            }
        }
        assert!(witnesses > Preset::all().len() / 2, "{witnesses}");
    }
}
