//! A kernel as Python holds it: the choices, and the arrays that a call reads and writes.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use narrowcast::bindings::arrays::{self, ArrayOwner};
use narrowcast::{Backend, Dtype, KernelBuilder, Operation, Outputs, RunOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::call::{ArrayRole, ArraySlot, Grouping, PreparedCall};
use crate::errors::{Refusal, exception, named};
use crate::lending::lend_all;
use crate::memory::{ArrayMemory, GpuId};
use crate::process;
use crate::recipe::Recipe;
use crate::rules::Form;

#[derive(Clone, PartialEq, Eq, Hash)]
struct KernelChoices {
    recipe: narrowcast::Recipe,
    operation: Operation,
    input: Dtype,
    output: Dtype,
    form: Form,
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
    fn new(
        recipe: &Recipe,
        operation: &str,
        input: &str,
        output: &str,
        form: Form,
        rotated: bool,
        backend: &str,
    ) -> PyResult<Self> {
        let choices = KernelChoices {
            recipe: recipe.0.clone(),
            operation: named(operation)?,
            input: named(input)?,
            output: named(output)?,
            form,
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
            form:
                Form {
                    packing,
                    scale_layout,
                    outputs,
                    grouping,
                },
            is_rotated,
        } = &self.choices;
        let rotation = if *is_rotated { "rotated" } else { "unrotated" };
        let backend = self.backend;
        format!(
            "{operation} {input} {output} {packing} {scale_layout} {rotation} {backend} {outputs} {grouping}\n{recipe}"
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
        let mut words: Vec<_> = head.split(' ').collect();
        // The first release had no further words.
        if words.len() == 7 {
            words.extend([Outputs::Rows.name(), Grouping::None.name()]);
        }
        let [
            operation,
            input,
            output,
            packing,
            scale_layout,
            rotation @ ("rotated" | "unrotated"),
            backend,
            outputs,
            grouping,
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
            form: Form {
                packing: named(packing)?,
                scale_layout: named(scale_layout)?,
                outputs: named(outputs)?,
                grouping: named(grouping)?,
            },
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
        PreparedCall::new(self.choices.form.grouping, &self.slots, memories)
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
        let builder = self
            .form
            .apply(builder)
            .output(self.output)
            .rotated(self.is_rotated);
        match (self.operation, self.form.outputs) {
            (Operation::Dequantize, Outputs::Transposed) => arrays::for_transposed_parts(builder),
            _ => builder,
        }
    }

    fn slots(&self) -> Vec<ArraySlot> {
        let slot = |name: &str, role, is_written| ArraySlot {
            name: name.to_owned(),
            role,
            is_written,
        };
        let mut slots = Vec::new();
        if self.operation != Operation::Dequantize {
            slots.push(slot("x", ArrayRole::Wide(self.input), false));
        }
        if self.operation != Operation::Quantize {
            slots.push(slot("out", ArrayRole::Wide(self.output), true));
        }
        for rule in arrays::rules(&self.builder()) {
            let (role, is_written) = match rule.owner {
                ArrayOwner::Part(part) => {
                    (ArrayRole::Part(part), self.operation == Operation::Quantize)
                }
                ArrayOwner::Extra(extra) => {
                    (ArrayRole::Extra(extra.dtype, extra.per), extra.is_output)
                }
            };
            slots.push(slot(&rule.name, role, is_written));
        }
        if self.form.grouping == Grouping::Ends {
            slots.push(slot("group_ends", ArrayRole::GroupEnds, false));
        }
        slots.sort_by_key(|slot| slot.is_written);
        slots
    }
}
