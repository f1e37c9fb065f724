//! `narrowcast selftest`: checks and times one kernel of each kind on this machine's GPU.

use std::env::consts::{ARCH, OS};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use narrowcast_ir::internal::Escaped;

use super::args::{BackendArgs, load_kernel, one_of};
use super::bench::tensor_size;
use super::compile::write_kernel_files;
use super::console::Stdout;
use super::{Reported, Usage};
use crate::analysis::bench::{self, BenchError, BenchInputs, Distribution};
use crate::analysis::probe::{Frame, KernelSource, Numbers, RowGroups};
use crate::analysis::verify::{self, KernelCheck};
use crate::runtime::driver::Device;
use crate::{
    Backend, Chip, Dtype, Error, Kernel, KernelBuilder, Operation, Outputs, Recipe, RunOptions,
    ScaleLayout,
};

/// The hidden size of DeepSeek-V3.
const COLUMNS: usize = 7168;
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

impl Case {
    fn builder(&self) -> crate::Result<KernelBuilder> {
        let builder = Kernel::builder(&Recipe::preset(self.preset)?, self.operation, Dtype::Bf16);
        Ok(builder
            .scale_layout(self.layout)
            .outputs(self.outputs)
            .grouped(self.is_grouped))
    }

    fn manifest_in(&self, folder: &Path) -> PathBuf {
        folder.join(self.name).with_extension("json")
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
        Case {
            outputs: Outputs::RowsAndTransposed,
            ..case("fp8-row-both", "torchao/float8-rowwise", RowMajor)
        },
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
    #[arg(long, default_value = "256MiB", value_parser = tensor_size)]
    size: ByteSize,

    /// The small batches that are timed
    #[arg(
        long,
        value_name = "N,...",
        value_delimiter = ',',
        default_value = "1,16,256"
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    rows: Vec<u16>,

    /// Run the kernels in this folder, which needs no MLIR
    #[arg(long, value_name = "DIR")]
    kernels: Option<PathBuf>,

    /// Run nothing, and write the kernels for this chip into the folder of --kernels
    #[arg(long, value_name = "CHIP", requires = "kernels", ignore_case = true)]
    #[arg(value_parser = one_of(Chip::ALL, Chip::name))]
    compile_for: Option<Chip>,

    #[command(flatten)]
    backend: BackendArgs,
}

impl SelftestArgs {
    pub fn run(self) -> Result<()> {
        if let (Some(chip), Some(folder)) = (self.compile_for, &self.kernels) {
            return self.cases().try_for_each(|case| store(case, chip, folder));
        }
        let backend = self.gpu()?;
        let source = |case: &Case| match &self.kernels {
            Some(folder) => load_kernel(&case.manifest_in(folder), backend),
            None => Ok(KernelSource::Compiler(
                case.builder()?.spec().clone(),
                backend,
            )),
        };
        let sources: Vec<_> = self.cases().map(source).collect::<Result<_>>()?;
        let test = Selftest {
            backend,
            device: backend.device()?,
            rows: (self.size.as_u64() as usize / (COLUMNS * Dtype::Bf16.size())).max(1),
            batches: &self.rows,
            options: self.backend.start()?,
        };
        // A mismatch fails the command even if nobody reads the report.
        let mut written = Stdout.write_all(test.heading(&sources[0])?.as_bytes());
        let mut failed = 0;
        for (case, source) in self.cases().zip(&sources) {
            let results = test.run(source).unwrap_or_else(|Failure(cause)| {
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

    fn cases(&self) -> impl Iterator<Item = &'static Case> {
        let is_named = |case: &Case| {
            self.only
                .iter()
                .any(|own| own.eq_ignore_ascii_case(case.name))
        };
        CASES
            .iter()
            .filter(move |case| self.only.is_empty() || is_named(case))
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
        ensure!(
            cfg!(feature = "mlir") || self.kernels.is_some(),
            Error::NeedsMlir("selftest".into())
        );
        Ok(backend)
    }
}

fn store(case: &Case, chip: Chip, folder: &Path) -> Result<()> {
    let binary = case.builder()?.compile_for(chip)?;
    let (manifest, text) = (case.manifest_in(folder), binary.manifest());
    let code = manifest.with_extension(binary.code_extension());
    write_kernel_files(
        folder,
        &[(&manifest, text.as_bytes()), (&code, binary.code())],
    )
}

/// What a kernel's line says if it has wrong bytes, or does not run.
struct Failure(String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(format!("FAILED\n    {error}"))
    }
}

struct Selftest<'a> {
    backend: Backend,
    /// `None` for an emulated GPU, whose speed means nothing.
    device: Option<Device>,
    /// The large tensor's.
    rows: usize,
    batches: &'a [u16],
    options: RunOptions,
}

impl Selftest<'_> {
    fn heading(&self, source: &KernelSource) -> Result<String> {
        let program = format!("narrowcast {} on {ARCH} {OS}", env!("CARGO_PKG_VERSION"));
        let Some(device) = self.device else {
            return Ok(format!(
                "{program}\n{}: no GPU runs, and nothing is timed\n\n",
                self.backend
            ));
        };
        let described = device.describe()?;
        let titles = self.batches.iter().map(|rows| format!("us at {rows}"));
        let batches = String::from_iter(titles.map(|title| format!(" {title:>9}")));
        let chip = match source {
            KernelSource::Stored(binary) => binary.chip(),
            KernelSource::Compiler(..) => device.chip()?,
        };
        Ok(format!(
            "{program}\n{}: {} ({}), with code for {chip}\n\
             Speed: {} x {COLUMNS} bf16, bytes read and written. Time: so many rows, in a graph.\n\n\
             {:17} bytes {:>8}{:>11}{batches}\n",
            self.backend,
            Escaped(&described.name),
            described.architecture,
            self.rows,
            "kernel",
            "GB/s",
            "of a copy",
        ))
    }

    fn run(&self, source: &KernelSource) -> Result<String, Failure> {
        let checks = [KernelCheck::new(source.kernel()?)?];
        let cases = verify::cases(&checks, false, 0);
        let tally = verify::run(&checks, &cases, &self.options, drop)?.remove(0);
        let times = self
            .device
            .map(|device| self.times(&checks[0].kernel, device));
        let (times, has_run) = match times.transpose() {
            Ok(times) => (times.unwrap_or_default(), true),
            Err(error) => (
                format!(" not timed: {error}"),
                !matches!(error, BenchError::Kernel(_)),
            ),
        };
        if tally.is_clean() && has_run {
            Ok(format!("ok    {times}"))
        } else {
            Err(Failure(format!("FAILED{times}\n    {tally}")))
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
        for &rows in self.batches {
            cells += &format!(" {:9.1}", race(rows.into(), true)?.kernel_seconds * 1e6);
        }
        Ok(cells)
    }
}
