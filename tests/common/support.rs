//! Runs recipes on raw bit patterns, and compares back ends.

use narrowcast::{
    Backend, Cast, Dtype, Kernel, Layout, Operation, Packing, Part, Parts, Recipe, RunOptions,
    Tensor, TensorMut,
};

pub use crate::backends::*;

/// Fills output buffers, so that a byte that is never written shows.
pub const UNWRITTEN: u8 = 0xa5;
/// How many such bytes lie on either side of each output buffer.
const MARGIN: usize = 64;

pub fn recipe(fields: &str) -> Recipe {
    Recipe::parse(&format!("recipe test {{ {fields} }}")).unwrap()
}

/// Varied values that every wide type holds exactly.
pub fn varied(count: usize) -> Vec<f32> {
    (0..count)
        .map(|index| (index * 37 % 101) as f32 / 16.0 - 3.0)
        .collect()
}

/// A wide tensor that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Wide {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Wide {
    pub fn from_bits(dtype: Dtype, shape: &[usize], bits: impl IntoIterator<Item = u32>) -> Self {
        let bytes = bits
            .into_iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()))
            .collect();
        Self {
            dtype,
            shape: shape.to_vec(),
            bytes,
        }
    }

    pub fn from_values(dtype: Dtype, shape: &[usize], values: &[f32]) -> Self {
        Self::from_bits(
            dtype,
            shape,
            values
                .iter()
                .map(|&value| dtype.format().encode(value.into(), Cast::IEEE)),
        )
    }

    pub fn bits(&self) -> Vec<u32> {
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |word, &byte| word << 8 | u32::from(byte))
        };
        self.bytes.chunks(self.dtype.size()).map(word).collect()
    }

    pub fn values(&self) -> Vec<f32> {
        self.bits()
            .into_iter()
            .map(|bits| self.dtype.format().decode(bits))
            .collect()
    }

    pub fn tensor(&self) -> Tensor<'_> {
        Tensor::from_bytes(&self.bytes, self.dtype, &self.shape).unwrap()
    }
}

/// A quantized tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Narrow {
    pub layout: Layout,
    pub parts: Parts<Vec<u8>>,
}

impl Narrow {
    pub fn bytes(&self, part: Part) -> &[u8] {
        self.parts.get(part).unwrap()
    }

    /// The part's codes, in row-major order; or the bytes of ggml's blocks.
    pub fn codes(&self, part: Part) -> Vec<u32> {
        let grid = self.layout.part(part).unwrap();
        if grid.entry_bits() > u32::BITS {
            return self.bytes(part).iter().map(|&byte| byte.into()).collect();
        }
        let code = |index| {
            grid.code(
                self.bytes(part),
                index / grid.columns(),
                index % grid.columns(),
            )
            .unwrap()
        };
        (0..grid.rows() * grid.columns()).map(code).collect()
    }
}

/// An output buffer between two margins, at an odd address.
struct Guarded(Vec<u8>);

impl Guarded {
    fn new(bytes: usize) -> Self {
        Self(vec![UNWRITTEN; bytes + 2 * MARGIN + 1])
    }

    fn inside(&mut self) -> &mut [u8] {
        let end = self.0.len() - MARGIN;
        &mut self.0[MARGIN + 1..end]
    }

    fn finish(mut self) -> Vec<u8> {
        let written = self.inside().to_vec();
        self.inside().fill(UNWRITTEN);
        assert!(
            self.0.iter().all(|&byte| byte == UNWRITTEN),
            "a kernel wrote outside its buffer"
        );
        written
    }
}

/// Everything but the data that a call needs.
#[derive(Clone, Debug)]
pub struct Setup {
    pub recipe: Recipe,
    pub backend: Backend,
    pub packing: Packing,
    pub options: RunOptions,
    /// The back ends that must agree.
    pub compared: Vec<Backend>,
}

impl Setup {
    pub fn new(recipe: &Recipe, backend: Backend) -> Self {
        Self {
            recipe: recipe.clone(),
            backend,
            packing: Packing::Dense,
            options: RunOptions::new().seed(0),
            compared: backends().collect(),
        }
    }

    /// For comparing the back ends that have the next case of a sweep.
    pub fn dealt(recipe: &Recipe, sweep: &mut Sweep) -> Self {
        Self {
            compared: sweep.deal(),
            ..Self::new(recipe, Backend::Reference)
        }
    }

    pub fn on(&self, backend: Backend) -> Self {
        Self {
            backend,
            ..self.clone()
        }
    }

    pub fn kernel(&self, operation: Operation, input: Dtype, output: Dtype) -> Kernel {
        let builder = Kernel::builder(&self.recipe, operation, input)
            .backend(self.backend)
            .packing(self.packing);
        builder
            .output(output)
            .compile()
            .unwrap_or_else(|error| panic!("{error}\n{}", self.recipe))
    }

