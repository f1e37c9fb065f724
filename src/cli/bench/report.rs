//! What a benchmark found, as JSON or as text.

use std::io::{self, Write};

use bytesize::ByteSize;

use super::data::Data;
use crate::cli::progress::counted;
use crate::{Outputs, ScaleLayout};

#[derive(serde::Serialize)]
pub(super) struct Report {
    pub recipe: String,
    pub op: &'static str,
    pub input: &'static str,
    pub scale_layout: &'static str,
    pub outputs: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<u64>,
    pub data: Data,
    pub backend: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    pub threads: usize,
    pub rows: usize,
    pub columns: usize,
    pub bytes: usize,
    pub bytes_read: usize,
    pub bytes_written: usize,
    pub rounds: usize,
    pub gb_per_s: f64,
    pub limit_gb_per_s: f64,
    pub limit_loop: String,
    pub ratio: f64,
    pub compile_ms: f64,
}

impl Report {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { recipe, op, input, backend, threads, rows, columns, rounds, .. } = self;
        let (size, threads) = (ByteSize(self.bytes as u64), counted(*threads as u64, "thread"));
        let (pick, on) = self.device.as_ref().map_or(("best", &threads), |device| ("median", device));
        let choices = [
            (self.outputs != Outputs::Rows.name()).then(|| format!(", {}", self.outputs)),
            (self.scale_layout != ScaleLayout::RowMajor.name())
                .then(|| format!(", {} scales", self.scale_layout)),
            self.groups.map(|count| format!(", {}", counted(count, "group"))),
        ];
        let choices = String::from_iter(choices.into_iter().flatten());
        writeln!(out, "{op} {recipe}{choices}, {rows} x {columns} {input} ({size}), {pick} of {rounds}")?;
        writeln!(out, "kernel  {:8.2} GB/s  {backend}, {on}", self.gb_per_s)?;
        writeln!(out, "limit   {:8.2} GB/s  {}", self.limit_gb_per_s, self.limit_loop)?;
        if self.device.is_some() {
            let share = (self.bytes_read + self.bytes_written) as f64 / self.bytes as f64;
            writeln!(out, "moved   {:8.2} GB/s  by the kernel, read and written", self.gb_per_s * share)?;
        }
        writeln!(out, "ratio   {:8.3}", self.ratio)?;
        writeln!(out, "compile {:8.2} ms", self.compile_ms)
    }
}
