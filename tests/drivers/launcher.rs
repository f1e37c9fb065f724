//! The C launcher as its user meets it: `launcher_user.c` is built with several, and run on the
//! fake drivers.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Fake, NARROWCAST, ROOT, Run, names};
use crate::tools::is_installed;

const RECIPE: &str = "recipe r { format: e4m3, global_scale: f32 = max(tensor.amax, 1) }";

pub fn write_launcher(fake: &Fake, name: &str, recipe: &str, flags: &str, folder: &Path) {
    let args = [
        "compile",
        "-r",
        recipe,
        "--target",
        fake.chip,
        "--name",
        name,
        "-o",
        folder.to_str().unwrap(),
    ];
    Run::narrowcast(&Vec::from_iter(args.into_iter().chain(flags.split(' ')))).exits(0);
}

/// A compiler that finds these vendors' headers, and takes no warning.
pub fn compiler(program: &str, standard: &str, fakes: &[&Fake]) -> Command {
    let mut command = Command::new(program);
    command.arg(format!("-std={standard}"));
    command.args([
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Wconversion",
        "-Wshadow",
        "-Werror",
    ]);
    // C++'s own headers break if the system's folder is named again.
    for fake in fakes
        .iter()
        .filter(|fake| fake.include != Path::new("/usr/include"))
    {
        command.arg("-isystem").arg(&fake.include);
    }
    command
}

/// The launchers that `launcher_user.c` includes.
const NAMES: [&str; 3] = ["nvfp4", "on_hip", "back"];

fn write_project() -> Option<(TempDir, [&'static Fake; 2])> {
    let folder = TempDir::new().unwrap();
    let cuda = Fake::cuda()?;
    let hip = Fake::hip()?;
    let kinds = [
        (cuda, "--input f32"),
        (hip, "--input f32"),
        (cuda, "--input f32 --op dequantize"),
    ];
    for (name, (fake, flags)) in NAMES.into_iter().zip(kinds) {
        write_launcher(fake, name, RECIPE, flags, folder.path());
    }
    Some((folder, [cuda, hip]))
}

#[test]
fn launchers_and_the_guides_example_are_clean_c_and_cpp_and_export_only_their_interface() {
    let Some((folder, fakes)) = write_project() else {
        return;
    };
    let guide = fs::read_to_string(format!("{ROOT}/docs/launching.md"))
        .unwrap()
        .replace('\r', "");
    let example = guide
        .split_once("```c\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    fs::write(folder.path().join("example.c"), example).unwrap();

    for program in ["cc", "clang"]
        .into_iter()
        .filter(|program| is_installed(program))
    {
        for (language, standard) in [("c", "c99"), ("c++", "c++11")] {
            let mut cc = compiler(program, standard, &fakes);
            cc.current_dir(&folder).args([
                "-O2",
                "-c",
                "-x",
                language,
                "nvfp4.c",
                "on_hip.c",
                "example.c",
            ]);
            Run::of(&mut cc).exits(0);
            for name in ["nvfp4", "on_hip"] {
                let mut nm = Command::new("nm");
                nm.args(["--extern-only", "--defined-only"])
                    .arg(folder.path().join(format!("{name}.o")));
                let symbols = Run::of(&mut nm).exits(0).stdout;
                let symbols = symbols
                    .lines()
                    .filter_map(|line| line.split(' ').next_back());
                let interface =
                    ["bytes", "load", "quantize", "unload"].map(|own| format!("{name}_{own}"));
                assert_eq!(Vec::from_iter(symbols), interface);
            }
        }
    }
}

#[test]
fn the_same_kernel_gives_the_same_files() {
    for fake in Fake::all() {
        let [first, second] = [(); 2].map(|()| {
            let folder = TempDir::new().unwrap();
            write_launcher(
                fake,
                "k",
                "recipe r { format: e4m3 }",
                "--input f32 --op dequantize",
                folder.path(),
            );
            ["k.h", "k.c"].map(|file| fs::read(folder.path().join(file)).unwrap())
        });
        assert!(first == second);
    }
}

#[test]
fn a_program_of_several_launchers_captures_launches_and_hears_of_the_drivers_failures() {
    let Some((folder, fakes)) = write_project() else {
        return;
    };
    let host = [
        "--name=on_cpu",
        "--input=f32",
        "--op=quantize",
        "--backend=cranelift",
        "-r",
        RECIPE,
        "-o",
    ];
    Run::of(
        Command::new(NARROWCAST)
            .arg("compile")
            .args(host)
            .arg(folder.path()),
    )
    .exits(0);
    let mut cc = compiler("cc", "c99", &fakes);
    cc.current_dir(&folder).args([
        "-fsanitize=undefined",
        "-fsanitize-undefined-trap-on-error",
        "-I.",
        "-o",
        "user",
    ]);
    cc.arg(format!("{ROOT}/tests/drivers/launcher_user.c"))
        .arg("on_cpu.o")
        .args(NAMES.map(|name| format!("{name}.c")));
    for Fake { library, .. } in fakes {
        cc.arg(library).arg(format!(
            "-Wl,-rpath,{}",
            library.parent().unwrap().display()
        ));
    }
    Run::of(&mut cc).exits(0);

    // The vendors' numbers for bad code and for a missing function, and the fakes' for a failed
    // launch.
    for (fake, [bad_code, missing, failed]) in
        fakes.into_iter().zip([[218, 500, 12345], [209, 500, 999]])
    {
        let all = "load begin_capture launch launch fill end_capture unload";
        for (failing, statuses, calls) in [
            ("", "0 0 0".to_owned(), all),
            ("load", format!("{bad_code}"), ""),
            (
                "function narrowcast_survey_any",
                format!("{missing}"),
                "load unload",
            ),
            (
                "launch narrowcast_survey_small",
                format!("0 {failed} 0"),
                &all.replace(" launch launch", ""),
            ),
            ("fill", "0 0 1".to_owned(), &all.replace(" fill", "")),
        ] {
            let mut user = Command::new(folder.path().join("user"));
            // Running also checks that nothing leaks.
            let run = fake
                .run(user.arg(fake.name).env("FAKE_FAIL", failing))
                .exits(0);
            let mut heard = names(&run.calls);
            heard.retain(|name| !["target", "create_stream", "destroy_stream"].contains(name));
            assert_eq!(
                (run.stdout.trim(), &*heard.join(" ")),
                (&*statuses, calls),
                "{} {failing}",
                fake.name
            );
        }
    }
}
