//! A kernel as Python holds it: the choices, and the arrays that a call reads and writes.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use narrowcast::{
    Backend, Dtype, KernelBuilder, Operation, Packing, Part, RunOptions, ScaleLayout,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::call::{ArrayRole, ArraySlot, PreparedCall};
use crate::errors::{Refusal, exception, named};
use crate::lending::lend_all;
use crate::memory::{ArrayMemory, GpuId};
use crate::process;
use crate::recipe::Recipe;
use crate::rules::Packed;

#[derive(Clone, PartialEq, Eq, Hash)]
struct KernelChoices {
    recipe: narrowcast::Recipe,
    operation: Operation,
    input: Dtype,
    output: Dtype,
    packing: Packing,
    scale_layout: ScaleLayout,
    is_rotated: bool,
}

#[pyclass(frozen, module = "narrowcast._native")]
pub struct Kernel {
    choices: KernelChoices,
    backend: Backend,
    builder: KernelBuilder,
    /// The arrays that are read, then those that are written. Each side starts with its wide
    /// tensor, if it has one.
    slots: Vec<ArraySlot>,
}

#[pymethods]
impl Kernel {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "Python passes each choice")]
    fn new(
        recipe: &Recipe,
        operation: &str,
        input: &str,
        output: &str,
        packed: Packed,
        scale_layout: &str,
        rotated: bool,
        backend: &str,
    ) -> PyResult<Self> {
        let choices = KernelChoices {
            recipe: recipe.0.clone(),
            operation: named(operation)?,
            input: named(input)?,
            output: named(output)?,
            packing: packed.packing()?,
            scale_layout: named(scale_layout)?,
            is_rotated: rotated,
        };
        Ok(Self::of(choices, named(backend)?))
    }

    /// Text from which any process can make the same kernel. Exported JAX programs store it, so
    /// [`Self::from_description`] must keep reading it.
    fn description(&self) -> String {
        let KernelChoices {
            recipe,
            operation,
            input,
            output,
            packing,
            scale_layout,
            is_rotated,
        } = &self.choices;
        let rotation = if *is_rotated { "rotated" } else { "unrotated" };
        let backend = self.backend;
        format!(
            "{operation} {input} {output} {packing} {scale_layout} {rotation} {backend}\n{recipe}"
        )
    }

    /// Runs on `arrays`, which are in the order of the slots. `framework` lends and copies them,
    /// and on a GPU it has the stream and the workspace. There, `device_seed` may be the address of
    /// a word to add to the seed.
    #[pyo3(signature = (framework, arrays, threads, seed, origin, device_seed = None))]
    fn run<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        arrays: &Bound<'py, PyList>,
        threads: Option<usize>,
        seed: Option<u64>,
        origin: [u64; 2],
        device_seed: Option<u64>,
    ) -> PyResult<()> {
        let py = framework.py();
        let (memories, _loans) = lend_all(&self.slots, arrays, framework)?;
        let call = self.prepare(&memories)?;
        let options = seed
            .into_iter()
            .fold(RunOptions::new(), RunOptions::seed)
            .origin(origin[0], origin[1]);

        if let Some(gpu) = memories[0].gpu {
            return call.launch(
                &self.for_gpu(py, gpu)?,
                framework,
                &arrays.get_item(0)?,
                (&options, device_seed),
            );
        }
        let kernel = &self.for_host(py)?;
        let threads = threads.unwrap_or(0);
        let pool = call
            .is_worth_sharing(threads)
            .then(process::pool)
            .transpose()?;
        py.detach(|| call.run(kernel, pool, options.threads(threads)))
            .map_err(exception)
    }
}

impl Kernel {
    fn of(choices: KernelChoices, backend: Backend) -> Self {
        Self {
            backend,
            builder: choices.builder().backend(backend),
            slots: choices.slots(),
            choices,
        }
    }

