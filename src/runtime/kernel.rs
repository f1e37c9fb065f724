//! Compiling a kernel, and calling it on the caller's buffers.

use std::fmt;
use std::sync::{Arc, LazyLock};

use narrowcast_ir::internal::{DefaultFloatMode, Port, Signature};
use narrowcast_ir::{Dtype, Extra, Operation, Outputs, Recipe, Rounding};

use super::cache::Cache;
use super::engine::{Engine, Job};
use super::tensor::View;
use super::{Parts, RunOptions, Tensor, TensorMut};
use crate::layout::Placement;
use crate::spec::Spec;
use crate::{Backend, Error, Layout, Packing, Result, ScaleLayout};

/// What a kernel does, its back end, and a GPU's context.
type CacheKey = (Spec, Backend, Option<usize>);

static CACHE: LazyLock<Cache<CacheKey, Kernel>> = LazyLock::new(Cache::new);

/// Empties the cache of the 256 most recently used kernels. A kernel's code is freed once neither
/// the cache nor a [`Kernel`] holds it.
pub fn clear_cache() {
    CACHE.clear();
}

/// The choices for a [`Kernel`] beyond its recipe, operation and input type.
#[derive(Clone, Debug)]
#[must_use]
pub struct KernelBuilder {
    spec: Spec,
    backend: Backend,
    cached: bool,
    undoes_rotation: bool,
}

impl KernelBuilder {
    /// What runs the kernel; [`Backend::Auto`] by default.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// How codes share bytes; [`Packing::Dense`] by default.
    pub fn packing(mut self, packing: Packing) -> Self {
        self.spec.packing = packing;
        self
    }

    /// The order in which scales are written or read; [`ScaleLayout::RowMajor`] by default.
    pub fn scale_layout(mut self, scale_layout: ScaleLayout) -> Self {
        self.spec.scale_layout = scale_layout;
        self
    }

    /// Whether the kernel quantizes along rows, along columns, or both ways; [`Outputs::Rows`] by
    /// default.
    pub fn outputs(mut self, outputs: Outputs) -> Self {
        self.spec.signature.outputs = outputs;
        if self.undoes_rotation {
            self.rotated(false)
        } else {
            self
        }
    }

    /// Whether dequantizing and fake-quantizing leave a recipe's rotation in the values, as by
    /// default, so that it cancels in a matrix product. With `false` the kernel undoes it in f32,
    /// and gives an estimate of the input.
    pub fn rotated(mut self, is_rotated: bool) -> Self {
        let signature = &mut self.spec.signature;
        signature.undone = None;
        if !is_rotated {
            signature.undo_rotation_of(signature.outputs.axes()[0]);
        }
        Self {
            undoes_rotation: !is_rotated,
            ..self
        }
    }

    /// Whether a call may give a [stack](crate::Call::stack) of matrices or
    /// [groups](crate::Call::group_ends) of rows.
    pub fn grouped(mut self, is_grouped: bool) -> Self {
        self.spec.is_grouped = is_grouped;
        self
    }

    /// What [`Kernel::layout`] would give, without compiling.
    pub fn layout(&self, shape: &[usize]) -> Result<Layout> {
        self.spec.layout(shape, None)
    }

    /// The type that dequantizing and fake-quantizing write; the input type by default. Values are
    /// rounded to it to nearest even.
    pub fn output(mut self, output: Dtype) -> Self {
        self.spec.signature.output = output;
        self
    }

    /// Whether to use the cache of recent kernels, as by default. Without it the kernel is compiled
    /// anew, and its code is freed as soon as its last clone is dropped.
    pub fn cached(self, cached: bool) -> Self {
        Self { cached, ..self }
    }