    pub fn quantize(&self, input: &Wide) -> Narrow {
        let kernel = self.kernel(Operation::Quantize, input.dtype, input.dtype);
        let layout = kernel.layout(&input.shape).unwrap();
        let mut buffers: Vec<_> = layout
            .parts()
            .map(|(part, grid)| (part, Guarded::new(grid.bytes())))
            .collect();
        let parts = buffers
            .iter_mut()
            .fold(Parts::new(), |parts, (part, buffer)| {
                parts.with(*part, buffer.inside())
            });
        kernel
            .quantize_into(input.tensor(), parts, &self.options)
            .unwrap();
        let parts = buffers
            .into_iter()
            .fold(Parts::new(), |parts, (part, buffer)| {
                parts.with(part, buffer.finish())
            });
        Narrow { layout, parts }
    }

    /// `original` gives the type and shape that were quantized.
    pub fn dequantize(&self, narrow: &Narrow, original: &Wide, dtype: Dtype) -> Wide {
        let kernel = self.kernel(Operation::Dequantize, original.dtype, dtype);
        written(original, dtype, |output| {
            kernel
                .dequantize_into(narrow.parts.as_slices(), output, &self.options)
                .unwrap()
        })
    }

    pub fn fake_quantize(&self, input: &Wide, dtype: Dtype) -> Wide {
        let kernel = self.kernel(Operation::FakeQuantize, input.dtype, dtype);
        written(input, dtype, |output| {
            kernel
                .fake_quantize_into(input.tensor(), output, &self.options)
                .unwrap()
        })
    }

    /// The f32 values that come back.
    pub fn round_trip(&self, input: &Wide) -> Vec<f32> {
        self.dequantize(&self.quantize(input), input, Dtype::F32)
            .values()
    }
}

fn written(like: &Wide, dtype: Dtype, write: impl FnOnce(TensorMut)) -> Wide {
    let mut buffer = Guarded::new(like.bytes.len() / like.dtype.size() * dtype.size());
    write(TensorMut::from_bytes(buffer.inside(), dtype, &like.shape).unwrap());
    Wide {
        dtype,
        shape: like.shape.clone(),
        bytes: buffer.finish(),
    }
}

/// Names the first entry that differs, with the input there if there is one.
#[track_caller]
pub fn assert_same_codes(
    got: &[u32],
    wanted: &[u32],
    inputs: &[u32],
    context: impl std::fmt::Display,
) {
    assert_eq!(got.len(), wanted.len(), "{context}");
    if let Some(at) = (0..got.len()).find(|&at| got[at] != wanted[at]) {
        let input = if inputs.len() == got.len() {
            format!(" for input {:#x}", inputs[at])
        } else {
            String::new()
        };
        panic!(
            "entry {at} is {:#x}, not {:#x}{input}: {context}",
            got[at], wanted[at]
        );
    }
}

/// Checks that every compiled back end quantizes to the reference's bytes, and returns them.
#[track_caller]
pub fn assert_quantizes_alike(setup: &Setup, input: &Wide) -> Narrow {
    let wanted = setup.on(Backend::Reference).quantize(input);
    for backend in compiled(setup.compared.clone()) {
        let got = setup.on(backend).quantize(input);
        if got != wanted {
            for (part, _) in wanted.layout.parts() {
                let context = format!(
                    "{part} of {} {:?} on {backend} with {setup:?}",
                    input.dtype, input.shape
                );
                assert_same_codes(
                    &got.codes(part),
                    &wanted.codes(part),
                    &input.bits(),
                    &context,
                );
                assert_eq!(got.bytes(part), wanted.bytes(part), "padding of {context}");
            }
        }
    }
    wanted
}

#[track_caller]
pub fn assert_dequantizes_alike(
    setup: &Setup,
    narrow: &Narrow,
    original: &Wide,
    output: Dtype,
) -> Wide {
    let wanted = setup
        .on(Backend::Reference)
        .dequantize(narrow, original, output);
    for backend in compiled(setup.compared.clone()) {
        let got = setup.on(backend).dequantize(narrow, original, output);
        let context = format!(
            "dequantizing {} {:?} to {output} on {backend} with {setup:?}",
            original.dtype, original.shape
        );
        assert_same_codes(
            &got.bits(),
            &wanted.bits(),
            &narrow.codes(Part::Codes),
            context,
        );
    }
    wanted
}

/// Checks all three operations, and that fake-quantizing is the other two in a row.
#[track_caller]
pub fn assert_backends_agree(setup: &Setup, input: &Wide, output: Dtype) -> Narrow {
    let narrow = assert_quantizes_alike(setup, input);
    let restored = assert_dequantizes_alike(setup, &narrow, input, output);
    for &backend in &setup.compared {
        let context = format!(
            "fake-quantizing {} {:?} to {output} on {backend} with {setup:?}",
            input.dtype, input.shape
        );
        assert_same_codes(
            &setup.on(backend).fake_quantize(input, output).bits(),
            &restored.bits(),
            &input.bits(),
            context,
        );
    }
    narrow
}

/// The seeds of random cases: so many, 20 times as many under `NARROWCAST_TEST_ALL`, or those that
/// `NARROWCAST_TEST_SEEDS=A..B` names.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("NARROWCAST_TEST_SEEDS") else {
        return 0..count
            * if std::env::var_os("NARROWCAST_TEST_ALL").is_some() {
                20
            } else {
                1
            };
    };
    let (start, end) = text.split_once("..").expect("the seeds are A..B");
    start.parse().unwrap()..end.parse().unwrap()
}