    pub fn from_description(description: &str) -> Result<Self, Refusal> {
        let (head, recipe) = description.split_once('\n').unwrap_or_default();
        let words: Vec<_> = head.split(' ').collect();
        let [
            operation,
            input,
            output,
            packing,
            scale_layout,
            rotation @ ("rotated" | "unrotated"),
            backend,
        ] = words[..]
        else {
            return Err(Refusal::Value(
                "the text describes no kernel that this release knows".into(),
            ));
        };
        let choices = KernelChoices {
            recipe: narrowcast::Recipe::parse(recipe)
                .map_err(|error| Refusal::Value(error.to_string()))?,
            operation: named(operation)?,
            input: named(input)?,
            output: named(output)?,
            packing: named(packing)?,
            scale_layout: named(scale_layout)?,
            is_rotated: rotation == "rotated",
        };
        Ok(Self::of(choices, named(backend)?))
    }

    pub fn builder(&self) -> &KernelBuilder {
        &self.builder
    }

    pub fn slots(&self) -> &[ArraySlot] {
        &self.slots
    }

    /// Checks the memory of each slot.
    pub fn prepare<'a>(&'a self, memories: &'a [ArrayMemory]) -> Result<PreparedCall<'a>, Refusal> {
        PreparedCall::new(self.choices.operation, &self.slots, memories)
    }

    /// Each call asks the library's cache, so that clearing that frees the code.
    fn for_host(&self, py: Python) -> PyResult<narrowcast::Kernel> {
        match self.builder.find() {
            Some(kernel) => Ok(kernel),
            None => process::compile(py, || self.builder.clone().compile()).map_err(exception),
        }
    }

    fn for_gpu(&self, py: Python, gpu @ (backend, number): GpuId) -> PyResult<narrowcast::Kernel> {
        // Queued work and captured graphs need their kernels at times that only the caller knows,
        // so all are kept.
        static KEPT: LazyLock<Mutex<HashMap<(KernelChoices, GpuId), narrowcast::Kernel>>> =
            LazyLock::new(Mutex::default);
        let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);

        if ![Backend::Auto, backend].contains(&self.backend) {
            return Err(PyValueError::new_err(format!(
                "the tensor is on a GPU, where the back end is {backend}: for {}, move it to the CPU",
                self.backend
            )));
        }
        let key = (self.choices.clone(), gpu);
        if let Some(kernel) = kept().get(&key) {
            return Ok(kernel.clone());
        }
        let compile = || {
            self.choices
                .builder()
                .backend(backend)
                .cached(false)
                .compile_on(number)
        };
        let kernel = process::compile(py, compile).map_err(exception)?;
        Ok(kept().entry(key).or_insert(kernel).clone())
    }
}

impl KernelChoices {
    fn builder(&self) -> KernelBuilder {
        let builder = narrowcast::Kernel::builder(&self.recipe, self.operation, self.input);
        builder
            .output(self.output)
            .packing(self.packing)
            .scale_layout(self.scale_layout)
            .rotated(self.is_rotated)
    }

    fn slots(&self) -> Vec<ArraySlot> {
        let Self {
            recipe,
            operation,
            input,
            output,
            ..
        } = self;
        let slot = |name: &str, role, is_written| ArraySlot {
            name: name.to_owned(),
            role,
            is_written,
        };
        let mut slots = Vec::new();
        if *operation != Operation::Dequantize {
            slots.push(slot("x", ArrayRole::Wide(*input), false));
        }
        if *operation != Operation::Quantize {
            slots.push(slot("out", ArrayRole::Wide(*output), true));
        }
        if *operation != Operation::FakeQuantize {
            let is_written = *operation == Operation::Quantize;
            let parts = recipe.parts(*input).map(|(part, _)| part);
            let parts = parts.filter(|&part| self.packing != Packing::Ggml || part == Part::Codes);
            slots.extend(
                parts.map(|part| slot(recipe.part_name(part), ArrayRole::Part(part), is_written)),
            );
        }
        if *operation != Operation::Dequantize {
            let extras = recipe.extras(*input).iter();
            slots.extend(extras.map(|extra| {
                slot(
                    &extra.name,
                    ArrayRole::Extra(extra.dtype, extra.per),
                    extra.is_output,
                )
            }));
        }
        slots.sort_by_key(|slot| slot.is_written);
        slots
    }
}