    /// Compiles the kernel, or finds it in the cache.
    #[cfg_attr(
        not(feature = "jit"),
        deprecated = "without the cargo feature `jit`, kernels run on the slow reference evaluator"
    )]
    pub fn compile(self) -> Result<Kernel> {
        let compile = |(spec, backend, _): (Spec, Backend, _)| {
            backend
                .compile(&spec)
                .map(|engine| Kernel::from_engine(spec, backend, engine))
        };
        let key = (self.spec, self.backend.settled(), self.backend.context()?);
        if !self.cached {
            return compile(key);
        }
        CACHE.get_or_compile(key, compile)
    }

    /// For the Python package: what [`compile`](Self::compile) would give, if the cache has it.
    #[doc(hidden)]
    pub fn find(&self) -> Option<Kernel> {
        CACHE.get(&(
            self.spec.clone(),
            self.backend.settled(),
            self.backend.context().ok()?,
        ))
    }

    /// For the Python package: compiles for the GPU of this number, whichever context the thread
    /// has.
    #[cfg(feature = "gpu")]
    #[doc(hidden)]
    pub fn compile_on(self, gpu: i32) -> Result<Kernel> {
        match self.backend.vendor() {
            Some(vendor) => crate::runtime::driver::Device::numbered(vendor, gpu)?
                .while_bound(|| self.compile()),
            None => Err(Error::Launch(format!(
                "the {} back end is no GPU",
                self.backend
            ))),
        }
    }

    pub(crate) fn of(spec: Spec) -> Self {
        Self {
            undoes_rotation: spec.signature.undone.is_some(),
            spec,
            backend: Backend::Auto,
            cached: true,
        }
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.spec
    }
}

/// One operation of one recipe for one input type, ready to run on tensors of any shape.
///
/// It is `Send + Sync` and cheap to clone. The `_into` calls write the caller's buffers, and on one
/// thread allocate nothing, but for the rare call that has further code compiled: for
/// [`Backend::Auto`], or for very narrow tensors.
///
/// ```
/// use narrowcast::{Dtype, Kernel, Operation, Part, Parts, Recipe, RunOptions, Tensor};
///
/// let kernel = Kernel::new(&Recipe::preset("mxfp4")?, Operation::Quantize, Dtype::F32)?;
/// let layout = kernel.layout(&[2, 64])?;
/// let mut codes = vec![0; layout.bytes(Part::Codes)];
/// let mut scales = vec![0; layout.bytes(Part::Scales)];
///
/// let parts = Parts::new().with(Part::Codes, &mut codes[..]).with(Part::Scales, &mut scales[..]);
/// kernel.quantize_into(Tensor::new(&[6.0_f32; 128], &[2, 64])?, parts, &RunOptions::new().threads(1))?;
/// assert_eq!((codes, scales), (vec![0x77; 64], vec![127; 4]));
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<KernelInner>);

struct KernelInner {
    spec: Spec,
    /// Each port's placement, cached so that calls need not derive it from the spec.
    placements: Vec<(Port, Placement)>,
    most_columns: Option<usize>,
    is_stochastic: bool,
    backend: Backend,
    engine: Box<dyn Engine>,
}

