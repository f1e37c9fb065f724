//! Builds the fake drivers, runs programs against them and reads their logs.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use libloading::Library;
use narrowcast::GpuBinary;
use tempfile::{NamedTempFile, TempDir};

use crate::tools::miss;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const NARROWCAST: &str = env!("CARGO_BIN_EXE_narrowcast");

/// The manifest of a kernel that an earlier release stored.
pub fn fixture(name: &str) -> String {
    format!("{ROOT}/tests/drivers/fixtures/v1/{name}.json")
}

pub fn stored(name: &str) -> GpuBinary {
    // SAFETY: the fixtures are our compiler's.
    unsafe { GpuBinary::read(fixture(name)) }.unwrap()
}

pub struct Fake {
    /// The back end's name.
    pub name: &'static str,
    /// The chip of its devices by default, and of its fixtures.
    pub chip: &'static str,
    pub library: PathBuf,
    /// The folder of the vendor's header.
    #[cfg_attr(
        not(feature = "mlir"),
        expect(dead_code, reason = "only launchers are compiled against it")
    )]
    pub include: PathBuf,
}

impl Fake {
    pub fn cuda() -> Option<&'static Self> {
        static FAKE: OnceLock<Option<Fake>> = OnceLock::new();
        FAKE.get_or_init(|| Self::build("cuda", "CURRENT")).as_ref()
    }

    pub fn hip() -> Option<&'static Self> {
        static FAKE: OnceLock<Option<Fake>> = OnceLock::new();
        FAKE.get_or_init(|| Self::build("hip", "CURRENT")).as_ref()
    }

    /// Those whose headers are installed.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        [Self::cuda(), Self::hip()].into_iter().flatten()
    }

    /// Without the vendor's header the test says that it is skipped, or fails where `CI` is set.
    pub fn build(name: &'static str, variant: &str) -> Option<Self> {
        let (chip, file, header) = match name {
            "cuda" => ("sm_90", "libcuda.so.1", "cuda.h"),
            _ => ("gfx942", "libamdhip64.so", "hip/hip_runtime_api.h"),
        };
        let Some(include) = include_folders().find(|folder| folder.join(header).exists()) else {
            miss(header);
            return None;
        };
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fake-{name}-{variant}"));
        fs::create_dir_all(&folder).unwrap();
        // Another process may be using the last build.
        let fresh = TempDir::new_in(&folder).unwrap();
        let library = folder.join(file);
        let mut cc = Command::new("cc");
        cc.args([
            "-std=gnu11",
            "-Wall",
            "-Werror",
            "-Wno-unused-function",
            "-shared",
            "-fPIC",
            "-pthread",
        ]);
        cc.arg(format!("-D{variant}"))
            .arg(format!("-Wl,-soname,{file},-z,nodelete"))
            .arg("-isystem")
            .arg(&include);
        cc.arg(format!("{ROOT}/tests/drivers/fake/{name}.c"))
            .arg("-o")
            .arg(fresh.path().join(file));
        Run::of(&mut cc).exits(0);
        fs::rename(fresh.path().join(file), &library).unwrap();
        Some(Self {
            name,
            chip,
            library,
            include,
        })
    }

    /// This vendor's fixture for an operation.
    pub fn fixture(&self, operation: &str) -> String {
        fixture(&format!("{operation}_{}", self.chip))
    }

    pub fn narrowcast(&self, settings: &[(&str, &str)], args: &[&str]) -> Run {
        self.run(
            Command::new(NARROWCAST)
                .args(args)
                .envs(settings.iter().copied()),
        )
    }

    /// Whatever the program's fate, it must have freed all that it took.
    pub fn run(&self, command: &mut Command) -> Run {
        let log = NamedTempFile::new().unwrap();
        command
            .env("LD_LIBRARY_PATH", self.library.parent().unwrap())
            .env("FAKE_LOG", log.path());
        let mut run = Run::of(command);
        run.calls = take_calls(log.path());
        assert_eq!(run.named("leak").count(), 0, "{command:?}");
        run
    }
}

/// A fake driver, as one thread sees it.
pub struct Driver {
    pub fake: &'static Fake,
    library: Library,
    log: NamedTempFile,
}

impl Driver {
    /// Loading a library by its path makes it the one that its name finds.
    pub fn new(fake: &'static Fake) -> Self {
        // SAFETY: the library has no initializers.
        let library = unsafe { Library::new(&fake.library) }.unwrap();
        let driver = Self {
            fake,
            library,
            log: NamedTempFile::new().unwrap(),
        };
        let path = CString::new(driver.log.path().to_str().unwrap()).unwrap();
        driver.function::<extern "C" fn(*const c_char)>("fake_log_to")(path.as_ptr());
        driver
    }

    pub fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the tests name the types of fake/device.h.
        *unsafe { self.library.get(name) }.unwrap()
    }

    pub fn bind(&self, device: c_int) {
        self.function::<extern "C" fn(c_int)>("fake_bind")(device);
    }

    pub fn bound(&self) -> c_int {
        self.function::<extern "C" fn() -> c_int>("fake_bound")()
    }

    pub fn calls(&self) -> Vec<Call> {
        take_calls(self.log.path())
    }
}

/// NVIDIA's header comes from its Python package `nvidia-cuda-runtime`, and AMD's from
/// `libamdhip64-dev`.
fn include_folders() -> impl Iterator<Item = PathBuf> {
    let pythons = fs::read_dir(Path::new(env!("CARGO_TARGET_TMPDIR")).join("venv/lib"))
        .into_iter()
        .flatten();
    let packages = pythons
        .flatten()
        .flat_map(|python| fs::read_dir(python.path().join("site-packages/nvidia")));
    let system = [
        "/usr/local/cuda/include",
        "/opt/rocm/include",
        "/usr/include",
    ]
    .map(PathBuf::from);
    packages
        .flatten()
        .flatten()
        .map(|package| package.path().join("include"))
        .chain(system)
}

/// One line of a fake driver's log.
#[derive(Debug, PartialEq)]
pub struct Call {
    pub name: String,
    fields: BTreeMap<String, String>,
}

impl Call {
    pub fn text(&self, field: &str) -> &str {
        &self.fields[field]
    }

    pub fn numbers(&self, field: &str) -> Vec<u64> {
        self.text(field)
            .split(',')
            .map(|number| number.parse().unwrap())
            .collect()
    }
}

/// Empties the log.
pub fn take_calls(log: &Path) -> Vec<Call> {
    let text = fs::read_to_string(log).unwrap();
    fs::write(log, "").unwrap();
    let call = |line: &str| Call {
        name: line.split(' ').next().unwrap().to_owned(),
        fields: line
            .split(' ')
            .filter_map(|field| field.split_once('='))
            .map(|(k, v)| (k.into(), v.into()))
            .collect(),
    };
    text.lines().map(call).collect()
}

pub fn names(calls: &[Call]) -> Vec<&str> {
    calls.iter().map(|call| &call.name[..]).collect()
}

/// A program that has ended.
pub struct Run {
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub calls: Vec<Call>,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            status: output.status.code(),
            stdout,
            stderr,
            calls: Vec::new(),
        }
    }

    pub fn narrowcast(args: &[&str]) -> Self {
        Self::of(Command::new(NARROWCAST).args(args))
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert!(
            stdout.contains(words) || stderr.contains(words),
            "not {words:?}, but:\n{stdout}{stderr}"
        );
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Call> {
        self.calls.iter().filter(move |call| call.name == name)
    }
}
