//! `narrowcast selftest`: checks and times one kernel of each kind on this machine's GPU.

use std::env::consts::{ARCH, OS};
use std::io::Write;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use narrowcast_ir::internal::Escaped;

use super::args::BackendArgs;
use super::console::Stdout;
use super::{Reported, Usage};
use crate::analysis::bench::{self, BenchError, BenchInputs, Distribution};
use crate::analysis::probe::{Frame, Numbers, RowGroups};
use crate::analysis::verify::{self, KernelCheck};
use crate::runtime::driver::Device;
use crate::{Backend, Dtype, Error, Kernel, Operation, Outputs, Recipe, RunOptions, ScaleLayout};

/// The hidden size of DeepSeek-V3, and batches as serving has them.
const COLUMNS: usize = 7168;
const SMALL_BATCHES: [usize; 3] = [1, 16, 256];
const EXPERTS: usize = 8;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    preset: &'static str,
    operation: Operation,
    layout: ScaleLayout,
    outputs: Outputs,
    is_grouped: bool,
}

const fn case(name: &'static str, preset: &'static str, layout: ScaleLayout) -> Case {
    Case {
        name,
        preset,
        operation: Operation::Quantize,
        layout,
        outputs: Outputs::Rows,
        is_grouped: false,
    }
}

/// Between them they have each way to reduce a tile, and each conversion that a chip may have.
const CASES: &[Case] = {
    use ScaleLayout::{Blocked128x4, DeepGemm, RowMajor};
    &[
        case("mxfp8", "mxfp8", Blocked128x4),
        Case {
            outputs: Outputs::RowsAndTransposed,
            ..case("mxfp8-both", "mxfp8", Blocked128x4)
        },
        Case {
            is_grouped: true,
            ..case("mxfp8-experts", "mxfp8", Blocked128x4)
        },
        case("fp8-1x128", "torchao/float8-1x128", DeepGemm),
        case("fp8-128x128", "torchao/float8-128x128", RowMajor),
        case("fp8-row", "torchao/float8-rowwise", RowMajor),
        case("fp8-tensor", "torchao/float8-tensorwise", RowMajor),
        case("mxfp6", "mxfp6", RowMajor),
        case("nvfp4", "nvfp4", Blocked128x4),
        Case {
            operation: Operation::Dequantize,
            ..case("nvfp4-dequantize", "nvfp4", RowMajor)
        },
        Case {
            outputs: Outputs::RowsAndTransposed,
            ..case(
                "nvfp4-gradients",
                "transformer-engine/nvfp4-gradients",
                Blocked128x4,
            )
        },
        case("nvfp4-search", "search/nvfp4-four-over-six", RowMajor),
    ]
};

#[derive(clap::Args)]
pub(super) struct SelftestArgs {
    /// Run only these kernels
    #[arg(value_name = "KERNEL", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    only: Vec<String>,

    /// The size of the large tensor that is timed
    #[arg(long, default_value = "256MiB")]
    size: ByteSize,

    #[command(flatten)]
    backend: BackendArgs,
}

impl SelftestArgs {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.size <= bench::MAX_SIZE,
            Usage(format!("--size is at most {}", bench::MAX_SIZE))
        );
        let backend = self.gpu()?;
        let test = Selftest {
            backend,
            device: backend.device()?,
            rows: (self.size.as_u64() as usize / (COLUMNS * Dtype::Bf16.size())).max(1),
            options: self.backend.start()?,
        };
        // A mismatch fails the command even if nobody reads the report.
        let mut written = Stdout.write_all(test.heading()?.as_bytes());
        let is_chosen = |case: &&Case| {
            self.only.is_empty()
                || self
                    .only
                    .iter()
                    .any(|own| own.eq_ignore_ascii_case(case.name))
        };
        let mut failed = 0;
        for case in CASES.iter().filter(is_chosen) {
            let results = test.run(case).unwrap_or_else(|Failure(cause)| {
                failed += 1;
                cause
            });
            written =
                written.and_then(|()| writeln!(Stdout, "{:17} {}", case.name, results.trim_end()));
        }
        let verdict = match failed {
            0 => "All kernels give the reference evaluator's bytes.".to_owned(),
            _ => format!("{failed} failed. Please report that, with all of this text."),
        };
        written = written.and_then(|()| writeln!(Stdout, "\n{verdict}"));
        ensure!(failed == 0, Reported);
        Ok(written?)
    }

    /// The back end that was named, or else the first that has a device.
    fn gpu(&self) -> Result<Backend> {
        let backend = match self.backend.backend {
            Backend::Auto => {
                let found = [Backend::Cuda, Backend::Hip].map(|own| own.device().map(|_| own));
                match found {
                    [Ok(backend), _] | [_, Ok(backend)] => backend,
                    [Err(cuda), Err(hip)] => bail!("there is no GPU to test\n  {cuda}\n  {hip}"),
                }
            }
            named @ (Backend::Cuda | Backend::Hip | Backend::Emulated(_)) => named,
            other => bail!(Usage(format!(
                "{other} is no GPU back end; `verify` checks it"
            ))),
        };
        ensure!(cfg!(feature = "mlir"), Error::NeedsMlir("selftest".into()));
        Ok(backend)
    }
}

