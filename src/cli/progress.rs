//! What the user sees of a long job on a file, and how they stop it.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::signals;
use crate::Backend;
use crate::analysis::counted;
use crate::file::{FileError, Observer, Progress, Totals};

/// A bar on standard error, if that is a terminal. It is erased when dropped.
pub(super) fn byte_bar(total: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(
        "{wide_bar} {percent:>3}%  {decimal_bytes_per_sec}, {eta} left",
    )?;
    Ok(ProgressBar::new(total)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear))
}

/// As [`byte_bar`], for steps whose number is not yet known.
pub(super) fn count_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?;
    Ok(ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear))
}

/// Runs a job that writes a file, and gives it a function to report progress to. After Ctrl-C that
/// function tells the job to stop, so that it removes its temporary file before the signal ends the
/// process.
pub(super) fn interruptible<T>(
    total: u64,
    job: impl FnOnce(&Progress) -> Result<T, FileError>,
) -> Result<T> {
    let bar = byte_bar(total)?;
    // The bar is moved, so that it is erased before a signal ends the process.
    signals::deferred(move |goes_on| {
        job(&|bytes| {
            bar.inc(bytes);
            goes_on()
        })
    })
}

/// As [`interruptible`], for a conversion, which finds its own total.
pub(super) fn observed<T>(job: impl FnOnce(&mut Observer) -> Result<T, FileError>) -> Result<T> {
    let bar = byte_bar(0)?;
    signals::deferred(move |goes_on| {
        job(&mut |done, total| {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
            match goes_on() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })
    })
}

/// The line that ends a conversion.
pub(super) fn summary(verb: &str, totals: &Totals, backend: Backend, time: Duration) -> String {
    let size = |bytes| ByteSize(bytes).display().si();
    let mut line = format!("{verb} {}", counted(totals.converted as u64, "tensor"));
    if totals.copied > 0 {
        line += &format!(", copied {}", totals.copied);
    }
    line += &format!(
        ": {} -> {}",
        size(totals.input_bytes),
        size(totals.output_bytes)
    );
    if totals.values > 0 {
        line += &format!(
            ", {:.2} bits per value",
            8.0 * totals.stored_bytes as f64 / totals.values as f64
        );
    }
    format!("{line} ({backend}, {:.2} s)", time.as_secs_f64())
}
