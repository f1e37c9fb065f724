//! Which of a call's arrays a kernel uses where they lie, and which are copied first.

use narrowcast::Per;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::call::{ArrayRole, ArraySlot};
use crate::memory::{self, ArrayMemory, Loan};

/// The memory of each slot's array, and what keeps it alive.
pub fn lend_all<'py>(
    slots: &[ArraySlot],
    arrays: &Bound<'py, PyList>,
    framework: &Bound<'py, PyAny>,
) -> PyResult<(Vec<ArrayMemory>, Vec<Loan<'py>>)> {
    let mut memories = Vec::with_capacity(slots.len());
    let mut loans = Vec::with_capacity(slots.len());
    let mut written = 0;
    // Backwards, so that all that is written is known before anything that is read.
    for (at, slot) in slots.iter().enumerate().rev() {
        let apart_from = if slot.is_written {
            &[]
        } else {
            &memories[..written]
        };
        let (memory, loan) = lend(slot, &arrays.get_item(at)?, framework, apart_from)?;
        memories.push(memory);
        loans.push(loan);
        written += usize::from(slot.is_written);
    }
    memories.reverse();
    Ok((memories, loans))
}

/// The array's own memory if the kernel can address it and it lies apart from the others, or else a
/// copy's.
fn lend<'py>(
    slot: &ArraySlot,
    array: &Bound<'py, PyAny>,
    framework: &Bound<'py, PyAny>,
    apart_from: &[ArrayMemory],
) -> PyResult<(ArrayMemory, Loan<'py>)> {
    let takes_stride = matches!(
        slot.role,
        ArrayRole::Wide(_) | ArrayRole::Extra(_, Per::Element)
    );
    let suits = |memory: &ArrayMemory| {
        (takes_stride || memory.row_stride.is_none())
            && !apart_from.iter().any(|other| other.overlaps(memory))
    };
    let borrow =
        |array| PyResult::Ok(memory::borrow(array, framework)?.filter(|(memory, _)| suits(memory)));
    match borrow(array)? {
        Some(lent) => Ok(lent),
        None if slot.is_written => {
            let allowed = if takes_stride {
                "contiguous, or some columns of a contiguous array"
            } else {
                "contiguous"
            };
            Err(PyValueError::new_err(format!(
                "`{}` is written, so it must be {allowed}",
                slot.name
            )))
        }
        None => borrow(&framework.call_method1("copy", (array,))?)?.ok_or_else(|| {
            PyTypeError::new_err(format!("cannot make a contiguous copy of `{}`", slot.name))
        }),
    }
}