/// What a kernel's line says if it has wrong bytes, or does not run.
struct Failure(String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(format!("FAILED\n    {error}"))
    }
}

struct Selftest {
    backend: Backend,
    /// `None` for an emulated GPU, whose speed means nothing.
    device: Option<Device>,
    /// The large tensor's.
    rows: usize,
    options: RunOptions,
}

impl Selftest {
    fn heading(&self) -> Result<String> {
        let program = format!("narrowcast {} on {ARCH} {OS}", env!("CARGO_PKG_VERSION"));
        let Some(device) = self.device else {
            return Ok(format!(
                "{program}\n{}: no GPU runs, and nothing is timed\n\n",
                self.backend
            ));
        };
        let described = device.describe()?;
        let batches =
            String::from_iter(SMALL_BATCHES.map(|rows| format!("{:>10}", format!("us at {rows}"))));
        Ok(format!(
            "{program}\n{}: {} ({}), with code for {}\n\
             Speed: {} x {COLUMNS} bf16, bytes read and written. Time: so many rows, in a graph.\n\n\
             {:17} bytes{:>8}{:>11}{batches}\n",
            self.backend,
            Escaped(&described.name),
            described.architecture,
            device.chip()?,
            self.rows,
            "kernel",
            "GB/s",
            "of a copy",
        ))
    }

    fn run(&self, case: &Case) -> Result<String, Failure> {
        let builder = Kernel::builder(&Recipe::preset(case.preset)?, case.operation, Dtype::Bf16)
            .scale_layout(case.layout)
            .outputs(case.outputs)
            .grouped(case.is_grouped)
            .backend(self.backend);
        let checks = [KernelCheck::new(builder.cached(false).compile()?)?];
        let cases = verify::cases(&checks, false, 0);
        let tally = verify::run(&checks, &cases, &self.options, drop)?.remove(0);
        if !tally.is_clean() {
            return Err(Failure(tally.to_string()));
        }
        let times = self
            .device
            .map(|device| self.times(&checks[0].kernel, device));
        match times.transpose() {
            Ok(times) => Ok(format!("ok   {}", times.unwrap_or_default())),
            Err(error @ (BenchError::DeviceMemory { .. } | BenchError::HostMemory(_))) => {
                Ok(format!("ok    not timed: {error}"))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn times(&self, kernel: &Kernel, device: Device) -> Result<String, BenchError> {
        let contents = BenchInputs {
            data: Distribution::Gaussian,
            numbers: Numbers::new(),
        };
        let frame = |rows: usize| {
            let ends = (1..=EXPERTS).map(|expert| (rows * expert / EXPERTS) as u32);
            Frame {
                shape: [rows, COLUMNS],
                groups: kernel
                    .spec()
                    .is_grouped
                    .then(|| RowGroups::Ends(ends.collect())),
            }
        };
        let race = |rows, in_graph| {
            bench::race_on_device(
                kernel,
                device,
                &frame(rows),
                &contents,
                in_graph,
                &self.options,
            )
        };
        let large = race(self.rows, false)?;
        let bytes: usize = bench::traffic(kernel, &frame(self.rows))?.iter().sum();
        let mut cells = format!(
            "{:8.0}{:11.2}",
            bytes as f64 / large.kernel_seconds / 1e9,
            large.limit_seconds / large.kernel_seconds
        );
        for rows in SMALL_BATCHES {
            cells += &format!("{:10.1}", race(rows, true)?.kernel_seconds * 1e6);
        }
        Ok(cells)
    }
}