impl Kernel {
    /// The kernel with every default. `input` is the type that is quantized; to dequantize, the
    /// type that was.
    #[cfg_attr(
        not(feature = "jit"),
        deprecated = "without the cargo feature `jit`, kernels run on the slow reference evaluator"
    )]
    pub fn new(recipe: &Recipe, operation: Operation, input: Dtype) -> Result<Self> {
        Self::builder(recipe, operation, input).compile()
    }

    /// As [`new`](Self::new), with more choices.
    pub fn builder(recipe: &Recipe, operation: Operation, input: Dtype) -> KernelBuilder {
        KernelBuilder::of(Spec::new(Signature::new(recipe, operation, input)))
    }

    /// The recipe that the kernel was compiled from.
    pub fn recipe(&self) -> &Recipe {
        &self.signature().recipe
    }

    /// The recipe's [inputs and outputs](Recipe::extras_for) in this kernel. Dequantizing takes none
    /// of them.
    pub fn extras(&self) -> &[Extra] {
        let signature = self.signature();
        self.recipe().extras_for(signature.input, signature.outputs)
    }

    /// What runs the kernel now; never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        if self.0.engine.has_moved_to_llvm() {
            Backend::Llvm
        } else {
            self.0.backend.for_bytes(0)
        }
    }

    /// The back end that the kernel was compiled for, which may be `Auto`.
    pub(super) fn chosen_backend(&self) -> Backend {
        self.0.backend
    }

    /// The sizes of the parts for a tensor of this shape.
    pub fn layout(&self, shape: &[usize]) -> Result<Layout> {
        self.checked_layout(shape, None)
    }

    /// Quantizes `input` into buffers of exactly the sizes that [`layout`](Self::layout) gives. The
    /// global scale of a tensor without elements is stored as zero bytes.
    pub fn quantize_into(
        &self,
        input: Tensor,
        parts: Parts<&mut [u8]>,
        options: &RunOptions,
    ) -> Result<()> {
        self.call().quantize_into(input, parts, options)
    }

    /// Dequantizes the parts of a tensor of `output`'s shape.
    pub fn dequantize_into(
        &self,
        parts: Parts<&[u8]>,
        output: TensorMut,
        options: &RunOptions,
    ) -> Result<()> {
        self.call().dequantize_into(parts, output, options)
    }

    /// Writes the values that quantizing `input` and dequantizing it again would give.
    pub fn fake_quantize_into(
        &self,
        input: Tensor,
        output: TensorMut,
        options: &RunOptions,
    ) -> Result<()> {
        self.call().fake_quantize_into(input, output, options)
    }

    pub(super) fn placements(&self) -> &[(Port, Placement)] {
        &self.0.placements
    }

    pub(super) fn most_columns(&self) -> Option<usize> {
        self.0.most_columns
    }

    pub(super) fn is_stochastic(&self) -> bool {
        self.0.is_stochastic
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub(crate) fn signature(&self) -> &Signature {
        &self.0.spec.signature
    }

    pub(super) fn from_engine(spec: Spec, backend: Backend, engine: Box<dyn Engine>) -> Self {
        let placements = spec.placements().collect();
        let most_columns = spec.most_columns();
        let Signature {
            recipe, operation, ..
        } = &spec.signature;
        let is_stochastic =
            *operation != Operation::Dequantize && recipe.cast().rounding == Rounding::Stochastic;
        Self(Arc::new(KernelInner {
            spec,
            placements,
            most_columns,
            is_stochastic,
            backend,
            engine,
        }))
    }

    pub(super) fn engine(&self) -> &dyn Engine {
        &*self.0.engine
    }

    pub(super) fn expect_operation(&self, called: Operation) -> Result<()> {
        let compiled = self.signature().operation;
        if compiled == called {
            Ok(())
        } else {
            Err(Error::WrongOperation { compiled, called })
        }
    }

    #[inline(always)]
    pub(super) fn run(&self, mut job: Job, options: &RunOptions) -> Result<()> {
        if job.layout.rows() > 0 && job.layout.columns() > 0 {
            let _mode = DefaultFloatMode::enter();
            return self.0.engine.run(job, options.reduction.as_ref());
        }
        // An empty tensor still has a global scale.
        for (port, _) in self
            .placements()
            .iter()
            .filter(|(_, own)| !own.follows_rows())
        {
            job.writes[port.index()].fill(0);
        }
        Ok(())
    }
}

pub(super) fn expect_same_shape(input: &[usize], output: &[usize]) -> Result<()> {
    if input != output {
        return Err(Error::ShapeMismatch {
            input: input.to_vec(),
            output: output.to_vec(),
        });
    }
    Ok(())
}

pub(super) fn checked_stride(view: View, expected: Dtype) -> Result<usize> {
    if view.dtype == expected {
        Ok(view.stride_bytes)
    } else {
        Err(Error::WrongType {
            expected,
            found: view.dtype,
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Signature {
            recipe,
            operation,
            input,
            ..
        } = self.signature();
        write!(
            f,
            "Kernel({operation} {} for {input} on {})",
            recipe.name(),
            self.backend()
        )
    }
}
